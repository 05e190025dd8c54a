//! The `berth` command that a sandbox has.

use berth_api::{policy::v1::Scope, volume::v1::event::Kind};
use berth_client::BeginSessionRequest;

use crate::{
    exec::with_box,
    harness::{Shell, Tenant, eventually},
};

const OPEN: &str = "berth session ack $(berth session begin | tail -1 | sed 's/.* //') > /dev/null";

#[tokio::test]
async fn an_agent_takes_a_whole_session_from_inside_with_no_token_or_network() {
    let tenant = Tenant::new().await;
    tenant.git_sandbox("box", "").await;
    // One exec throughout: the first gate must not cut it.
    let script = format!(
        "set -e; berth session begin > /tmp/briefing; grep -c '# Progress$' /tmp/briefing
        ! echo early 2>/dev/null > work; {OPEN}; echo 1 > work
        berth note tried 'one thing' | cut -d' ' -f3-; berth session step 'From inside' >/dev/null
        git log --format=%s; berth session end --json | grep -c '\"d29yaw==\"'
        berth events --verify | cut -d: -f1; berth events -n 1 | cut -d' ' -f3-5"
    );
    let expected = "1\nnote box tried one thing (by sandbox)\nFrom inside\n1\nthe log is whole\nsession box ended";
    assert_eq!(tenant.sh("box", &script).await, expected);
    assert_eq!(tenant.logged("box", Kind::Step).await[0].actor, "sandbox");

    tenant.add_note("box", "from outside").await.unwrap();
    let has_note = async || {
        tenant
            .try_sh("box", "grep -q 'from outside' /run/berth/events.jsonl")
            .await
            .unwrap()
            .exit
            .code
            == 0
    };
    eventually("the file has the note", has_note).await;
    assert!(!tenant.can_write("box", "/run/berth/events.jsonl").await);
}

#[tokio::test]
async fn a_sandbox_cannot_widen_its_scope_approve_or_name_another() {
    let tenant = with_box().await;
    tenant.sandbox("other").await;
    tenant.sh("box", "mkdir tests src").await;
    let scope = Some(Scope { read_only: vec!["tests".into()], ..Default::default() });
    tenant
        .begin_session_with(BeginSessionRequest {
            sandbox: "box".into(),
            scope,
            ..Default::default()
        })
        .await
        .unwrap();
    for attempt in [
        "session end",
        "session begin --take-over --writable tests",
        "session begin --read-only src",
    ] {
        tenant.sh("box", &format!("berth {attempt}")).await;
        if attempt.contains("begin") {
            tenant.sh("box", OPEN).await;
            assert!(!tenant.can_write("box", "src/a").await, "{attempt}");
        }
        assert!(!tenant.can_write("box", "tests/a").await, "{attempt}");
        tenant.try_sh("box", "berth session end").await.unwrap();
    }
    assert!(tenant.can_write("box", "src/a").await);
    for attempt in
        ["approval grant x", "session begin other", "session begin --handoff x", "policy apply"]
    {
        assert_eq!(
            tenant.try_sh("box", &format!("berth {attempt}")).await.unwrap().exit.code,
            2,
            "{attempt}"
        );
    }
    tenant.end_session("box", "").await.unwrap();
    assert!(tenant.can_write("box", "tests/a").await && tenant.can_write("other", "a").await);
}

#[tokio::test]
async fn a_fork_of_memory_acts_on_itself() {
    let tenant = with_box().await;
    let shell = Shell::start(&tenant, "box", "berth note parent > /dev/null").await;
    tenant.fork_live("box", "child").await.unwrap();
    shell.of("child").ask("berth note child").await;
    let notes = async |volume| {
        Vec::from_iter(tenant.logged(volume, Kind::Note).await.into_iter().map(|it| it.text))
    };
    assert_eq!(
        (notes("box").await, notes("child").await),
        (vec!["parent".into()], vec!["parent".into(), "child".into()])
    );
}
