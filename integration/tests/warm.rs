//! Spares: instances that a host makes before anybody asks for one.

use std::{collections::BTreeSet, fs, time::Duration};

use berth_api::{limits::MIB, scheduler::v1::sandbox::State};
use berth_client::{Reason, Resources, Sandbox};

use crate::{
    harness::{
        Instance, Leaks, Mesh, Shell, Tenant, all, eventually, in_microvms, labels, refused,
        seconds,
    },
    memory::keep,
    quotas::{fill, fill_scratch},
};

const KINDS: [&str; 2] = ["booted", "created"];

/// Waits until the host has `bound` spares of each kind and makes no more. Returns them.
async fn refilled(mesh: &Mesh, bound: usize) -> [Vec<Instance>; 2] {
    let mut spares = [Vec::new(), Vec::new()];
    eventually("the spares are ready", async || {
        spares = KINDS.map(|kind| mesh.spares(kind));
        let at_rest = mesh.instances().iter().all(|instance| instance.serves().is_some());
        at_rest && spares.iter().all(|ready| ready.len() == bound)
    })
    .await;
    spares
}

/// Makes a sandbox that has taken a spare. Its host may first have to learn its limits.
async fn warm_sandbox(tenant: &Tenant, id: &str, settings: Sandbox) -> Instance {
    eventually("a start takes a spare", async || {
        tenant.try_sandbox(id, settings.clone()).await.unwrap();
        tenant.stop_sandbox(id).await.unwrap();
        let [booted, _] = refilled(&tenant.mesh, 1).await;
        tenant.start_sandbox(id).await.unwrap();
        let warm = booted.contains(&tenant.instance_of(id).await);
        if !warm {
            tenant.delete_sandbox(id, true).await.unwrap();
        }
        warm
    })
    .await;
    tenant.instance_of(id).await
}

#[tokio::test]
async fn starts_and_revivals_take_spares_and_the_host_refills_to_its_bound() {
    let tenant = Tenant::on(&Mesh::warm(2)).await;
    let mesh = &tenant.mesh;
    tenant.sandbox("first").await;
    tenant.fork_live("sandboxes/first", "second").await.unwrap();

    let [booted, _] = refilled(mesh, 2).await;
    tenant.sandbox("box").await;
    assert!(booted.contains(&tenant.instance_of("box").await));
    let shell = keep(&tenant).await;
    let [_, created] = refilled(mesh, 2).await;
    tenant.fork_live("sandboxes/box", "child").await.unwrap();
    assert!(created.contains(&tenant.instance_of("child").await));
    assert_eq!(shell.of("child").value().await, "kept");

    // More than there are spares.
    tenant.fork_sandbox("sandboxes/box", "burst", 3, <_>::default()).await.unwrap();
    refilled(mesh, 2).await;
    assert_eq!(Instance::all(&mesh.host_directory()).len(), 7 + 2 * 2);
}

#[tokio::test]
async fn no_instance_serves_twice_and_nothing_passes_from_one_tenant_to_the_next() {
    let mesh = Mesh::warm(1);
    let tenants = [Tenant::on(&mesh).await, Tenant::on(&mesh).await];
    let mut used = BTreeSet::new();
    let mut is_new = async |tenant: &Tenant| {
        let instance = tenant.instance_of("box").await;
        assert!(used.insert(instance.clone()), "{instance:?} served before");
        instance
    };
    for tenant in [&tenants[0], &tenants[1], &tenants[0]] {
        let env = labels(&[(&tenant.id.replace('-', "_"), "secret")]);
        tenant.try_sandbox("box", Sandbox { env, ..Default::default() }).await.unwrap();
        let first = is_new(tenant).await;
        assert_eq!(all(tenant.list_processes("box", <_>::default())).await, []);
        let traces = "find / -name mark -not -path '/proc/*'; pidof sleep; env | grep -c secret";
        assert_eq!(tenant.sh("box", traces).await, "1");
        let litter = "for at in /workspace /etc /scratch /tmp /dev/shm; do touch $at/mark; done; sleep 1000 &";
        Shell::start(tenant, "box", litter).await;

        refilled(&mesh, 1).await;
        tenant.pause_sandbox("box").await.unwrap();
        tenant.resume_sandbox("box").await.unwrap();
        let second = is_new(tenant).await;
        tenant.delete_sandbox("box", true).await.unwrap();
        eventually("both are destroyed", async || !first.exists() && !second.exists()).await;
        refilled(&mesh, 1).await;
    }
}

