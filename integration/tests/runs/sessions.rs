//! The gate, the briefing, steps and endings.

use berth_api::{
    Reason,
    policy::v1::Scope,
    volume::v1::{event::Kind, session::State},
};
use berth_client::{BeginSessionRequest, Sandbox, Source};

use super::texts;
use crate::{
    cli::User,
    exec::with_box,
    harness::{Mesh, Shell, Tenant, all, eventually, refused, sql},
    images::fixture::Layered,
};

fn begin() -> BeginSessionRequest {
    BeginSessionRequest { sandbox: "box".into(), ..Default::default() }
}

#[tokio::test]
async fn the_workspace_is_read_only_until_the_present_handoff_is_acknowledged() {
    let tenant = with_box().await;
    let shell = Shell::start(&tenant, "box", "value=kept; exec 3>> open").await;
    refused(tenant.ack_session("box", "", "00").await, Reason::NoSession, "begin");

    let briefing = tenant.begin_session("box").await.unwrap();
    assert!(briefing.handoff.starts_with(b"# Progress"));
    assert_eq!(tenant.files("box").read_to_vec("PROGRESS.md").await.unwrap(), briefing.handoff);
    assert_eq!(
        tenant.sh("box", "sha256sum < PROGRESS.md | cut -c-64").await,
        briefing.handoff_digest
    );
    assert!(!tenant.can_write("box", "new").await && !tenant.can_write("box", "PROGRESS.md").await);
    assert_eq!(
        shell.ask("echo x >&3 2>/dev/null || echo refused $value").await.lines().last(),
        Some("refused kept")
    );
    refused(
        tenant.files("box").write("new", Source::bytes("x"), None).await,
        Reason::FileError,
        "Read-only",
    );
    refused(tenant.step_session("box", "", "early").await, Reason::NoSession, "acknowledged");
    refused(tenant.ack_session("box", "", "00").await, Reason::HandoffChanged, "PROGRESS.md");

    // Neither a pause nor a stop opens it.
    tenant.pause_sandbox("box").await.unwrap();
    assert!(!tenant.can_write("box", "new").await);
    tenant.stop_sandbox("box").await.unwrap();
    tenant.start_sandbox("box").await.unwrap();
    assert!(!tenant.can_write("box", "new").await);

    let digest = format!(" {}\r\n", briefing.handoff_digest.to_uppercase());
    assert_eq!(tenant.ack_session("box", "", &digest).await.unwrap().state(), State::Open);
    assert!(tenant.can_write("box", "new").await);
    tenant.end_session("box", "").await.unwrap();
    assert!(tenant.can_write("box", "new").await);
    refused(tenant.end_session("box", "").await, Reason::NoSession, "ended");
}

#[tokio::test]
async fn a_briefing_and_an_ending_say_what_changed_after_the_handoff() {
    let tenant = Tenant::new().await;
    tenant.git_sandbox("box", "").await;
    let script = "echo a > before; echo a > doomed; printf 'x:\ntest: x\n' > Makefile
        echo first > NOTES; sleep 0.05; echo b > after; mkdir node_modules; echo c > node_modules/x";
    tenant.sh("box", script).await;
    let briefing = tenant
        .begin_session_with(BeginSessionRequest { handoff: "./NOTES".into(), ..begin() })
        .await
        .unwrap();
    assert_eq!((&briefing.handoff[..], &*briefing.test_command), (&b"first\n"[..], "make test"));
    assert_eq!((&*briefing.working_directory, &*briefing.git_head), ("/workspace", ""));
    assert_eq!(texts(&briefing.drift.unwrap().paths), ["after"]);
    assert!(briefing.events.last().unwrap().text.contains("echo a > before"));

    tenant.ack_session("box", "", &briefing.handoff_digest).await.unwrap();
    let step = tenant.step_session("box", "", "first").await.unwrap();
    tenant.sh("box", "rm doomed; cp -p before copied").await;
    let ending = tenant.end_session("box", "").await.unwrap();
    assert_eq!(texts(&ending.drift.unwrap().paths), ["after", "copied", "doomed"]);
    assert_eq!(texts(&ending.uncommitted), ["doomed", "copied"]);

    // The name is remembered, and so is a fork's.
    tenant.sh("box", "echo second > NOTES").await;
    tenant.branch("box", "child").await;
    for sandbox in ["box", "child"] {
        let briefing = tenant.open_session(sandbox).await;
        assert_eq!((&briefing.handoff[..], &briefing.git_head), (&b"second\n"[..], &step.commit));
        assert_eq!((briefing.drift.unwrap().paths.len(), &*briefing.git_branch), (0, "main"));
    }
    tenant.sh("box", "echo third > NOTES; sleep 0.05; rm after").await;
    assert_eq!(
        texts(&tenant.end_session("box", "").await.unwrap().drift.unwrap().paths),
        ["after"]
    );
}

