use berth_api::process::v1::exit::Cause;
use berth_client::{Command, Exit, Reason, command};
use prost_types::Duration;

use super::{read_until, running, sh, with_box};
use crate::harness::{eventually, refused};

/// One child is an orphan in a session of its own, and the other ignores SIGTERM.
const ESCAPING: &str = "(setsid sleep 1000 &); trap '' TERM; sleep 1000 & echo partial; wait";

fn ending(exit: Exit) -> (Cause, i32, i32) {
    (exit.cause(), exit.code, exit.signal)
}

#[tokio::test]
async fn each_way_to_fail_has_its_own_typed_outcome() {
    let tenant = with_box().await;
    let run = async |command| tenant.run("box", command).await.map(|outcome| ending(outcome.exit));
    assert_eq!(run(sh("exit 42")).await, Ok((Cause::Exited, 42, 0)));
    assert_eq!(run(sh("exit 139")).await, Ok((Cause::Exited, 139, 0)));
    assert_eq!(run(sh("kill -SEGV $$")).await, Ok((Cause::Signaled, 139, 11)));
    refused(run(command(["nowhere"])).await, Reason::ProgramNotFound, "nowhere");
    refused(run(command(["/etc/passwd"])).await, Reason::ProgramNotExecutable, "/etc/passwd");
    refused(run(Command { cwd: "gone".into(), ..sh("") }).await, Reason::BadDirectory, "gone");
    refused(run(Command { user: "zed".into(), ..sh("") }).await, Reason::UnknownUser, "zed");
    refused(run(Command::default()).await, Reason::InvalidArgument, "argv");
    refused(run(command(["echo", "a\0b"])).await, Reason::InvalidArgument, "NUL");
}

#[tokio::test]
async fn a_kill_ends_the_whole_tree_and_keeps_the_output() {
    let tenant = with_box().await;
    tenant.start_process("box", command(["tail", "-f", "/etc/passwd"])).await.unwrap();
    let shell = tenant.exec("box", sh(ESCAPING)).await.unwrap();
    eventually("both children run", async || running(&tenant, "sleep").await == 2).await;
    read_until(&mut shell.handle().attach(None).await.unwrap(), "partial\n").await;

    shell.handle().kill().await.unwrap();
    assert_eq!((running(&tenant, "sleep").await, running(&tenant, "tail").await), (0, 1));
    let outcome = shell.outcome().await.unwrap();
    assert_eq!(ending(outcome.exit), (Cause::Killed, 137, 9));
    assert_eq!(outcome.stdout, b"partial\n");
}

#[tokio::test]
async fn a_timeout_ends_the_whole_tree_and_keeps_the_output() {
    let tenant = with_box().await;
    let timeout = Some(Duration { seconds: 6, nanos: 0 });
    let outcome = tenant.run("box", Command { timeout, ..sh(ESCAPING) }).await.unwrap();
    assert_eq!((outcome.exit.cause(), outcome.exit.code), (Cause::TimedOut, 124));
    assert_eq!(outcome.stdout, b"partial\n");
    assert_eq!(running(&tenant, "sleep").await, 0);
}

#[tokio::test]
async fn a_signal_reaches_the_group_and_can_be_caught() {
    let tenant = with_box().await;
    let script = "trap 'echo caught' USR1; sh -c 'echo ready; exec sleep 1000'; \
                  echo child $?; exec sleep 1000";
    let mut shell = tenant.exec("box", sh(&format!("exec 2>&-; {script}"))).await.unwrap();
    let handle = shell.handle();
    read_until(&mut shell, "ready\n").await;
    refused(handle.signal(1000).await, Reason::InvalidArgument, "signal");
    handle.signal(10).await.unwrap();
    assert_eq!(read_until(&mut shell, "138\n").await, "caught\nchild 138\n");
    handle.signal(15).await.unwrap();
    assert_eq!(ending(shell.outcome().await.unwrap().exit), (Cause::Signaled, 143, 15));
}

#[tokio::test]
async fn stopping_a_sandbox_is_never_reported_as_the_commands_own_exit() {
    let tenant = with_box().await;
    let sleeper = tenant.exec("box", command(["sleep", "1000"])).await.unwrap();
    tenant.stop_sandbox("box").await.unwrap();
    refused(sleeper.outcome().await, Reason::SandboxNotRunning, "stop");
}
