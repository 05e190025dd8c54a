//! A pinned model.

use super::{VERSIONS, mentions, sealed::sealed};

#[test]
fn only_the_pinned_model_can_be_asked_for_and_its_answer_streams() {
    sealed(async |site| {
        site.start_with("box", &["host: api.test", "host: api.test, model: small-1"]).await;
        let ask = async |options: &str| {
            site.curl("box", &format!("{options} https://api.test/models/pinned")).await
        };
        for version in VERSIONS {
            assert_eq!(
                ask(&format!(r#"{version} --json '{{"n": [1], "model": "small-1"}}'"#)).await,
                "ok"
            );
            mentions(
                &ask(&format!(r#"{version} --json '{{"model": "large-2"}}'"#)).await,
                &["pinned to \"small-1\"", "\"large-2\""],
            );
        }
        for (options, cause) in [
            (r#"--json '{"model": "small-1", "model": "large-2"}'"#, "twice"),
            (r#"--json '{"x": {"model": "small-1"}}'"#, "no field"),
            (r#"-d '{"model": "small-1", "x": "&model=large-2&model=large-2&"}'"#, "as a form"),
            (r#"-H 'Content-Encoding: gzip' --json '{"model": "small-1"}'"#, "not plain JSON"),
            ("-F model=large-2", "not plain JSON"),
            ("-H 'Upgrade: websocket'", "protocols"),
        ] {
            mentions(&ask(options).await, &["denied", cause]);
        }
        assert_eq!(ask("").await, "ok");
        assert_eq!(site.mock.seen("/models/pinned").len(), 3);

        let large = r#"(printf '{"model": "small-1", "text": "'; head -c 5000000 /dev/zero | tr '\0' a; echo '"}') > /tmp/body"#;
        site.sh("box", large).await;
        site.begin("box", "curl -sN --json @/tmp/body https://api.test/event/pinned", "tick").await;
        assert_eq!(site.mock.seen("/event/pinned")[0].body.len(), 5_000_033);
    });
}