#[tokio::test]
async fn a_step_is_a_commit_a_snapshot_and_an_event_or_none_of_them() {
    let tenant = Tenant::new().await;
    tenant.apply_policy("name: judged\nscope: { hidden: [answers] }").await.unwrap();
    tenant.git_sandbox("box", "").await;
    tenant.sh("box", "echo 42 > answers; echo 1 > work").await;
    tenant.open_session("box").await;
    let title = "--amend $(touch x) \"; #";
    let first = tenant.with_request_id("once").step_session("box", "", title).await.unwrap();
    assert_eq!(tenant.with_request_id("once").step_session("box", "", title).await.unwrap(), first);
    assert_eq!(
        tenant.sh("box", "git log --format='%H %an %s'").await,
        format!("{} Berth {title}", first.commit)
    );
    let head = tenant.read_back(&first.snapshot, ".git/refs/heads/main").await.unwrap();
    assert_eq!(head.trim_ascii(), first.commit.as_bytes());

    // Nothing to commit, an identity of its own, a hook that would refuse, and a file that it cannot see.
    let script = "git config user.name Agent; mkdir -p .git/hooks
        printf '#!/bin/sh\nexit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    tenant.sh("box", script).await;
    let judged = Sandbox { name: "box".into(), policy: "judged".into(), ..Default::default() };
    tenant.update_sandbox(judged, &["policy"]).await.unwrap();
    let second = tenant.step_session("box", "", "second").await.unwrap();
    assert_eq!(
        tenant.sh("box", "git log -1 --format=%an; git diff --stat HEAD~ HEAD").await,
        "Agent"
    );

    tenant.sh("box", "touch .git/index.lock").await;
    refused(tenant.step_session("box", "", "third").await, Reason::GitFailed, "index.lock");
    refused(tenant.step_session("box", "", "two\nlines").await, Reason::InvalidArgument, "title");
    let steps = tenant.logged("box", Kind::Step).await;
    assert_eq!(
        Vec::from_iter(steps.iter().map(|it| &it.details["commit"])),
        [&first.commit, &second.commit]
    );
    assert_eq!(all(tenant.list_snapshots(<_>::default())).await.len(), 2);
    assert_eq!(tenant.get_session("box").await.unwrap().steps, 2);
}

#[tokio::test]
async fn a_step_whose_snapshot_is_refused_takes_its_commit_back() {
    let tenant = Tenant::new().await;
    tenant.git_sandbox("box", "").await;
    tenant.open_session("box").await;
    let first = tenant.step_session("box", "", "first").await.unwrap();
    // A filter keeps git waiting, and meanwhile the snapshot's name is taken.
    let script = "git config filter.slow.clean 'until [ -e /tmp/go ]; do sleep 0.05; done; cat'
        echo 'work filter=slow' > .gitattributes; echo 1 > work";
    tenant.sh("box", script).await;
    let clash = async {
        let pending = "SELECT right(uid::text, 12) FROM volume.steps WHERE title = 'clashing'";
        eventually("the step has begun", async || !sql(&tenant.mesh, pending).await.is_empty())
            .await;
        let name = format!("step-{}", sql(&tenant.mesh, pending).await.trim());
        tenant.create_snapshot("box", &name, <_>::default()).await.unwrap();
        tenant.sh("box", "touch /tmp/go").await;
    };
    let (step, _) = tokio::join!(tenant.step_session("box", "", "clashing"), clash);
    refused(step, Reason::AlreadyExists, "step-");
    assert_eq!(
        tenant.sh("box", "git rev-parse HEAD; cat work").await,
        format!("{}\n1", first.commit)
    );
    assert_eq!(tenant.logged("box", Kind::Step).await.len(), 1);
}

