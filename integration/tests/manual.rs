//! The manual's claims about the tests.

use std::process::Command;

#[test]
fn every_promise_in_the_contract_names_a_test_that_exists() {
    let listed = Command::new(std::env::current_exe().unwrap()).arg("--list").output().unwrap();
    let listed = String::from_utf8(listed.stdout).unwrap();
    let quoted = include_str!("../../docs/contract.md").split('`').skip(1).step_by(2);
    let named: Vec<_> = quoted.filter(|text| text.matches('_').count() > 2).collect();
    assert!(!named.is_empty());
    for test in named {
        assert!(listed.contains(&format!("::{test}: test")), "there is no test {test}");
    }
}
