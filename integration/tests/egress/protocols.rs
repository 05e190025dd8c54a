//! A call with a secret, beside the same call to a host whose TLS is passed through.

use super::{API, BEARER, OPEN, TOKEN, VERSIONS, mock::Seen, sealed::sealed, site::Site};

const GRPC: &str =
    "--http2 -H 'content-type: application/grpc' -H 'te: trailers' --data-binary @empty";
const HEALTH: &str = "/grpc.health.v1.Health";
/// A message that says SERVING.
const SERVING: &str = "\0\0\0\0\x02\x08\x01";
const SOCKET: &str = "--http1.1 -H 'Connection: Upgrade' -H 'Upgrade: websocket' \
    -H 'Sec-WebSocket-Version: 13' -H 'Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=='";

#[test]
fn only_the_credential_differs_from_a_direct_call_and_nothing_is_buffered() {
    sealed(async |site| {
        site.set_secret("token", TOKEN).await.unwrap();
        site.start_with("box", &[API, OPEN]).await;
        site.sh("box", "head -c 5 /dev/zero >empty; head -c 1500000 /dev/urandom >big").await;
        for version in VERSIONS {
            let calls = [
                ("get", "-H 'X-One: 1' -H 'X-One: 2' -H 'X-Empty;' -b a=b"),
                ("head", "-I"),
                ("post", "--data-binary @big"),
                ("chunks", "-T - <big"),
            ];
            for (name, arguments) in calls {
                compare(site, &format!("{version} {arguments}"), &format!("/same/{name}{version}"))
                    .await;
            }
            // It never ends, so what arrives was not waiting for the end.
            site.begin("box", &format!("curl -sSN {version} https://api.test/event"), "tick\n\n")
                .await;
        }

        let answer = compare(site, GRPC, &format!("{HEALTH}/Check")).await;
        assert!(answer.contains(&format!("{SERVING}grpc-status: 0")), "{answer:?}");
        site.begin("box", &format!("curl -sSN {GRPC} https://api.test{HEALTH}/Watch"), SERVING)
            .await;
        assert_eq!(site.mock.credentials("/Watch"), [BEARER]);

        for host in ["open.test", "api.test"] {
            let script = format!("curl -sSN -D /dev/stderr {SOCKET} https://{host}/socket/same");
            site.begin("box", &script, "101 Switching Protocols").await;
        }
        were_alike(site, "/socket/same");
    });
}

/// Gives the answer, which is the same from both.
async fn compare(site: &Site, arguments: &str, path: &str) -> String {
    let mut answers = Vec::new();
    for host in ["open.test", "api.test"] {
        let answer = site.curl("box", &format!("-i {arguments} https://{host}{path}")).await;
        let lines = answer.split("\r\n").filter(|line| !line.starts_with("date: "));
        answers.push(Vec::from_iter(lines).join("\n"));
    }
    assert_eq!(answers[0], answers[1], "{arguments}");
    were_alike(site, path);
    answers.remove(0)
}

fn were_alike(site: &Site, path: &str) {
    let [direct, injected] = &site.mock.seen(path)[..] else { panic!("{path} did not come twice") };
    assert_eq!((&*direct.credential, &*injected.credential), ("", BEARER), "{path}");
    assert!(direct.body == injected.body, "{path}");
    let rest = |seen: &Seen| (seen.version, seen.method.clone(), seen.headers.clone());
    assert_eq!(rest(direct), rest(injected), "{path}");
}
