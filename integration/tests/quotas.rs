//! Sizes and quotas: a tenant who fills anything harms no other, and can always dig itself out.

use std::{fmt::Debug, os::unix::fs::MetadataExt, sync::Arc};

use berth_api::{
    Fault, Reason,
    common::v1::{Quota, Resources},
    limits::MIB,
    policy::v1 as policy,
    scheduler::v1::{
        CreateSandboxRequest, ForkSandboxRequest, Sandbox, StartSandboxRequest, sandbox::State,
        sandbox_service_client::SandboxServiceClient,
    },
    volume::v1::Volume,
};
use berth_client::Source;
use berth_service::{Caller, Member, uid::TenantUid};
use futures::future::join_all;

use crate::harness::{
    Mesh, NO_TIMER, Pretender, SHORT_LEASE, Tenant, all, busybox, eventually, in_microvms, refused,
    with_full_pool,
};

/// Writes to `path` until that fails. Returns the MiB that fitted, and the error.
pub async fn fill(tenant: &Tenant, sandbox: &str, path: &str) -> (u64, String) {
    let script = format!("dd if=/dev/zero of={path} bs=1M count=2000; stat -c %s {path} || echo 0");
    let outcome = tenant.try_sh(sandbox, &script).await.unwrap();
    let bytes: u64 = String::from_utf8(outcome.stdout).unwrap().trim().parse().unwrap();
    (bytes / MIB, String::from_utf8(outcome.stderr).unwrap())
}

/// The MiB that /scratch holds at its tenant's limit. A microVM learns of that only when it writes its
/// cache out, so there the size of the file tells nothing.
pub async fn fill_scratch(tenant: &Tenant, sandbox: &str) -> u64 {
    if !in_microvms() {
        return fill(tenant, sandbox, "/scratch/big").await.0;
    }
    let directory = tenant.instance_of(sandbox).await.directory;
    let script = "! dd if=/dev/zero of=/scratch/big bs=1M count=400 conv=fsync 2>&1";
    assert!(tenant.sh(sandbox, script).await.contains("Input/output error"));
    directory.join("work/scratch.ext4").metadata().unwrap().blocks() * 512 / MIB
}

async fn small_sandbox(tenant: &Tenant, size_bytes: u64) {
    tenant.create_volume("box", Volume { size_bytes, ..Default::default() }).await.unwrap();
    let resources =
        Some(Resources { disk_bytes: size_bytes, scratch_bytes: size_bytes, ..Default::default() });
    tenant
        .try_sandbox("box", Sandbox { volume: "box".into(), resources, ..Default::default() })
        .await
        .unwrap();
}

#[tokio::test]
async fn root_volume_and_scratch_each_end_at_their_size() {
    let (tenant, other) = (Tenant::new().await, Tenant::new().await);
    small_sandbox(&tenant, 32 * MIB).await;
    for (path, error) in [
        ("/workspace/big", "quota"),
        ("/big", if in_microvms() { "No space" } else { "quota" }),
        ("/scratch/big", "No space"),
        ("/tmp/big", "No space"),
    ] {
        let (written, said) = fill(&tenant, "box", path).await;
        assert!(
            (24..=32).contains(&written) && said.contains(error),
            "{path}: {written} MiB, {said}"
        );
    }
    let upload = tenant.files("box").write("more", Source::bytes(vec![1; 8 << 20]), None).await;
    refused(upload, Reason::NoSpace, "more");
    other.sandbox("box").await;
    other.sh("box", "dd if=/dev/zero of=big bs=1M count=64").await;

    tenant.create_snapshot("sandboxes/box", "full", <_>::default()).await.unwrap();
    tenant.stop_sandbox("box").await.unwrap();
    tenant.start_sandbox("box").await.unwrap();
    tenant.sh("box", "rm big /big").await;
    tenant.delete_snapshot("full").await.unwrap();
    eventually("room again", async || fill(&tenant, "box", "again").await.0 >= 24).await;
}

#[tokio::test]
async fn a_size_can_be_raised_in_use_and_holds_after_a_restore() {
    let tenant = Tenant::new().await;
    small_sandbox(&tenant, 16 * MIB).await;
    tenant.create_snapshot("volumes/box", "empty", <_>::default()).await.unwrap();
    assert!(fill(&tenant, "box", "big").await.0 <= 16);
    tenant.resize_volume("box", 64 * MIB).await.unwrap();
    assert!((40..=56).contains(&fill(&tenant, "box", "more").await.0));
    eventually("the use shows", async || {
        tenant.get_volume("box").await.unwrap().used_bytes() > 50 * MIB
    })
    .await;

    tenant.restore_sandbox("box", "empty").await.unwrap();
    assert!((56..=64).contains(&fill(&tenant, "box", "big").await.0));
}

