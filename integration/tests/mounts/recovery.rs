//! Drivers that die, keys that stop working, and agents that restart.

use berth_api::{
    Reason,
    mount::v1::mount::{Pinning, State},
};
use berth_client::MountDriver;
use rustix::process::{Pid, Signal, kill_process};

use super::{Owner, SETTINGS, Store, for_each_driver};
use crate::harness::{Mesh, Pretender, Shell, Tenant, eventually, refused};

for_each_driver!(a_dead_driver_is_started_again_under_its_sandbox:
    s3fs = S3fs; slow rclone = Rclone, gcsfuse = Gcsfuse, pin = Pin);
async fn a_dead_driver_is_started_again_under_its_sandbox(driver: MountDriver) {
    let owner = Owner::for_driver(driver).await;
    owner.put("a", "one").await;
    owner.put("b", "two").await;
    let pinned = driver == MountDriver::Pin;
    owner.mounted(if pinned { owner.pinned(Pinning::Versions) } else { owner.live(driver) }).await;
    let shell = Shell::start(&owner, "box", "value=kept; exec 7< /data/a").await;
    owner.await_health("it is well", |health| health.problem.is_empty()).await;

    owner.kill(&if pinned { "berth-mount".into() } else { driver.to_string() });
    let degraded = owner
        .await_health("it is degraded", |health| health.problem.contains("driver failed"))
        .await;
    assert_eq!(degraded.state(), State::Degraded);
    owner.await_output("box", "cat /data/b", "two").await;
    assert_eq!(shell.ask("exec 7<&-; echo $value; cat /data/a").await, "kept\none");
    let mended = owner.await_health("it is well again", |health| health.problem.is_empty()).await;
    assert_eq!((mended.state(), mended.hosts[0].restarts), (State::Ready, 1));

    owner.pause_sandbox("box").await.unwrap();
    assert_eq!(shell.ask("echo $value; cat /data/b").await, "kept\ntwo");
}

#[tokio::test]
async fn a_driver_that_dies_while_runsc_loads_memory_costs_no_process() {
    let pretender = Pretender::holding("restore");
    let mesh = Mesh::private(|dev| _ = dev.envs(SETTINGS).envs(pretender.variables.clone()));
    let store = Store::start();
    let owner = Owner::of(Tenant::on(&mesh).await.patient(), &store, false).await;
    owner.put("a", "one").await;
    owner.mounted(owner.live(MountDriver::S3fs)).await;
    let shell = Shell::start(&owner, "box", "value=kept; exec 7< /data/a").await;
    owner.pause_sandbox("box").await.unwrap();

    pretender.hold_next();
    let kill = async {
        pretender.await_held().await;
        owner.kill("s3fs");
        pretender.release();
    };
    tokio::join!(owner.resume_sandbox("box"), kill).0.unwrap();
    assert_eq!(shell.ask("echo $value; cat <&7").await, "kept\none");
}

#[tokio::test]
async fn a_restart_that_the_agents_death_cuts_off_is_done_again() {
    let store = Store::start();
    let owner = Owner::of(Tenant::on(&Mesh::with(&SETTINGS)).await.patient(), &store, false).await;
    owner.put("a", "one").await;
    owner.mounted(owner.live(MountDriver::S3fs)).await;
    let first = owner.servers();

    // The next helper then waits for the store, with nothing mounted yet.
    let minio = Pid::from_raw(store.minio.pid().cast_signed()).unwrap();
    kill_process(minio, Signal::STOP).unwrap();
    owner.kill("s3fs");
    let is_alone = async || matches!(&*owner.servers(), [helper] if !first.contains(helper));
    eventually("a new helper runs with no driver", is_alone).await;
    owner.mesh.crash("host-1").await;
    kill_process(minio, Signal::CONT).unwrap();
    owner.await_output("box", "cat /data/a", "one").await;
}

for_each_driver!(a_new_key_needs_no_remount:
    pin = Pin; slow rclone = Rclone, s3fs = S3fs);
