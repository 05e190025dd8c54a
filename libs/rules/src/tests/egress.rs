use http::Method;

use super::{egress, host};
use crate::{Route, Unusable};

#[test]
fn tls_is_opened_only_where_a_rule_must_see_inside() {
    let egress = egress(
        "{host: a.test, methods: [GET]}, host: a.test, {host: b.test, paths: [/v1]}, host: c.test,
         {host: c.test, ports: [443], inject: {header: X-Key, value: '{secret:key}'}},
         {cidr: 192.0.2.0/28, ports: [5432]}",
    );
    let route = |name, port| egress.connection(&host(name), port).map_err(|denial| denial.0);
    assert_eq!(route("a.test", 443), Ok(Route::Pass(&egress.rules()[1])));
    assert_eq!(route("b.test", 443), Ok(Route::Inspect));
    assert_eq!(route("c.test", 443), Ok(Route::Inspect));
    assert_eq!(route("c.test", 80), Ok(Route::Pass(&egress.rules()[3])));
    assert_eq!(route("192.0.2.15", 5432), Ok(Route::Pass(&egress.rules()[5])));
    assert_eq!(route("192.0.2.16", 5432).unwrap_err(), "no rule allows 192.0.2.16");
    assert!(route("b.test", 22).unwrap_err().ends_with("(host b.test) has the ports 80, 443"));
    assert_eq!(Vec::from_iter(egress.inspected_domains()), ["a.test", "b.test", "c.test"]);
}

#[test]
fn a_request_cannot_climb_out_of_its_prefix() {
    let egress = egress("{host: a.test, methods: [GET], paths: [/v1/]}");
    let ask = |method, path| egress.request(&host("a.test"), 443, &method, path).map(drop);
    for path in ["/v1", "/v1/", "/v1/a..b", "/v1/@scope%2fname", "/v1/%C3%BC"] {
        assert_eq!(ask(Method::GET, path), Ok(()), "{path}");
    }
    let climbs = "/v1/.. /v1/../a /v1/%2e%2E/a /v1/..%2fa /v1/..;/a /v1/..\\a /v1/%252e%252e/a
        /v1/..%20/a /v1/..%00/a /v1/%c0%ae%c0%ae/a /v1/%2525252e%2525252e/a";
    for path in climbs.split_whitespace().chain(["/", "/v10", "/V1", "//v1", "*", ""]) {
        assert!(ask(Method::GET, path).is_err(), "{path}");
    }
    assert!(ask(Method::POST, "/v1").unwrap_err().0.ends_with("has the methods GET"));
    assert!(ask(Method::GET, "/v2").unwrap_err().0.ends_with("has the paths /v1"));
}

#[test]
fn a_credential_goes_only_with_the_requests_that_its_rule_allows() {
    let egress = egress(
        "host: a.test, {host: a.test, paths: [/git], inject: {username: me, password: '{secret:a}'}},
         {host: a.test, methods: [PUT], inject: {header: Authorization, value: 'Key {secret:b}!'}}",
    );
    let added = |method, path, value: Option<&'static [u8]>| {
        let allowed = egress.request(&host("a.test"), 443, &method, path).unwrap();
        let credentials = allowed.injecting.iter().flat_map(|rule| &rule.credential);
        credentials.map(|credential| credential.render(|_| value)).collect::<Result<Vec<_>, _>>()
    };
    assert!(added(Method::GET, "/", Some(b"pw")).unwrap().is_empty());
    assert_eq!(added(Method::PUT, "/", Some(b"pw")).unwrap(), ["Key pw!"]);
    assert_eq!(added(Method::PUT, "/git/a", Some(b"pw")).unwrap(), ["Basic bWU6cHc="]);
    assert_eq!(added(Method::PUT, "/", None), Err(Unusable::Missing("b".into())));
    assert!(matches!(added(Method::PUT, "/", Some(b"a\r\nb: c")), Err(Unusable::NotAHeader(_))));
}

#[test]
fn a_credential_is_bounded_and_so_are_all_together() {
    let rule = "{host: a.test, inject: {header: Key, value: '{secret:a}{secret:a}'}},";
    let (fits, long) = (vec![b'a'; 8 << 10], vec![b'a'; (8 << 10) + 1]);
    let one = egress(rule);
    let credential = one.rules()[0].credential.as_ref().unwrap();
    assert!(matches!(credential.render(|_| Some(&long)), Err(Unusable::TooLong(_))));
    assert_eq!(egress(&rule.repeat(8)).check_size(|_| Some(&fits)), Ok(()));
    assert!(egress(&rule.repeat(9)).check_size(|_| Some(&fits)).is_err());
}