#[tokio::test]
async fn a_fork_gets_its_own_size_and_keeps_no_snapshot_that_fills_its_parent() {
    let tenant = Tenant::new().await;
    small_sandbox(&tenant, 32 * MIB).await;
    fill(&tenant, "box", "big").await;
    tenant.fork_sandbox("sandboxes/box", "child", 0, <_>::default()).await.unwrap();
    assert!((24..=32).contains(&fill(&tenant, "child", "own").await.0));
    assert!((24..=32).contains(&fill(&tenant, "child", "/own").await.0));

    tenant.sh("child", "rm big").await;
    tenant.sh("box", "rm big").await;
    eventually("room again", async || fill(&tenant, "box", "again").await.0 >= 24).await;
}

#[tokio::test]
async fn filling_and_forking_in_a_loop_ends_at_the_tenants_limit() {
    let limited = policy::Tenant { storage_limit_bytes: 128 * MIB, ..Default::default() };
    let (tenant, other) = (Tenant::with(&Mesh::shared(), limited).await, Tenant::new().await);
    small_sandbox(&tenant, 48 * MIB).await;
    let (mut current, mut total) = ("box".to_owned(), 0);
    for round in 0..6 {
        total += fill(&tenant, &current, &format!("big-{round}")).await.0;
        let child = format!("child-{round}");
        match tenant.fork_sandbox(&format!("sandboxes/{current}"), &child, 0, <_>::default()).await
        {
            Ok(_) => current = child,
            full => drop(refused(full, Reason::NoSpace, "storage is full")),
        }
    }
    assert!((96..=128).contains(&total), "{total} MiB were written");
    refused(tenant.import("more", busybox()).await, Reason::NoSpace, "full");
    other.sandbox("box").await;
    other.sh("box", "dd if=/dev/zero of=big bs=1M count=64").await;

    tenant.stop_sandbox(&current).await.unwrap();
    tenant.start_sandbox(&current).await.unwrap();
    let raised = policy::Tenant {
        name: tenant.id.clone(),
        storage_limit_bytes: 256 * MIB,
        ..Default::default()
    };
    tenant.mesh.admin().update_tenant(raised, &[]).await.unwrap();
    tenant.fork_sandbox(&format!("sandboxes/{current}"), "last", 0, <_>::default()).await.unwrap();
    assert!(fill(&tenant, "last", "more").await.0 >= 40);
}

#[tokio::test]
async fn deleting_gives_a_tenant_its_room_back() {
    let limited = policy::Tenant { storage_limit_bytes: 64 * MIB, ..Default::default() };
    let tenant = Tenant::with(&Mesh::shared(), limited).await;
    tenant.sandbox("first").await;
    tenant.sandbox("second").await;
    assert!((48..=64).contains(&fill(&tenant, "first", "big").await.0));
    assert!(fill(&tenant, "second", "big").await.0 < 8);
    tenant.delete_sandbox("first", true).await.unwrap();
    eventually("room again", async || fill(&tenant, "second", "big").await.0 >= 48).await;
}

#[tokio::test]
async fn writers_that_race_share_one_storage_limit() {
    let limited = policy::Tenant { storage_limit_bytes: 64 * MIB, ..Default::default() };
    let (tenant, ids) = (Tenant::with(&Mesh::shared(), limited).await, ["one", "two", "three"]);
    join_all(ids.map(|id| tenant.sandbox(id))).await;
    let filled = join_all(ids.map(|id| fill(&tenant, id, "big"))).await;
    let total: u64 = filled.iter().map(|(mib, _)| mib).sum();
    assert!((32..=64).contains(&total), "{filled:?}");
    assert!(filled.iter().all(|(_, said)| said.contains("quota")), "{filled:?}");
}

#[tokio::test]
async fn no_limit_lets_one_tenant_fill_the_pool() {
    let mesh = Mesh::private(|dev| _ = dev.env("BERTH_POOL_SIZE", "2GiB"));
    let (tenant, other) = (Tenant::on(&mesh).await, Tenant::on(&mesh).await);
    tenant.sandbox("box").await;
    assert!((600..=720).contains(&fill(&tenant, "box", "big").await.0));
    assert!((300..=360).contains(&fill_scratch(&tenant, "box").await));
    other.sandbox("box").await;
    other.sh("box", "dd if=/dev/zero of=big bs=1M count=32 && sync").await;
}