async fn a_new_key_needs_no_remount(driver: MountDriver) {
    let mut store = Store::start();
    let owner = Owner::with_store(&store).await;
    // Too large to be read ahead, and with the check's sample before them.
    for name in ["a", "b", "c"] {
        owner.put(name, name.repeat(300_000)).await;
    }
    owner
        .mounted(if driver == MountDriver::Pin {
            owner.pinned(Pinning::Versions)
        } else {
            owner.live(driver)
        })
        .await;
    let servers = owner.servers();
    let fails = async |name| {
        owner
            .said("box", &format!("cat /data/{name} > /dev/null || echo failed"))
            .await
            .ends_with("failed")
    };

    store.minio.change_key().unwrap();
    assert!(fails("b").await);
    owner
        .await_health("its key is refused", |health| health.problem.contains("denied access"))
        .await;
    owner.set_key(&store.minio.credential()).await;
    owner.await_output("box", "head -c 2 /data/b", "bb").await;
    owner.await_health("it is well again", |health| health.problem.is_empty()).await;

    owner.delete_secret("key").await.unwrap();
    owner
        .await_health("its secret is gone", |health| health.problem.contains("secret \"key\""))
        .await;
    assert!(fails("c").await);
    refused(owner.attach("new", "data", "").await, Reason::BucketDenied, "secret \"key\"");
    assert_eq!(owner.servers(), servers);
}

#[tokio::test]
#[ignore = "slow"]
async fn mounts_outlast_restarts_of_the_agent_the_service_and_the_machine() {
    let store = Store::start();
    let mut owner =
        Owner::of(Tenant::on(&Mesh::with(&SETTINGS)).await.patient(), &store, false).await;
    for name in ["a", "b", "c"] {
        owner.put(name, name.repeat(300_000)).await;
    }
    owner.mounted(owner.live(MountDriver::Rclone)).await;
    owner.create_mount("copied", owner.pinned(Pinning::Copies)).await.unwrap();
    owner.attach("other", "copied", "").await.unwrap();
    let shell = Shell::start(&owner, "box", "exec 7< /data/b").await;
    let servers = owner.servers();

    for process in ["host-1", "data-mount"] {
        owner.mesh.crash(process).await;
    }
    assert_eq!(shell.ask("head -c 2 <&7").await, "bb");
    assert_eq!(owner.sh("other", "head -c 2 /data/c").await, "cc");
    assert_eq!(owner.servers(), servers);
    owner.kill("rclone");
    owner.await_health("it is restarted", |health| health.restarts == 1).await;
    owner.await_output("box", "head -c 2 /data/c", "cc").await;

    owner.tenant.restart_mesh_with(&SETTINGS);
    assert!(servers.iter().all(|(_, pid)| {
        std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty()
    }));
    for sandbox in ["box", "other"] {
        let reads = async || {
            owner.try_sh(sandbox, "head -c 2 /data/b").await.is_ok_and(|it| it.stdout == b"bb")
        };
        eventually("it starts again, with its mount", reads).await;
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn a_sandbox_that_waits_for_a_silent_store_can_be_deleted() {
    let store = Store::start();
    let owner = Owner::with_store(&store).await;
    owner.put("a", "one").await;
    owner.mounted(owner.live(MountDriver::S3fs)).await;
    owner.attach("other", "data", "").await.unwrap();
    let minio = Pid::from_raw(store.minio.pid().cast_signed()).unwrap();
    kill_process(minio, Signal::STOP).unwrap();
    let asked = owner.await_health("it reports", |_| true).await.hosts[0].requests;
    Shell::start(&owner, "box", "cat /data/b > /dev/null 2>&1 &").await;
    owner.await_health("the store has been asked", |health| health.requests > asked).await;

    owner.delete_sandbox("box", true).await.unwrap();
    kill_process(minio, Signal::CONT).unwrap();
    owner.await_output("other", "cat /data/a", "one").await;
}
