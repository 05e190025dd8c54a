//! A host that comes back, with its files or without.

use std::{fs, time::Duration};

use berth_api::{
    Reason,
    scheduler::v1::{host, sandbox::State},
};
use rustix::process::Signal;

use super::CACHE;
use crate::{
    harness::{
        FAST_TIMER, HOSTS, Mesh, NO_TIMER, SHORT_LEASE, Tenant, eventually, refused, went_back,
    },
    memory::keep,
};

#[tokio::test]
async fn a_lost_host_that_comes_back_ends_its_stale_sandbox_and_cannot_move_the_head() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[FAST_TIMER, SHORT_LEASE])).await;
    let mesh = &tenant.mesh;
    let volume = tenant.sandbox("box").await.volume_uid;
    tenant.sh("box", "echo old > file").await;
    tenant.await_timer("box").await;
    let stale = tenant.instance_of("box").await;
    let doomed = tenant.sandbox("doomed").await;
    tenant.stop_sandbox("doomed").await.unwrap();
    let snapshot = tenant.store("doomed", "doomed").await.uid;
    let resting = tenant.sandbox("resting").await;
    tenant.stop_sandbox_durably("resting").await.unwrap();
    mesh.uncordon("host-2").await;

    // Its sandbox runs on, since the agent that would freeze it is the one that hangs.
    mesh.signal("host-1", Signal::STOP);
    let in_volume = |uid: &str| tenant.pool().join("volumes").join(uid).join("file");
    fs::write(in_volume(&volume), "stale\n").unwrap();
    fs::write(in_volume(&resting.volume_uid), "newer than its point\n").unwrap();
    mesh.await_host("host-1", host::State::Lost).await;
    let recovery = tenant.await_running_on("box", "host-2").await.last_recovery.unwrap();
    assert_eq!(tenant.sh("box", "cat file; echo new > file").await, "old");
    let head = tenant.await_timer("box").await;
    assert!(head.generation > recovery.point.unwrap().generation);
    tenant.delete_sandbox("doomed", true).await.unwrap();
    tenant.delete_snapshot("doomed").await.unwrap();
    assert!(!stale.processes().is_empty());

    mesh.signal("host-1", Signal::CONT);
    mesh.await_host("host-1", host::State::Ready).await;
    eventually("the stale sandbox has ended", async || !stale.exists()).await;
    let leftovers = [&volume, &doomed.uid, &doomed.volume_uid, &snapshot];
    let is_left = |tree: &String| leftovers.iter().any(|uid| tree.ends_with(*uid));
    eventually("its leftovers are gone", async || !tenant.trees_on("host-1").iter().any(is_left))
        .await;
    assert_eq!(tenant.host_of("box").await, "host-2");

    // What was never replaced has lost nothing.
    let woken = tenant.start_sandbox("resting").await.unwrap();
    assert_eq!((&*woken.host, woken.last_recovery), ("host-1", None));
    assert_eq!(tenant.sh("resting", "cat file").await, "newer than its point");
    tenant.await_timer("resting").await;
    tenant.delete_sandbox("resting", true).await.unwrap();
    tenant.await_vacated("host-1", &CACHE).await;

    // Only a return to the head shows what is in it.
    assert_eq!(tenant.point_of("box").await.unwrap().generation, head.generation);
    mesh.destroy("host-2");
    tenant.await_running_on("box", "host-1").await;
    assert_eq!(tenant.sh("box", "cat file").await, "new");
}

#[tokio::test]
async fn a_host_that_comes_back_with_an_empty_disk_gets_its_sandboxes_from_their_points() {
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER])).await.patient();
    let mesh = &tenant.mesh;
    tenant.await_image("busybox").await;
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    tenant.fork_live("sandboxes/box", "paused").await.unwrap();
    tenant.pause_sandbox_durably("paused").await.unwrap();
    let saved = tenant.try_store("box", "saved", true).await.unwrap();
    shell.ask("value=lost; echo lost > file").await;
    tenant.sandbox("unsaved").await;
    tenant.stop_sandbox("unsaved").await.unwrap();
    let paused_at = tenant.point_of("paused").await.unwrap();

    mesh.destroy("host-1");
    mesh.bring_up("host-1");
    let back = tenant.await_recovery("box", &saved.uid).await;
    assert_eq!((&*back.host, &*back.last_recovery.unwrap().host), ("host-1", "host-1"));
    for shell in [shell.of("paused"), shell] {
        assert_eq!(shell.ask("echo $value $(cat file)").await, "kept kept");
    }
    went_back(tenant.get_sandbox("paused").await.unwrap().last_recovery, "host-1", &paused_at);

    refused(tenant.start_sandbox("unsaved").await, Reason::HostLost, "host-1");
    tenant.delete_sandbox("unsaved", true).await.unwrap();
    tenant.sandbox("unsaved").await;
    tenant.sh("box", "echo later > file").await;
    let later = tenant.store("box", "later").await;
    assert_eq!(tenant.point_of("box").await.unwrap().uid, later.uid);
    assert_eq!(tenant.read_back("later", "file").await.unwrap(), b"later\n");
}

#[tokio::test]
async fn a_host_that_starts_once_without_its_disk_has_everything_when_that_is_back() {
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER])).await.patient();
    let mesh = &tenant.mesh;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo only here > file").await;
    tenant.stop_sandbox("box").await.unwrap();
    let is_cut_off =
        async || tenant.export("volumes/box").await.is_err_and(|it| it.reason == Reason::HostLost);

    let (disk, away) = (mesh.host_directory(), mesh.dev.directory.join("away"));
    mesh.dev.take_down("host-1").unwrap();
    fs::rename(&disk, &away).unwrap();
    mesh.bring_up("host-1");
    eventually("its files are missed", is_cut_off).await;

    mesh.destroy("host-1");
    fs::rename(&away, &disk).unwrap();
    mesh.bring_up("host-1");
    eventually("it starts", async || tenant.start_sandbox("box").await.is_ok()).await;
    assert_eq!(tenant.exported("volumes/box").await["file"], "only here\n");
    assert_eq!(tenant.get_sandbox("box").await.unwrap().last_recovery, None);
}

#[tokio::test]
#[ignore = "slow"]
async fn the_first_host_to_return_does_not_take_what_the_next_still_runs() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER, ("BERTH_HOST_LEASE", "15s")])).await;
    let mesh = &tenant.mesh;
    tenant.sandbox("box").await;
    tenant.store("box", "saved").await;
    tenant.sh("box", "echo later > file").await;
    mesh.uncordon("host-2").await;
    HOSTS.iter().for_each(|host| mesh.signal(host, Signal::STOP));
    for host in HOSTS {
        mesh.await_host(host, host::State::Lost).await;
    }

    mesh.signal("host-2", Signal::CONT);
    mesh.await_host("host-2", host::State::Ready).await;
    let moved = tenant.wait_sandbox("box", &[State::Moving], Some(Duration::from_secs(6))).await;
    refused(moved, Reason::DeadlineExceeded, "still running");
    mesh.signal("host-1", Signal::CONT);
    mesh.await_host("host-1", host::State::Ready).await;
    assert_eq!(tenant.sh("box", "cat file").await, "later");
    assert_eq!(tenant.host_of("box").await, "host-1");
}