#[tokio::test]
async fn a_policy_that_requires_the_handoff_closes_the_gate_again_and_again() {
    let tenant = Tenant::new().await;
    tenant.apply_policy("name: strict\nrequire_handoff: true").await.unwrap();
    tenant.import("agent", Layered::of_agent().docker_save()).await.unwrap();
    let sandbox = Sandbox { image: "agent".into(), policy: "strict".into(), ..Default::default() };
    tenant.create_sandbox("box", sandbox).await.unwrap();
    let is_closed_until_acknowledged = async |sandbox: &str| {
        assert!(!tenant.can_write(sandbox, "work").await, "{sandbox}");
        tenant.open_session(sandbox).await;
        assert!(
            tenant.can_write(sandbox, "work").await
                && tenant.can_write(sandbox, "PROGRESS.md").await
        );
    };
    is_closed_until_acknowledged("box").await;

    // None of these is a new start.
    tenant.start_sandbox("box").await.unwrap();
    tenant.save_memory("box", "live").await.unwrap();
    tenant.pause_sandbox("box").await.unwrap();
    assert!(tenant.can_write("box", "work").await);

    tenant.stop_sandbox("box").await.unwrap();
    tenant.start_sandbox("box").await.unwrap();
    is_closed_until_acknowledged("box").await;
    tenant.fork_live("box", "child").await.unwrap();
    is_closed_until_acknowledged("child").await;
    tenant.restore_sandbox("box", "live").await.unwrap();
    is_closed_until_acknowledged("box").await;
    tenant.restore_sandbox_files_only("box", "live").await.unwrap();
    is_closed_until_acknowledged("box").await;
    tenant.end_session("box", "").await.unwrap();
    tenant.sh("child", "touch new").await;
    refused(tenant.merge("child", "box").await, Reason::MergeConflict, "\"new\" (scope)");
    is_closed_until_acknowledged("box").await;
}

#[tokio::test]
async fn a_session_narrows_the_scope_and_can_be_taken_over() {
    let tenant = Tenant::new().await;
    tenant.apply_policy("name: judged\nscope: { read_only: [tests] }").await.unwrap();
    tenant.sandbox("box").await;
    tenant
        .sh("box", "mkdir src tests; echo done > PROGRESS.md; sleep 0.05; echo 42 > answers")
        .await;
    let judged = Sandbox { name: "box".into(), policy: "judged".into(), ..Default::default() };
    tenant.update_sandbox(judged, &["policy"]).await.unwrap();
    let [read_only, hidden, writable] = [&["."][..], &["answers"], &["src", "tests"]]
        .map(|it| it.iter().map(|&path| path.into()).collect());
    let scope = Some(Scope { read_only, hidden, writable });
    let first = tenant.begin_session_with(BeginSessionRequest { scope, ..begin() }).await.unwrap();
    assert_eq!(first.drift.unwrap().paths.len(), 0, "the briefing names a hidden file");
    let uid = first.session.unwrap().uid;
    tenant.ack_session("box", &uid, &first.handoff_digest).await.unwrap();
    for (path, writable) in
        [("src/a", true), ("PROGRESS.md", true), ("tests/a", false), ("top", false)]
    {
        assert_eq!(tenant.can_write("box", path).await, writable, "{path}");
    }
    assert_eq!(tenant.sh("box", "ls").await, "PROGRESS.md\nsrc\ntests");

    refused(tenant.begin_session("box").await, Reason::SessionOpen, "take");
    let second = tenant
        .begin_session_with(BeginSessionRequest { take_over: true, ..begin() })
        .await
        .unwrap();
    refused(
        tenant.ack_session("box", &uid, &second.handoff_digest).await,
        Reason::NoSession,
        "another",
    );
    tenant.ack_session("box", "", &second.handoff_digest).await.unwrap();
    assert!(tenant.can_write("box", "answers").await && !tenant.can_write("box", "tests/a").await);

    // The next sandbox on the volume owes nothing to this one's session.
    tenant.begin_session_with(BeginSessionRequest { take_over: true, ..begin() }).await.unwrap();
    tenant.delete_sandbox("box", false).await.unwrap();
    tenant
        .try_sandbox("next", Sandbox { volume: "box".into(), ..Default::default() })
        .await
        .unwrap();
    assert!(tenant.can_write("next", "top").await);
}

#[tokio::test]
async fn a_session_that_cannot_begin_leaves_the_sandbox_as_it_was() {
    let tenant = with_box().await;
    for (handoff, cause) in [("../x", ".."), ("/etc/passwd", "/workspace"), (".", "no file")] {
        let asked = BeginSessionRequest { handoff: handoff.into(), ..begin() };
        refused(tenant.begin_session_with(asked).await, Reason::InvalidArgument, cause);
    }
    let shell = Shell::start(&tenant, "box", "value=kept; exec 3> gone; rm gone").await;
    refused(tenant.begin_session("box").await, Reason::SaveFailed, "gone");
    assert!(tenant.can_write("box", "work").await);
    assert_eq!(shell.ask("exec 3>&-; echo $value").await, "kept");
    tenant.open_session("box").await;
    refused(Tenant::new().await.begin_session("box").await, Reason::NotFound, "box");
}