#[tokio::test]
async fn a_pool_that_fills_while_runsc_starts_a_sandbox_costs_it_no_resolver() {
    // A host that is known to be full is given no sandbox.
    let pretender = Pretender::holding("run");
    let mesh = Mesh::private(|dev| {
        dev.env("BERTH_POOL_SIZE", "2GiB").envs([NO_TIMER]).envs(pretender.variables.clone());
    });
    let (tenant, host) = (Tenant::on(&mesh).await, mesh.host_directory());
    let script = "cat /etc/resolv.conf /etc/hosts /etc/hostname";
    tenant.sandbox("box").await;
    let before = tenant.sh("box", script).await;
    assert!(before.starts_with("nameserver "), "{before}");
    tenant.stop_sandbox("box").await.unwrap();

    pretender.hold_next();
    let begun = async {
        pretender.await_held().await;
        with_full_pool(&host, async {
            pretender.release();
            let runs = async || tenant.get_sandbox("box").await.unwrap().state() == State::Running;
            eventually("it runs", runs).await;
        })
        .await;
    };
    tokio::join!(async { tenant.start_sandbox("box").await.unwrap() }, begun);
    assert_eq!(tenant.sh("box", script).await, before);
}

async fn with_quota(mesh: &Arc<Mesh>, quota: Quota) -> Tenant {
    Tenant::with(mesh, policy::Tenant { quota: Some(quota), ..Default::default() }).await
}

async fn set_quota(tenant: &Tenant, quota: Quota) {
    let new = policy::Tenant { name: tenant.id.clone(), quota: Some(quota), ..Default::default() };
    tenant.mesh.admin().update_tenant(new, &["quota"]).await.unwrap();
}

fn sized(cpus: f64, mib: u64) -> Sandbox {
    let resources = Some(Resources { cpus, memory_bytes: mib * MIB, ..Default::default() });
    Sandbox { image: "busybox".into(), resources, ..Default::default() }
}

#[track_caller]
fn short_of<T: Debug>(quota: &str, result: Result<T, Fault>) -> Fault {
    let fault = refused(result, Reason::QuotaExceeded, quota);
    assert_eq!(fault.metadata["quota"], quota);
    fault
}

#[tokio::test]
async fn every_way_to_run_counts_against_the_quota_and_every_way_to_rest_gives_it_back() {
    let quota = Quota { sandboxes: 3, cpus: 2.0, memory_bytes: 768 * MIB, ..Default::default() };
    let tenant = with_quota(&Mesh::shared(), quota).await;
    tenant.create_sandbox("big", sized(1.0, 512)).await.unwrap();
    tenant.save_memory("big", "saved").await.unwrap();
    short_of("memory_bytes", tenant.create_sandbox("small", sized(1.0, 512)).await);
    set_quota(&tenant, Quota { cpus: 1.5, ..quota }).await;
    let fault = short_of("cpus", tenant.create_sandbox("small", sized(0.75, 256)).await);
    assert_eq!(["limit", "used", "needed"].map(|key| &*fault.metadata[key]), ["1.5", "1", "0.75"]);
    set_quota(&tenant, quota).await;
    tenant.pause_sandbox("big").await.unwrap();
    tenant.create_sandbox("small", sized(1.0, 256)).await.unwrap();
    tenant.fork_sandbox("sandboxes/big", "child", 0, <_>::default()).await.unwrap();

    short_of("cpus", tenant.resume_sandbox("big").await);
    short_of("cpus", tenant.start_sandbox("big").await);
    short_of("cpus", tenant.try_sh("big", "true").await);
    short_of("cpus", tenant.restore_sandbox("big", "saved").await);
    short_of("cpus", tenant.restore_sandbox_files_only("big", "saved").await);
    assert_eq!(tenant.state_of("big").await, State::Paused);
    // The snapshot's memory brings its own, larger, limits.
    short_of("memory_bytes", tenant.restore_sandbox("small", "saved").await);
    tenant.restore_sandbox("child", "saved").await.unwrap();

    tenant.stop_sandbox("child").await.unwrap();
    tenant.sh("big", "true").await;
    short_of("cpus", tenant.start_sandbox("child").await);
    tenant.restore_sandbox_files_only("child", "saved").await.unwrap();
    tenant.stop_sandbox("big").await.unwrap();
    short_of("sandboxes", tenant.create_sandbox("fourth", sized(0.5, 256)).await);
    tenant.delete_sandbox("child", true).await.unwrap();
    short_of("sandboxes", tenant.fork_sandbox("sandboxes/small", "two", 2, <_>::default()).await);
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await.len(), 2);
    assert_eq!(all(tenant.list_volumes(<_>::default())).await.len(), 2);

    // Lowering it ends nothing, and refuses only what takes more.
    set_quota(&tenant, Quota { sandboxes: 1, cpus: 0.5, ..Default::default() }).await;
    tenant.start_sandbox("small").await.unwrap();
    tenant.restore_sandbox_files_only("small", "saved").await.unwrap();
    short_of("cpus", tenant.start_sandbox("big").await);
    set_quota(&tenant, Quota::default()).await;
    tenant.start_sandbox("big").await.unwrap();
}

