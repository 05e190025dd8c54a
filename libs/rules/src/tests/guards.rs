use http::Method;

use super::{egress, host, read};
use crate::{Guards, Route};

fn guards(rules: &str, method: Method, path: &str) -> Guards {
    egress(rules).guards(&host("a.test"), 443, &method, path)
}

#[test]
fn no_other_rule_or_spelling_lets_an_effect_by() {
    let rules = "host: '*', {host: a.test, paths: [/v1/pay], effect: true}";
    assert_eq!(egress(rules).connection(&host("a.test"), 443).unwrap(), Route::Inspect);
    for path in ["/v1/pay", "/v1/pay/7", "//v1/./pay", "/V1/Pay", "/v1/%70ay"] {
        assert!(guards(rules, Method::POST, path).effect.is_some(), "{path}");
    }
    assert!(guards(rules, Method::POST, "/v2/pay").is_empty());
    assert!(egress(rules).request(&host("a.test"), 443, &Method::POST, "/x/../v1/pay").is_err());
}

#[test]
fn the_closest_rule_names_the_action() {
    let rules = "{host: a.test, effect: true}, {host: a.test, paths: [/a], effect: {action: make}},
        {host: a.test, paths: [/a/undo], effect: {action: undo}}";
    let action = |path| guards(rules, Method::POST, path).effect.unwrap().action;
    assert_eq!(["/b", "/a/1", "/a/undo"].map(action), ["", "make", "undo"]);
}

#[test]
fn a_read_is_an_effect_only_where_its_method_is_named() {
    assert!(guards("{host: a.test, effect: {}}", Method::GET, "/").is_empty());
    let named = "{host: a.test, methods: [get], effect: {}}";
    assert!(!guards(named, Method::GET, "/").is_empty());
    assert!(guards(named, Method::POST, "/").is_empty());
}

#[test]
fn the_first_rule_gives_the_identity_and_any_may_ask_for_approval() {
    let rules = "{host: a.test, effect: {key: None, fields: [id]}, model: small},
        {host: a.test, approval: true, model: large}";
    let Guards { effect, models } = guards(rules, Method::PUT, "/");
    let effect = effect.unwrap();
    assert_eq!((effect.key, effect.fields, effect.approval), (None, vec!["id".into()], true));
    assert_eq!(models, ["small", "large"]);
}

#[test]
fn a_mistake_in_a_guard_is_named() {
    for (rule, cause) in [
        ("host: a.test, effect: {key: 'a b'}", "is no header"),
        ("host: a.test, effect: {fields: ['']}", "a field is empty"),
        ("host: a.test, effect: {aproval: true}", "`approval`"),
        ("host: a.test, model: ''", "it is empty"),
        ("cidr: 192.0.2.0/24, ports: [1], effect: true", "plain TCP"),
    ] {
        let fault = read(format!("name: test\negress: [{{{rule}}}]")).unwrap_err();
        assert!(fault.message.contains(cause), "{rule}: {fault}");
    }
}
