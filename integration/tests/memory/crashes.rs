//! Processes outlive the killing of any part of the mesh, whatever it was doing with them.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use berth_api::scheduler::v1::sandbox::State;
use berth_client::{Fault, Memory};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::keep;
use crate::harness::{Leaks, Mesh, Shell, Tenant, all, eventually, image_files, in_time, names};

const CALLS: [&str; 5] = ["snapshot", "pause", "resume", "fork", "restore"];

async fn call(tenant: &Tenant, which: &str) -> Result<(), Fault> {
    let client = tenant.with_retry_for(Duration::from_secs(60));
    let (source, labels) = ("sandboxes/box", <_>::default());
    match which {
        "snapshot" => client.create_memory_snapshot(source, "saved", labels).await.map(drop),
        "pause" => client.pause_sandbox("box").await.map(drop),
        "resume" => client.resume_sandbox("box").await.map(drop),
        "fork" => {
            client.fork_sandbox_with(source, "child", 0, labels, Memory::Required).await.map(drop)
        }
        _ => client.restore_sandbox("box", "saved").await.map(drop),
    }
}

/// Makes each call, with `disturb` running beside it. Returns how long each took.
async fn round(
    tenant: &Tenant,
    shell: &Shell,
    mut disturb: impl AsyncFnMut(usize),
) -> Vec<Duration> {
    let mut lengths = Vec::new();
    for (step, which) in CALLS.into_iter().enumerate() {
        let began = Instant::now();
        tokio::join!(call(tenant, which), disturb(step)).0.unwrap();
        lengths.push(began.elapsed());
        let expected = if which == "pause" { State::Paused } else { State::Running };
        assert_eq!(tenant.state_of("box").await, expected);
        if which == "snapshot" {
            assert_eq!(shell.ask("echo $value; value=later; echo later > file").await, "kept");
        }
    }
    let read = "echo $value $(cat file)";
    assert_eq!(shell.ask(read).await, "kept kept");
    assert_eq!(shell.of("child").ask(read).await, "later later");
    assert_eq!(all(tenant.list_snapshots(<_>::default())).await.len(), 1);
    tenant.delete_sandbox("child", true).await.unwrap();
    tenant.delete_snapshot("saved").await.unwrap();
    lengths
}

async fn survives_kills(seeds: Range<u64>, victims: &[&str]) {
    let mesh = Mesh::warm(1);
    let (leaks, tenant) = (Leaks::watch(&mesh), Tenant::on(&mesh).await);
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    let lengths = round(&tenant, &shell, async |_| {}).await;
    for seed in seeds {
        let mut random = StdRng::seed_from_u64(seed);
        for victim in victims {
            round(&tenant, &shell, async |step| {
                let delay = lengths[step].mul_f64(random.random_range(0.0..1.0));
                println!("{victim} is killed {delay:?} into a {}", CALLS[step]);
                tokio::time::sleep(delay).await;
                mesh.crash(victim).await;
                // Needs every victim, so that the next call does not begin by waiting for this one.
                tenant.create_snapshot("volumes/box", "probe", <_>::default()).await.unwrap();
                tenant.delete_snapshot("probe").await.unwrap();
            })
            .await;
        }
    }
    tenant.delete_sandbox("box", true).await.unwrap();
    leaks.await_none(&tenant).await;
}

#[tokio::test]
async fn killing_the_host_agent_or_the_scheduler_in_a_save_or_a_revival_loses_no_process() {
    survives_kills(0..1, &["host-1", "scheduler"]).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn killing_any_service_at_many_more_moments_loses_no_process() {
    survives_kills(1..5, &["host-1", "scheduler", "snapshot", "volume"]).await;
}

#[tokio::test]
async fn a_save_that_is_cut_off_and_never_retried_leaves_nothing_frozen() {
    let mesh = Mesh::private(|_| {});
    let (leaks, tenant) = (Leaks::watch(&mesh), Tenant::on(&mesh).await);
    tenant.sandbox("box").await;
    let (shell, once) = (keep(&tenant).await, tenant.with_retry_for(Duration::ZERO));
    // So that there is time to kill the agent while this is written.
    tenant.sh("box", "dd if=/dev/urandom of=/dev/shm/big iflag=fullblock bs=1M count=64").await;
    let staging = tenant.pool().join("staging");
    let is_saving =
        || names(&staging).iter().any(|uid| staging.join(uid).join(image_files()[1]).exists());

    for pause in [false, true] {
        eventually("the last save is over", async || !is_saving()).await;
        let save = async {
            match pause {
                true => drop(once.pause_sandbox("box").await),
                false => drop(
                    once.create_memory_snapshot("sandboxes/box", "saved", <_>::default()).await,
                ),
            }
        };
        let mut save = Box::pin(save);
        // A fast machine may be done before it is seen to begin.
        tokio::select! {
            () = &mut save => {}
            () = eventually("the save begins", async || is_saving()) => {}
        }
        mesh.crash("host-1").await;
        drop(save);
        in_time("it settles", tenant.wait_sandbox("box", &[], None)).await.unwrap();
        assert_eq!(shell.value().await, "kept");
    }
    tenant.delete_sandbox("box", true).await.unwrap();
    eventually("the snapshot is gone", async || {
        tenant.delete_snapshot("saved").await.ok();
        all(tenant.list_snapshots(<_>::default())).await.is_empty()
    })
    .await;
    leaks.await_none(&tenant).await;
}

#[tokio::test]
async fn a_paused_sandbox_and_a_memory_snapshot_outlive_every_restart() {
    let mut tenant = Tenant::on(&Mesh::private(|_| {})).await;
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    tenant.save_memory("box", "saved").await.unwrap();
    shell.ask("value=later").await;
    let paused = tenant.pause_sandbox("box").await.unwrap();
    for process in ["host-1", "scheduler"] {
        tenant.mesh.crash(process).await;
    }
    assert_eq!(shell.value().await, "later");
    assert_eq!(tenant.get_sandbox("box").await.unwrap().last_ending, paused.last_ending);

    let paused = tenant.pause_sandbox("box").await.unwrap();
    tenant.restart_mesh();
    let shell = shell.through(&tenant);
    assert_eq!(tenant.get_sandbox("box").await.unwrap(), paused);
    assert_eq!(shell.value().await, "later");
    tenant.restore_sandbox("box", "saved").await.unwrap();
    assert_eq!(shell.value().await, "kept");
}