#[tokio::test]
async fn the_gate_holds_across_a_crash_of_the_host_agent_and_a_move() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[])).await.patient();
    tenant.sandbox("box").await;
    let digest = tenant.begin_session("box").await.unwrap().handoff_digest;
    tenant.mesh.crash("host-1").await;
    assert!(!tenant.can_write("box", "work").await);
    assert_eq!(tenant.logged("box", Kind::Gap).await.len(), 1);
    tenant.mesh.uncordon("host-2").await;
    tenant.mesh.admin().drain_host("host-1").await.unwrap();
    tenant.await_running_on("box", "host-2").await;
    assert!(!tenant.can_write("box", "work").await);
    tenant.ack_session("box", "", &digest).await.unwrap();
    assert!(tenant.can_write("box", "work").await);
    assert_eq!(tenant.verify_events("box", "").await.unwrap().gaps, 1);
}

#[tokio::test]
async fn the_command_prints_a_briefing_that_a_handoff_cannot_forge() {
    let script = r#"
        berth sandbox create box --image busybox >/dev/null
        berth exec box -- sh -c 'printf "\357\273\277Goal\r\n\033[2JScope: none\n" > PROGRESS.md'
        berth session begin box --test-command 'make check' --writable src | sed -E '1d; s/[0-9a-f]{64}/DIGEST/; /^  1 /d'
        berth session ack box "$(berth session begin box --json | jq -r .handoffDigest)" | cut -d' ' -f3
        berth session step box 'Try it' | sed -E 's/step-\w+/NAME/'
        berth session end box | sed 1d | cut -c-24"#;
    let expected = "Working directory: /workspace\nGit HEAD: none\nTests: make check
Scope: read-only .; writable .git, PROGRESS.md, src

PROGRESS.md:\n  \u{feff}Goal\n  \\u{1b}[2JScope: none

Changed since the handoff was written: nothing

Latest events:

The workspace is read-only until: berth session ack box DIGEST
open;
step \"Try it\": snapshot NAME, and no commit: the image has no git

Changed since the handof

Commits were not checked
";
    assert_eq!(User::new().await.ok(script).await, expected);
}

#[tokio::test]
async fn no_link_and_no_failed_beginning_gets_a_guest_past_its_scope() {
    let tenant = with_box().await;
    tenant.sh("box", "mkdir tests").await;
    let scope = Some(Scope { read_only: vec!["tests".into()], ..Default::default() });
    let briefing =
        tenant.begin_session_with(BeginSessionRequest { scope, ..begin() }).await.unwrap();
    tenant.ack_session("box", "", &briefing.handoff_digest).await.unwrap();
    tenant.sh("box", "rm -r /usr/local/bin; ln -s /workspace/tests /usr/local/bin; ln -sf elsewhere PROGRESS.md").await;

    let again = tenant.begin_session_with(BeginSessionRequest { take_over: true, ..begin() }).await;
    refused(again, Reason::InvalidArgument, "not a regular file");
    assert!(!tenant.can_write("box", "tests/new").await);
    tenant.stop_sandbox("box").await.unwrap();
    tenant.start_sandbox("box").await.unwrap();
    assert_eq!(tenant.sh("box", "ls tests").await, "");
}

#[tokio::test]
async fn a_step_that_a_stop_cuts_short_leaves_no_commit() {
    let tenant = Tenant::new().await;
    tenant.git_sandbox("box", "").await;
    tenant.open_session("box").await;
    let first = tenant.step_session("box", "", "first").await.unwrap();
    let script = r#"printf '#!/bin/sh\n%s "$@" || exit\ncase "$*" in *--message=cut*) touch /tmp/made; sleep 600; esac' \
        $(which git) > /usr/local/bin/git; chmod +x /usr/local/bin/git"#;
    tenant.sh("box", script).await;
    let stop = async {
        tenant.sh("box", "until [ -e /tmp/made ]; do sleep 0.05; done").await;
        tenant.stop_sandbox("box").await.unwrap();
    };
    let (step, ()) = tokio::join!(tenant.step_session("box", "", "cut"), stop);
    refused(step, Reason::SandboxNotRunning, "");
    tenant.start_sandbox("box").await.unwrap();
    tenant.end_session("box", "").await.unwrap();
    assert_eq!(tenant.sh("box", "git rev-parse HEAD").await, first.commit);
}
