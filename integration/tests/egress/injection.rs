//! Who gets a secret, and what comes back of it.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{API, BEARER, INJECT, OPEN, TOKEN, VERSIONS, mentions, sealed::sealed, site::Site};

#[test]
fn a_secret_goes_only_to_its_verified_host_and_an_echo_is_masked() {
    sealed(async |site| {
        site.set_secret("token", TOKEN).await.unwrap();
        let rules = [
            API,
            OPEN,
            "host: other.test, paths: [/followed]",
            &format!("host: impostor.test, {INJECT}"),
            "host: git.test, inject: { username: agent, password: '{secret:token}' }",
        ];
        site.start_with("box", &rules).await;
        for version in VERSIONS {
            it_goes_only_where_it_should(site, version).await;
            an_echo_is_masked(site, version).await;
        }

        let answer = site.curl("box", "-L https://api.test/redirect?https://pypi.org/stolen").await;
        mentions(&answer, &["Could not resolve host: pypi.org"]);
        let denial = site.audited("box", |event| event.target == "pypi.org").await;
        mentions(&denial.message, &["no rule allows pypi.org"]);
        assert_eq!(site.mock.seen("/stolen"), []);
    });
}

async fn it_goes_only_where_it_should(site: &Site, version: &str) {
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("agent:{TOKEN}")));
    let cases = [
        ("https://api.test", BEARER),
        ("-H 'Authorization: a' -H 'authorization: b' https://api.test", BEARER),
        ("-u me:mine https://git.test", &basic),
        ("http://api.test", ""),
        ("-X TRACE https://api.test", ""),
        ("https://open.test", ""),
        ("--location-trusted https://api.test/redirect?https://open.test", ""),
        ("--location-trusted https://api.test/redirect?https://other.test", ""),
        ("--location-trusted https://api.test/redirect?http://api.test", ""),
    ];
    for (number, (arguments, credential)) in cases.into_iter().enumerate() {
        let path = format!("/followed/{version}/{number}");
        assert_eq!(
            site.curl("box", &format!("{version} {arguments}{path}")).await,
            "ok",
            "{arguments}"
        );
        assert_eq!(site.mock.credentials(&path), [credential], "{version} {arguments}");
    }
    // The server's certificate does not have this name, and what the sandbox accepts is no matter.
    let answer = site.curl("box", &format!("{version} -k https://impostor.test/stolen")).await;
    mentions(&answer, &["egress denied", "the certificate of impostor.test is not trusted"]);
}

async fn an_echo_is_masked(site: &Site, version: &str) {
    let echo = async |host, form| {
        site.curl("box", &format!("{version} --compressed -i https://{host}/echo/{form}")).await
    };
    let masked = format!("Bearer {}", "*".repeat(TOKEN.len()));
    for form in ["plain", "header", "split", "gzip"] {
        let answer = echo("api.test", form).await;
        assert!(
            answer.contains(&masked) && !answer.contains("curl:"),
            "{version} {form}: {answer}"
        );
    }
    mentions(&echo("api.test", "base64").await, &[&"*".repeat(TOKEN.len())]);
    mentions(&echo("git.test", "plain").await, &["<Basic ****", "****>"]);
    let answer = echo("api.test", "unreadable").await;
    mentions(&answer, &[" 502", "cannot be masked"]);
    assert!(!answer.contains(TOKEN));
}
