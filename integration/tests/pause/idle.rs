//! Work in progress is never paused, and nothing else keeps a sandbox awake.

use std::time::Duration;

use berth_api::scheduler::v1::sandbox::State;
use berth_client::{Command, Reason, Resources, Sandbox, command};
use futures::{TryStreamExt, future::join_all};

use super::{let_idle, run_raw};
use crate::{
    exec::sh,
    harness::{Tenant, eventually, seconds},
    memory::with_shell,
};

fn sleep() -> Command {
    command(["sleep", "1000"])
}

fn server() -> Command {
    command(["httpd", "-f", "-p", "127.0.0.1:8000"])
}

/// Returns once a sandbox with a much longer idle timeout than the others has fallen asleep.
pub async fn outlast_idleness(tenant: &Tenant) {
    let clock = Sandbox { idle_timeout: seconds(4), ..Default::default() };
    tenant.try_sandbox("clock", clock).await.unwrap();
    tenant.poll_until("clock", State::Paused).await;
}

#[tokio::test]
async fn work_in_progress_keeps_a_sandbox_awake_until_it_ends() {
    let tenant = Tenant::new().await;
    let sandboxes = ["attached", "detached", "orphan", "insistent", "followed", "watched"];
    let resources = Some(Resources { cpus: 0.5, ..Default::default() });
    for sandbox in sandboxes {
        tenant.try_sandbox(sandbox, Sandbox { resources, ..Default::default() }).await.unwrap();
    }
    tenant.sandbox("no-timeout").await;
    let attached = tenant.exec("attached", sleep()).await.unwrap();
    let detached = tenant.start_process("detached", sleep()).await.unwrap();
    let insistent = Command { keep_awake: Some(true), ..server() };
    let insistent = tenant.start_process("insistent", insistent).await.unwrap();
    // Here it is the call that counts, and not the command.
    let followed = Command { keep_awake: Some(false), ..sleep() };
    let followed = tenant.exec("followed", followed).await.unwrap();
    let watch = tenant.files("watched").watch("", false).await.unwrap();
    let orphan = tenant.sh("orphan", "(while :; do :; done) > /dev/null 2>&1 & echo $!").await;
    join_all(sandboxes.map(|sandbox| let_idle(&tenant, sandbox))).await;

    outlast_idleness(&tenant).await;
    for sandbox in sandboxes.into_iter().chain(["no-timeout"]) {
        assert_eq!(tenant.incarnation(sandbox).await.1, "started", "{sandbox} was paused");
    }

    tenant.sh("orphan", &format!("kill {orphan}")).await;
    attached.handle().kill().await.unwrap();
    tenant.process("detached", &detached.id).kill().await.unwrap();
    tenant.process("insistent", &insistent.id).kill().await.unwrap();
    drop((attached, followed, watch));
    for sandbox in sandboxes {
        tenant.poll_until(sandbox, State::Paused).await;
    }
}

#[tokio::test]
async fn a_waiting_server_and_a_command_that_allows_it_fall_asleep_and_wake() {
    let tenant = Tenant::new().await;
    let allowing = Command { keep_awake: Some(false), ..sleep() };
    let mut started = Vec::new();
    for (sandbox, command) in [("server", server()), ("allowing", allowing)] {
        tenant.sandbox(sandbox).await;
        started.push((sandbox, tenant.start_process(sandbox, command).await.unwrap().id));
        let_idle(&tenant, sandbox).await;
    }
    for (sandbox, id) in started {
        tenant.poll_until(sandbox, State::Paused).await;
        let execution = tenant.process(sandbox, &id).attach(None).await.unwrap();
        assert_eq!(execution.process().exit, None);
    }
    let fetch = sh("echo served > index.html; wget -qO- http://127.0.0.1:8000/");
    tenant.poll_until("server", State::Paused).await;
    assert_eq!(run_raw(&tenant, "server", fetch).await.unwrap(), "served");
}

#[tokio::test]
async fn polling_a_sandbox_and_its_processes_keeps_nothing_awake() {
    let (tenant, shell) = with_shell().await;
    let_idle(&tenant, "box").await;
    eventually("it falls asleep", async || {
        let listed = tenant.list_processes("box", <_>::default()).try_next().await.map(drop);
        let found = tenant.process("box", &shell.id).get().await.map(drop);
        for fault in [listed, found].into_iter().filter_map(Result::err) {
            assert_eq!(fault.reason, Reason::SandboxPaused, "{fault}");
        }
        tenant.state_of("box").await == State::Paused
    })
    .await;
    assert_eq!(shell.value().await, "kept");
}

#[tokio::test]
async fn short_calls_that_keep_coming_keep_a_sandbox_awake() {
    let (tenant, _) = with_shell().await;
    let change = Sandbox { name: "box".into(), idle_timeout: seconds(3), ..Default::default() };
    let calls = async {
        loop {
            tenant.files("box").stat("file", false).await.unwrap();
            // Seldom enough to use no CPU to speak of, and to be over whenever the host looks.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let wait = async {
        tenant.update_sandbox(change, &[]).await.unwrap();
        outlast_idleness(&tenant).await;
        assert_eq!(tenant.incarnation("box").await.1, "started");
    };
    tokio::select! {
        () = calls => {}
        () = wait => {}
    }
}

#[tokio::test]
async fn a_sandbox_whose_idle_pause_fails_runs_on_and_sleeps_once_it_can() {
    let (tenant, shell) = with_shell().await;
    shell.ask("exec 3< file; rm file").await;
    let_idle(&tenant, "box").await;
    outlast_idleness(&tenant).await;
    assert_eq!(shell.ask("echo $value $(cat <&3); exec 3<&-").await, "kept kept");
    tenant.poll_until("box", State::Paused).await;
}
