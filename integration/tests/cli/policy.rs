use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::User;
use crate::harness::{eventually, in_time};

const CODER: &str = r#"name: coder
egress:
  - preset: pypi
  - host: "*.example.test"
  - host: api.example.test
    ports: [8443]
    methods: [GET, POST]
    inject: { header: Authorization, value: "Bearer {secret:api-token}" }
scope:
  read_only: [tests]
  hidden: [answers]
  writable: [tests/generated]
"#;

#[tokio::test]
async fn policies_and_secrets_are_applied_explained_and_audited() {
    let user = User::new().await;
    user.ok(&format!("cat >coder.yaml <<'END'\n{CODER}END")).await;
    user.fails("berth policy apply -f coder.yaml", 1, "line 8").await;
    user.fails("berth policy apply -f gone.yaml", 1, "cannot read gone.yaml").await;
    user.fails("echo | berth secret set api-token", 1, "must hold a secret").await;
    user.fails("berth secret set api-token hunter2", 2, "unexpected argument").await;
    let set = user.ok("echo hunter2 | berth secret set api-token").await;
    assert_eq!(set, "set secret api-token, version 1\n");
    let applied =
        user.ok("berth policy apply -f coder.yaml; berth policy apply -f - <coder.yaml").await;
    assert_eq!(applied, "applied policy coder, version 1\n".repeat(2));

    for (question, code, rule) in [
        ("https://pypi.org/simple/", 0, "preset pypi"),
        ("https://api.example.test:8443/ --method POST", 0, "egress[2]"),
        ("https://api.example.test:8443/ --method PUT", 1, "GET, POST"),
        ("https://example.test/", 1, "no rule allows example.test"),
        ("--path tests/a.py", 0, "tests"),
        ("--path tests/a.py --write", 1, "tests"),
    ] {
        let (actual, stdout, stderr) =
            user.run(&format!("berth policy check coder {question}")).await;
        assert!(actual == code && stdout.contains(rule), "{question}: {actual} {stdout}{stderr}");
    }

    user.ok(r#"echo '{"name": "coder"}' | berth policy apply -f -"#).await;
    let rules = "--json | jq '.egress | length'";
    let counts =
        format!("berth policy get coder {rules}; berth policy get coder --version 1 {rules}");
    assert_eq!(user.ok(&counts).await, "0\n3\n");
    let shown = "berth policy get coder --version 1; berth policy list
        berth secret get api-token --json; berth secret list; berth audit";
    let shown = user.ok(shown).await;
    assert!(shown.contains("Bearer {secret:api-token}") && !shown.contains("hunter2"), "{shown}");

    let mut follow = user.tenant.berth();
    let mut follow = follow.args(["audit", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines();
    user.ok("berth secret revoke api-token; berth policy delete coder").await;
    for line in user.ok("berth audit").await.lines() {
        assert_eq!(in_time("it is followed", lines.next_line()).await.unwrap().unwrap(), line);
    }
    let of_the_secret =
        "berth audit --json | jq '[.events[] | select(.target | test(\"secrets/\"))] | length'";
    assert_eq!(user.ok(of_the_secret).await, "2\n");
}

#[tokio::test]
async fn a_sandbox_and_its_forks_are_given_policies() {
    let user = User::new().await;
    let script = "for name in one two; do echo \"name: $name\" | berth policy apply -f -; done
        berth sandbox create box --image busybox --policy one
        berth fork box heir; berth fork box stranger --policy two";
    user.ok(script).await;
    let policies = "berth sandbox list --json | jq -r '.sandboxes[].policy' | sed 's|.*/||'";
    assert_eq!(user.ok(policies).await, "one\none\ntwo\n");
    user.fails("berth policy delete two", 1, "stranger").await;
    user.fails("berth sandbox update box --policy three", 1, "(NOT_FOUND)").await;
    user.ok("berth sandbox update box --policy two; berth sandbox update stranger --no-policy")
        .await;
    assert_eq!(user.ok(policies).await, "two\none\n\n");

    user.ok("berth exec box -- nslookup -type=a denied.test || true").await;
    let audited =
        async || user.ok("berth audit box").await.contains(" denied lookup - denied.test ");
    eventually("it is audited", audited).await;
}
