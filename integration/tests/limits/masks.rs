//! Which of a host's secrets the egress proxy masks.

use super::sealed_and_capped;
use crate::harness::eventually;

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