#[tokio::test]
async fn a_quota_holds_when_calls_race_on_two_replicas_and_holds_up_no_move() {
    let mesh =
        Mesh::private(|dev| _ = dev.args(["--hosts", "2", "--replicas", "2"]).envs([NO_TIMER]));
    let tenant = Tenant::on_first_of(&mesh).await;
    // It has a sandbox from before it had a quota.
    tenant.create_sandbox("box", sized(1.0, 256)).await.unwrap();
    set_quota(&tenant, Quota { sandboxes: 4, ..Default::default() }).await;
    let caller =
        berth_service::Tenant::new(TenantUid::parse(&tenant.uid).unwrap(), tenant.id.clone());
    let caller = Caller::Tenant(caller);
    let replicas = ["scheduler", "scheduler-2"].map(|name| {
        SandboxServiceClient::new(
            mesh.dev.dial(name, &Member::Gateway).unwrap().acting_for(&caller),
        )
    });
    let winners = |quota, outcomes: Vec<Result<(), tonic::Status>>| {
        let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
        lost.into_iter().for_each(|lost| drop(short_of(quota, lost.map_err(Fault::from))));
        won.len()
    };

    let make = async |number: usize| {
        let (mut replica, sandbox_id) = (replicas[number % 2].clone(), format!("new-{number}"));
        if number < 8 {
            let sandbox = Some(sized(1.0, 256));
            let create = CreateSandboxRequest { sandbox_id, sandbox, ..Default::default() };
            return replica.create_sandbox(create).await.map(drop);
        }
        let source = "sandboxes/box".into();
        let fork = ForkSandboxRequest { source, sandbox_id, ..Default::default() };
        replica.fork_sandbox(fork).await.map(drop)
    };
    assert_eq!(winners("sandboxes", join_all((0..12).map(make)).await), 3);

    let made = all(tenant.list_sandboxes(<_>::default())).await;
    tenant.stop_sandbox(&made[1].name).await.unwrap();
    tenant.pause_sandbox(&made[2].name).await.unwrap();
    tenant.pause_sandbox(&made[3].name).await.unwrap();
    set_quota(&tenant, Quota { cpus: 2.0, ..Default::default() }).await;
    let rouse = async |number: usize| {
        let name = made[number].name.clone();
        if number == 3 {
            return Ok(tenant.try_sh(&name, "true").await.map(drop)?);
        }
        let start = StartSandboxRequest { name, ..Default::default() };
        replicas[number % 2].clone().start_sandbox(start).await.map(drop)
    };
    assert_eq!(winners("cpus", join_all((1..4).map(rouse)).await), 1);

    let states = async || {
        let listed = all(tenant.list_sandboxes(<_>::default())).await;
        Vec::from_iter(listed.iter().map(Sandbox::state))
    };
    let before = states().await;
    set_quota(&tenant, Quota { sandboxes: 1, cpus: 0.1, ..Default::default() }).await;
    mesh.uncordon("host-2").await;
    mesh.admin().drain_host("host-1").await.unwrap();
    assert_eq!((states().await, &*tenant.host_of("box").await), (before, "host-2"));
}

#[tokio::test]
#[ignore = "slow"]
async fn a_tenant_over_its_quota_gets_back_what_ran_on_a_lost_host_and_no_more() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER, SHORT_LEASE])).await;
    tenant.await_image("busybox").await;
    tenant.sandbox("paused").await;
    tenant.pause_sandbox_durably("paused").await.unwrap();
    tenant.sandbox("box").await;
    tenant.store("box", "saved").await;
    set_quota(&tenant, Quota { cpus: 0.1, ..Default::default() }).await;

    tenant.mesh.uncordon("host-2").await;
    tenant.mesh.destroy("host-1");
    tenant.await_running_on("box", "host-2").await;
    short_of("cpus", tenant.try_sh("paused", "true").await);
    short_of("cpus", tenant.resume_sandbox("paused").await);
    assert_eq!(tenant.state_of("paused").await, State::Paused);

    // A delete gives its place back without waiting for the host.
    set_quota(&tenant, Quota { sandboxes: 2, ..Default::default() }).await;
    short_of("sandboxes", tenant.try_sandbox("new", <_>::default()).await);
    tenant.delete_sandbox("paused", true).await.unwrap();
    tenant.sandbox("new").await;
}
