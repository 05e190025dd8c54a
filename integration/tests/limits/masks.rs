//! Which of a host's secrets the egress proxy masks.

use super::sealed_and_capped;
use crate::{
    egress::{sealed::many_names, site::Site},
    harness::eventually,
};

#[test]
#[ignore = "slow: it starts a mesh of its own"]
fn masking_finds_values_of_four_bytes_and_64_earlier_forms() {
    sealed_and_capped(async |site| {
        // Each is its secret's name too, and is too short to have a second form.
        let batch = |letter: char| Vec::from_iter((0..32).map(|n| format!("{letter}{n:03}")));
        let rounds = [vec!["aged".to_owned()], batch('b'), batch('c'), vec!["now".to_owned()]];
        site.mock.publish("all", rounds.concat().join(" "));
        site.start_with("box", &[]).await;

        let mut echo = String::new();
        for values in &rounds {
            for value in values {
                site.set_secret(value, value.clone()).await.unwrap();
            }
            let template = String::from_iter(values.iter().map(|id| format!("{{secret:{id}}}")));
            let rule =
                format!("host: api.test, inject: {{ header: Authorization, value: '{template}' }}");
            site.allow("box", &[&rule]).await;
            eventually("the proxy has them", async || {
                // The first may have begun before the change. It is the second that is judged.
                site.curl("box", "https://api.test/first").await;
                echo = site.curl("box", "https://api.test/files/all").await;
                site.mock.credentials("/first").last() == Some(&values.concat())
            })
            .await;
            assert_eq!(echo.starts_with("****"), values[0] != "now", "{echo}");
        }
        assert_eq!(echo, format!("aged {}now", "**** ".repeat(64)));
    });
}

/// A rule that gives `host` the secret `id`, on a path that nothing asks for.
fn giving(host: &str, id: &str) -> String {
    format!("host: {host}, paths: [/{id}], inject: {{ header: Key, value: '{{secret:{id}}}' }}")
}

/// Makes these the rules of `box`. Once they are in force, `/files/ROUND` may be read, and has `text`.
async fn enforce(site: &Site, round: &str, rules: &[String], text: &str) {
    site.mock.publish(round, text);
    let reading = format!("host: '*.test', paths: [/files/{round}]");
    let rules = Vec::from_iter(rules.iter().chain([&reading]).map(String::as_str));
    site.allow("box", &rules).await;
    let is_in_force = async || echoes(site, "other.test", round).await == text;
    eventually("the proxy has the rules", is_in_force).await;
}

/// What each of `hosts`, which is a pattern of curl's, gives for `/files/ROUND`.
async fn echoes(site: &Site, hosts: &str, round: &str) -> String {
    site.curl("box", &format!("-H 'Authorization: any' 'http://{hosts}/files/{round}'")).await
}

#[test]
#[ignore = "slow: it starts a mesh of its own"]
fn masking_goes_on_for_64_hosts_that_no_longer_get_a_secret() {
    sealed_and_capped(async |site| {
        let names = many_names();
        let all = format!("{{{}}}", names.join(","));
        site.set_secret("key", "aged").await.unwrap();
        site.start_with("box", &[]).await;
        let rules = Vec::from_iter(names.iter().map(|host| giving(host, "key")));
        enforce(site, "before", &rules, "aged").await;
        assert_eq!(echoes(site, &all, "before").await, "****".repeat(65));

        // Which one is left out is not said.
        enforce(site, "after", &[], "aged").await;
        let said = echoes(site, &all, "after").await;
        assert_eq!(said.replacen("aged", "", 1), "****".repeat(64), "{said}");
    });
}

#[test]
#[ignore = "slow: it starts a mesh of its own"]
fn masking_finds_1_mib_of_earlier_forms() {
    sealed_and_capped(async |site| {
        // A run of one letter has itself and three forms in base64. Fourteen leave room for four bytes.
        const RUN: usize = 14_980;
        const { assert!(14 * (5 * RUN - 2) + 4 == 1 << 20) };
        let runs = |letters: &str| letters.chars().map(|it| it.to_string().repeat(RUN)).collect();
        let rounds: [Vec<String>; 5] =
            [vec!["past".into()], vec!["edge".into()], runs("abcdefg"), runs("hijklmn"), vec![]];
        site.start_with("box", &[]).await;

        for (round, values) in rounds.iter().enumerate() {
            let mut rules = Vec::new();
            for value in values {
                site.set_secret(&value[..4], value.clone()).await.unwrap();
                rules.push(giving("api.test", &value[..4]));
            }
            enforce(site, &round.to_string(), &rules, "past edge").await;
            let expected = match round {
                0 => "**** edge",
                4 => "past ****",
                _ => "**** ****",
            };
            assert_eq!(echoes(site, "api.test", &round.to_string()).await, expected);
        }
    });
}