#[tokio::test]
async fn a_sandbox_has_its_own_limits_whichever_spares_there_are() {
    let tenant = Tenant::on(&Mesh::warm(1)).await;
    warm_sandbox(&tenant, "usual", Sandbox::default()).await;
    refilled(&tenant.mesh, 1).await;
    let resources = Resources {
        cpus: 0.5,
        memory_bytes: 200 * MIB,
        max_processes: 40,
        scratch_bytes: 8 * MIB,
        ..Default::default()
    };
    let small = Sandbox { resources: Some(resources), ..Default::default() };
    let has_its_limits = async |sandbox: &str| {
        let instance = tenant.instance_of(sandbox).await;
        assert_eq!(instance.cpu_quota(), 50_000, "{sandbox}");
        let on_host = if in_microvms() { 200 + 50 + 128 } else { 200 } * MIB;
        assert_eq!(instance.limit(["memory.max", "memory.limit_in_bytes"]), on_host, "{sandbox}");
        tenant.has_memory(sandbox, 200).await;
        assert_eq!(tenant.sh(sandbox, "ulimit -u").await, "40", "{sandbox}");
        assert!((4..=8).contains(&fill(&tenant, sandbox, "/scratch/big").await.0), "{sandbox}");
    };

    tenant.try_sandbox("unexpected", small.clone()).await.unwrap();
    has_its_limits("unexpected").await;
    warm_sandbox(&tenant, "expected", small).await;
    has_its_limits("expected").await;
    refilled(&tenant.mesh, 1).await;
    tenant.fork_live("sandboxes/expected", "child").await.unwrap();
    has_its_limits("child").await;

    refilled(&tenant.mesh, 1).await;
    tenant.fork_live("sandboxes/usual", "large").await.unwrap();
    assert_eq!(
        tenant.instance_of("large").await.cpu_quota(),
        tenant.instance_of("usual").await.cpu_quota()
    );
    tenant.sh("large", "dd if=/dev/zero of=/scratch/big bs=1M count=16").await;
}

#[tokio::test]
async fn a_warm_sandboxs_scratch_counts_against_its_own_tenant() {
    let mesh = Mesh::private(|dev| {
        _ = dev.env("BERTH_POOL_SIZE", "2GiB").env("BERTH_WARM_SANDBOXES", "1")
    });
    let (tenant, other) = (Tenant::on(&mesh).await, Tenant::on(&mesh).await);
    for (owner, id) in [(&tenant, "first"), (&tenant, "second"), (&other, "box")] {
        warm_sandbox(owner, id, Sandbox::default()).await;
    }
    assert!((300..=360).contains(&fill_scratch(&tenant, "first").await));
    assert!(fill_scratch(&tenant, "second").await < 32);
    other.sh("box", "dd if=/dev/zero of=/scratch/big bs=1M count=64").await;
}

#[tokio::test]
async fn spares_that_die_or_lose_their_host_agent_fail_no_start_and_leak_nothing() {
    let mesh = Mesh::warm(1);
    let (leaks, tenant) = (Leaks::watch(&mesh), Tenant::on(&mesh).await);
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    tenant.fork_live("sandboxes/box", "first").await.unwrap();

    refilled(&mesh, 1).await.iter().flatten().for_each(Instance::crash);
    tenant.sandbox("second").await;
    tenant.fork_live("sandboxes/box", "third").await.unwrap();
    assert_eq!(shell.of("third").value().await, "kept");

    refilled(&mesh, 1).await;
    mesh.crash("host-1").await;
    warm_sandbox(&tenant, "fourth", Sandbox::default()).await;
    for sandbox in ["box", "first", "second", "third", "fourth"] {
        tenant.delete_sandbox(sandbox, true).await.unwrap();
    }
    leaks.await_none(&tenant).await;
    refilled(&mesh, 1).await;
}

#[tokio::test]
async fn a_spare_that_was_taken_for_a_start_that_is_refused_is_replaced() {
    let tenant = Tenant::on(&Mesh::warm(1)).await.retrying_for(Duration::ZERO);
    warm_sandbox(&tenant, "box", Sandbox::default()).await;
    tenant.stop_sandbox("box").await.unwrap();
    let [before, _] = refilled(&tenant.mesh, 1).await;

    // The host looks for the volume only once it has taken a spare.
    let volume = tenant.pool().join("volumes").join(tenant.get_volume("box").await.unwrap().uid);
    fs::rename(&volume, volume.with_extension("hidden")).unwrap();
    refused(tenant.start_sandbox("box").await, Reason::FilesMissing, "box");
    let [after, _] = refilled(&tenant.mesh, 1).await;
    assert_ne!(after, before);
}

#[tokio::test]
async fn a_host_told_to_keep_no_spares_starts_and_revives_all_the_same() {
    let tenant = Tenant::on(&Mesh::warm(0)).await;
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    tenant.fork_live("sandboxes/box", "child").await.unwrap();
    assert_eq!(shell.of("child").value().await, "kept");
    // It takes longer to fall asleep than a refill does to begin.
    let clock = Sandbox { idle_timeout: seconds(1), ..Default::default() };
    let clock = tenant.try_sandbox("clock", clock).await.unwrap();
    tenant.poll_until(&clock.name, State::Paused).await;
    let count = || Instance::all(&tenant.mesh.host_directory()).len();
    eventually("there are only the two", async || count() == 2).await;
}
