use std::time::Duration;

use berth_api::{limits::MIB, scheduler::v1::sandbox::State};
use berth_client::{Resources, Sandbox, command};

use super::{keep, start_ready, with_shell};
use crate::{
    exec::{sh, with_box},
    harness::{Tenant, all, eventually, in_time, labels},
};

#[tokio::test]
async fn a_memory_restore_runs_a_sandbox_from_any_state_and_is_never_applied_twice() {
    let (tenant, shell) = with_shell().await;
    tenant.save_memory("box", "saved").await.unwrap();
    let read = async || shell.ask("echo $value $(cat file)").await;
    let restore = async |request_id: &str| {
        let restored = tenant.with_request_id(request_id).restore_sandbox("box", "saved").await;
        assert_eq!(restored.unwrap().sandbox.unwrap().state(), State::Running);
    };
    for from in [State::Running, State::Paused, State::Stopped] {
        shell.ask("value=later; echo later > file").await;
        match from {
            State::Paused => drop(tenant.pause_sandbox("box").await.unwrap()),
            State::Stopped => drop(tenant.stop_sandbox("box").await.unwrap()),
            _ => {}
        }
        restore(from.as_str_name()).await;
        assert_eq!(read().await, "kept kept", "{from:?}");
    }
    shell.ask("value=last; echo last > file").await;
    restore(State::Running.as_str_name()).await;
    assert_eq!(read().await, "last last");

    tenant.restore_sandbox_files_only("box", "saved").await.unwrap();
    assert_eq!(all(tenant.list_processes("box", <_>::default())).await, []);
    assert_eq!(tenant.sh("box", "cat file").await, "kept");
    tenant.delete_snapshot("saved").await.unwrap();
    tenant.await_trees(&[("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 1)]).await;
}

#[tokio::test]
async fn a_memory_restore_takes_the_snapshots_limits_and_variables_and_keeps_the_name() {
    let tenant = Tenant::new().await;
    let resources = Some(Resources { memory_bytes: 256 * MIB, cpus: 0.5, ..Default::default() });
    let settings = Sandbox { resources, env: labels(&[("MODE", "saved")]), ..Default::default() };
    let source = tenant.try_sandbox("box", settings).await.unwrap();
    let shell = keep(&tenant).await.of("other");
    tenant.save_memory("box", "saved").await.unwrap();

    tenant.sandbox("other").await;
    let other = tenant.restore_sandbox("other", "saved").await.unwrap().sandbox.unwrap();
    assert_eq!((other.resources, other.env), (source.resources, source.env));
    assert_eq!(
        shell.ask("echo $value $(hostname) $(cat /run/berth/name)").await,
        "kept other other"
    );
    assert_eq!(tenant.instance_of("other").await.cpu_quota(), 50_000);

    tenant.stop_sandbox("other").await.unwrap();
    tenant.start_sandbox("other").await.unwrap();
    assert_eq!(tenant.sh("other", "echo $MODE").await, "saved");
    tenant.has_memory("other", 256).await;
}

async fn a_server_under_load_answers_after(restores: usize) {
    const CLIENTS: usize = 2;
    let tenant = with_box().await;
    tenant.sh("box", "echo served > index.html; httpd -p 127.0.0.1:8000; touch /tmp/log").await;
    let fetch = "wget -qO- http://127.0.0.1:8000/";
    let load = format!("echo ready; while :; do {fetch} >> /tmp/log 2>&1; done");
    for _ in 0..CLIENTS {
        start_ready(&tenant, sh(&load)).await;
    }
    let logged = async || tenant.files("box").stat("/tmp/log", false).await.unwrap().size_bytes;
    eventually("there is load", async || logged().await > 0).await;
    tenant.save_memory("box", "loaded").await.unwrap();

    let once = tenant.with_retry_for(Duration::ZERO);
    for round in 0..restores {
        let outside = once.exec("box", command(["sleep", "1000"])).await.unwrap();
        tenant.restore_sandbox("box", "loaded").await.unwrap();
        in_time("the call from outside fails", outside.outcome()).await.unwrap_err();

        let before = logged().await;
        assert_eq!(tenant.sh("box", fetch).await, "served", "round {round}");
        eventually("the load goes on", async || logged().await > before).await;
        // The clock has moved on since the save, so after a minute the server's own timeout ends the
        // requests that were in progress then.
        let log = tenant.sh("box", "cat /tmp/log").await;
        let failed: Vec<_> = log.lines().filter(|line| *line != "served").collect();
        let timed_out = failed.iter().all(|line| line.ends_with("408 Request Timeout"));
        assert!(timed_out && failed.len() <= CLIENTS, "round {round}: {failed:?}");
    }
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.delete_snapshot("loaded").await.unwrap();
    tenant.await_trees(&[("images", 1)]).await;
}

#[tokio::test]
async fn a_server_saved_under_load_answers_after_every_restore() {
    a_server_under_load_answers_after(4).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_server_saved_under_load_answers_after_fifty_restores() {
    a_server_under_load_answers_after(50).await;
}
