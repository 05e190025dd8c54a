//! Pausing a sandbox, by a call or by itself, and what wakes it.

pub mod idle;
mod limits;
mod waking;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use berth_api::scheduler::v1::sandbox::State;
use berth_client::{Memory, Reason, Sandbox};

pub use self::waking::run_raw;
use crate::{
    harness::{Mesh, Tenant, all, eventually, image_files, names, refused, seconds},
    memory::{keep, with_shell},
};

const ONE_PAUSED: [(&str, usize); 4] = [("images", 1), ("paused", 1), ("roots", 1), ("volumes", 1)];

/// Has a sandbox pause by itself after a second. Set late, so that a test can start its work first.
pub async fn let_idle(tenant: &Tenant, sandbox: &str) {
    let change = Sandbox { name: sandbox.into(), idle_timeout: seconds(1), ..Default::default() };
    tenant.update_sandbox(change, &[]).await.unwrap();
}

fn bytes_in(directory: &Path) -> u64 {
    names(directory)
        .iter()
        .map(|name| directory.join(name).metadata().unwrap().blocks() * 512)
        .sum()
}

#[tokio::test]
async fn a_paused_sandbox_has_no_process_no_cgroup_and_no_place_on_its_host() {
    let tenant = Tenant::on(&Mesh::private(|dev| _ = dev.env("BERTH_MAX_SANDBOXES", "1"))).await;
    tenant.sandbox("box").await;
    let (shell, instance) = (keep(&tenant).await, tenant.instance_of("box").await);
    assert!(!instance.processes().is_empty() && !instance.cgroups().is_empty());

    assert_eq!(tenant.pause_sandbox("box").await.unwrap().state(), State::Paused);
    eventually("nothing is left of its instance", async || !instance.exists()).await;
    assert_eq!(tenant.mesh.instances(), []);
    tenant.await_trees(&ONE_PAUSED).await;

    tenant.sandbox("other").await;
    refused(tenant.resume_sandbox("box").await, Reason::NoCapacity, "");
    assert_eq!(tenant.state_of("box").await, State::Paused);
    tenant.pause_sandbox("other").await.unwrap();
    assert_eq!(shell.value().await, "kept");
}

