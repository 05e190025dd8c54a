//! Sizes: a tenant who fills anything harms no other, and can always dig itself out.

use berth_api::{
    Reason, common::v1::Resources, limits::MIB, policy::v1 as policy, scheduler::v1::Sandbox,
    volume::v1::Volume,
};
use berth_client::Source;

use crate::harness::{Mesh, Tenant, busybox, eventually, refused};

/// Writes to `path` until that fails. Returns the MiB that fitted, and the error.
async fn fill(tenant: &Tenant, sandbox: &str, path: &str) -> (u64, String) {
    let script = format!("dd if=/dev/zero of={path} bs=1M count=2000; stat -c %s {path} || echo 0");
    let outcome = tenant.try_sh(sandbox, &script).await.unwrap();
    let bytes: u64 = String::from_utf8(outcome.stdout).unwrap().trim().parse().unwrap();
    (bytes / MIB, String::from_utf8(outcome.stderr).unwrap())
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
        ("/big", "quota"),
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
    refused(
        tenant.import_image("more", Source::bytes(busybox()), <_>::default()).await,
        Reason::NoSpace,
        "full",
    );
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
async fn no_limit_lets_one_tenant_fill_the_pool() {
    let mesh = Mesh::private(|dev| _ = dev.env("BERTH_POOL_SIZE", "2GiB"));
    let (tenant, other) = (Tenant::on(&mesh).await, Tenant::on(&mesh).await);
    tenant.sandbox("box").await;
    assert!((600..=720).contains(&fill(&tenant, "box", "big").await.0));
    assert!((300..=360).contains(&fill(&tenant, "box", "/scratch/big").await.0));
    other.sandbox("box").await;
    other.sh("box", "dd if=/dev/zero of=big bs=1M count=32 && sync").await;
}
