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
        let exists = match test.starts_with("test_") {
            true => has_source("clients/python/tests", "*.py", &format!("def {test}(")),
            false => listed.contains(&format!("::{test}: test")),
        };
        assert!(exists, "there is no test {test}");
    }
}

/// They are other crates' tests, which this program cannot list.
#[test]
fn every_promise_about_security_names_a_test_in_its_crate() {
    let (_, table) = include_str!("../../docs/security.md").split_once("| Test | In |\n").unwrap();
    for row in table.lines().skip(1).take_while(|line| line.starts_with('|')) {
        let (_, cells) = row.split_once(" | ").unwrap();
        let quoted: Vec<_> = cells.split('`').skip(1).step_by(2).collect();
        let (directory, tests) = quoted.split_last().unwrap();
        assert!(!tests.is_empty(), "{row}");
        for test in tests {
            let exists = has_source(directory, "*.rs", &format!("fn {test}("));
            assert!(exists, "there is no test {test} in {directory}");
        }
    }
}

fn has_source(directory: &str, files: &str, text: &str) -> bool {
    let mut grep = Command::new("grep");
    grep.args(["-rqF", "--include", files, text, directory]);
    grep.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).status().unwrap().success()
}