#[tokio::test]
async fn twenty_rounds_of_edit_pause_and_resume_all_match_and_what_is_saved_does_not_grow() {
    let (tenant, shell) = with_shell().await;
    shell.ask("value=; exec 3> log 4> /etc/log 5> /scratch/log").await;
    let (mut expected, mut sizes) = (String::new(), Vec::new());
    for round in 0..20 {
        expected += &format!("{round},");
        shell
            .ask(&format!(
                "value=${{value}}{round},; for to in 3 4 5; do printf {round}, >&$to; done"
            ))
            .await;
        let paused = tenant.pause_sandbox("box").await.unwrap();
        sizes.push(bytes_in(&tenant.pool().join("paused").join(paused.uid)));
        assert_eq!(tenant.resume_sandbox("box").await.unwrap().state(), State::Running);
        let found = shell.ask("echo $value $(cat log) $(cat /etc/log) $(cat /scratch/log)").await;
        assert_eq!(found, [&*expected; 4].join(" "));
    }
    // The least of each five, since one may hold pages that gVisor had not yet given back.
    let least = |rounds: &[u64]| *rounds.iter().min().unwrap();
    assert!(least(&sizes[15..]) <= least(&sizes[2..7]) * 5 / 4, "{sizes:?}");
    tenant.await_trees(&[("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 1)]).await;
}

#[tokio::test]
async fn a_write_with_no_sync_is_kept_by_a_memory_snapshot_a_pause_and_an_idle_pause() {
    let (tenant, shell) = with_shell().await;
    shell.ask("exec 3> open; echo one >&3").await;
    tenant.save_memory("box", "saved").await.unwrap();
    assert_eq!(tenant.exported("snapshots/saved").await["open"], "one\n");

    shell.ask("echo two >&3").await;
    tenant.pause_sandbox("box").await.unwrap();
    assert_eq!(tenant.exported("volumes/box").await["open"], "one\ntwo\n");

    shell.ask("echo three >&3").await;
    let_idle(&tenant, "box").await;
    tenant.poll_until("box", State::Paused).await;
    tenant.stop_sandbox("box").await.unwrap();
    assert_eq!(tenant.exported("volumes/box").await["open"], "one\ntwo\nthree\n");
}

#[tokio::test]
async fn repeating_a_pause_or_a_resume_changes_nothing_and_a_start_resumes() {
    let (tenant, shell) = with_shell().await;
    let first = tenant.incarnation("box").await;
    assert_eq!(tenant.resume_sandbox("box").await.unwrap().state(), State::Running);
    assert_eq!(tenant.resume_sandbox_files_only("box").await.unwrap().state(), State::Running);
    assert_eq!(tenant.incarnation("box").await, first);

    let pause = tenant.with_request_id("pause");
    let paused = pause.pause_sandbox("box").await.unwrap();
    assert_eq!(tenant.pause_sandbox("box").await.unwrap(), paused);
    assert_eq!(tenant.start_sandbox("box").await.unwrap().state(), State::Running);
    pause.pause_sandbox("box").await.unwrap();
    assert_eq!(tenant.state_of("box").await, State::Running);
    assert_eq!(shell.value().await, "kept");

    tenant.stop_sandbox("box").await.unwrap();
    refused(tenant.pause_sandbox("box").await, Reason::SandboxNotRunning, "box");
    refused(tenant.resume_sandbox("box").await, Reason::SandboxNotRunning, "box");
}

#[tokio::test]
async fn a_stop_a_files_restore_and_a_delete_each_drop_the_paused_memory() {
    let (tenant, _) = with_shell().await;
    let is_fresh = async || {
        assert_eq!(all(tenant.list_processes("box", <_>::default())).await, []);
        assert_eq!(tenant.sh("box", "cat file").await, "kept");
    };
    tenant.pause_sandbox("box").await.unwrap();
    assert_eq!(tenant.stop_sandbox("box").await.unwrap().state(), State::Stopped);
    tenant.await_trees(&[("images", 1), ("roots", 1), ("volumes", 1)]).await;
    refused(tenant.try_sh("box", "true").await, Reason::SandboxNotRunning, "start it first");
    tenant.start_sandbox("box").await.unwrap();
    is_fresh().await;

    tenant.create_snapshot("volumes/box", "files", <_>::default()).await.unwrap();
    tenant.sh("box", "echo later > file").await;
    tenant.pause_sandbox("box").await.unwrap();
    tenant.restore_sandbox("box", "files").await.unwrap();
    is_fresh().await;
    tenant.delete_snapshot("files").await.unwrap();
    tenant.await_trees(&[("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 1)]).await;

    tenant.pause_sandbox("box").await.unwrap();
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.await_trees(&[("images", 1)]).await;
}

#[tokio::test]
async fn a_snapshot_or_fork_of_a_paused_sandbox_wakes_nothing() {
    let (tenant, shell) = with_shell().await;
    let paused = tenant.pause_sandbox("box").await.unwrap();
    let image = tenant.pool().join("paused").join(&paused.uid).join(image_files()[0]);
    let written = || image.metadata().unwrap().modified().unwrap();
    let before = written();

    tenant.save_memory("box", "live").await.unwrap();
    tenant.create_snapshot("sandboxes/box", "files", <_>::default()).await.unwrap();
    tenant.fork_live("sandboxes/box", "child").await.unwrap();
    tenant
        .fork_sandbox_with("sandboxes/box", "fresh", 0, <_>::default(), Memory::IfSaved)
        .await
        .unwrap();
    assert_eq!(tenant.exported("volumes/box").await["file"], "kept\n");
    assert_eq!((tenant.state_of("box").await, written()), (State::Paused, before));

    assert_eq!(tenant.state_of("child").await, State::Running);
    assert_eq!(shell.of("child").ask("echo $value; value=child").await, "kept");
    assert_eq!(tenant.sh("fresh", "cat file").await, "kept");
    assert_eq!(shell.ask("echo $value; value=later").await, "kept");
    tenant.restore_sandbox("box", "live").await.unwrap();
    assert_eq!(shell.value().await, "kept");
}
