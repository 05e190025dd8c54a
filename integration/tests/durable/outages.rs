//! A store that is down or hangs fails what needs it, harms nothing, and is used again afterwards.

use berth_api::{Reason, common::v1::durability::State, limits::MIB};
use rustix::process::{Pid, Signal, kill_process};

use super::OnMinio;
use crate::{
    harness::{Mesh, NO_TIMER, Tenant, all, eventually, noise, refused},
    memory::keep,
};

#[tokio::test]
async fn a_store_that_is_down_or_hangs_fails_clearly_and_a_drain_waits_for_every_upload() {
    let mut rig = OnMinio::start(&[NO_TIMER, ("BERTH_OBJECT_STORE_TIMEOUT", "3s")]);
    let (tenant, admin) = (Tenant::on_first_of(&rig.mesh).await, rig.mesh.admin());
    let upload = async |id| tenant.get_snapshot(id).await.unwrap().durability.unwrap();
    tenant.sandbox("box").await;
    let (shell, random) = (keep(&tenant).await, noise(1, MIB));
    tenant.await_image("busybox").await;
    tenant.store("box", "early").await;
    rig.mesh.uncordon("host-2").await;

    let server = Pid::from_raw(rig.minio.pid().cast_signed()).unwrap();
    kill_process(server, Signal::STOP).unwrap();
    tenant.put("box", "random", &random).await;
    tenant.create_snapshot("sandboxes/box", "slow", <_>::default()).await.unwrap();
    eventually("it is being uploaded", async || upload("slow").await.state() == State::Uploading)
        .await;
    eventually("it says why it is late", async || !upload("slow").await.error.is_empty()).await;
    assert_ne!(upload("slow").await.state(), State::Durable);
    assert_eq!(shell.value().await, "kept");
    kill_process(server, Signal::CONT).unwrap();
    let done = tenant.await_durable("slow").await.durability.unwrap();
    assert!(done.error.is_empty() && done.read_bytes >= MIB, "{done:?}");
    assert!(tenant.read_back("slow", "random").await.unwrap() == random);

    rig.minio.stop();
    let point = tenant.point_of("box").await;
    shell.ask("rm random; echo later > file").await;
    let (store, read, scrub) = tokio::join!(
        tenant.try_store("box", "down", false),
        tenant.read_back("early", "file"),
        rig.mesh.scrub(),
    );
    refused(store, Reason::StoreFailed, "object store");
    refused(read, Reason::StoreFailed, "object store");
    refused(scrub, Reason::StoreFailed, "object store");
    assert_eq!(tenant.exported("snapshots/down").await["file"], "later\n");
    assert_eq!(tenant.point_of("box").await, point);

    refused(admin.drain_host("host-1").await, Reason::StoreFailed, "object store");
    assert_eq!(shell.value().await, "kept");
    assert_eq!(tenant.host_of("box").await, "host-1");

    rig.minio.start_again().unwrap();
    admin.drain_host("host-1").await.unwrap();
    for snapshot in all(tenant.list_snapshots(<_>::default())).await {
        assert_eq!(snapshot.durability.unwrap().state(), State::Durable, "{}", snapshot.name);
    }
    rig.mesh.destroy("host-1");
    assert_eq!(shell.ask("echo $value $(cat file)").await, "kept later");
    assert_eq!(tenant.read_back("down", "file").await.unwrap(), b"later\n");
    rig.mesh.assert_undamaged().await;
}

#[tokio::test]
async fn a_mesh_with_no_store_works_and_never_claims_that_anything_is_durable() {
    let tenant = Tenant::on(&Mesh::with(&[("BERTH_OBJECT_STORE", "")])).await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo kept > file").await;
    let saved = tenant.create_snapshot("sandboxes/box", "saved", <_>::default()).await.unwrap();
    assert_eq!(saved.durability.unwrap_or_default().state(), State::Unspecified);
    refused(tenant.try_store("box", "other", false).await, Reason::NotDurable, "");
    refused(tenant.wait_snapshot_durable("saved").await, Reason::NotDurable, "");
    refused(tenant.read_back("saved", "file").await, Reason::NotDurable, "");
    refused(tenant.diff("saved", "box").await.map(drop), Reason::NotDurable, "");
    refused(tenant.lint("box").await.map(drop), Reason::NotDurable, "");
    refused(tenant.stop_sandbox_durably("box").await, Reason::NotDurable, "");
    assert_eq!(tenant.point_of("box").await, None);

    tenant.fork_sandbox("snapshots/saved", "child", 0, <_>::default()).await.unwrap();
    assert_eq!(tenant.sh("child", "cat file").await, "kept");
    tenant.mesh.admin().delete_tenant(&tenant.id, true).await.unwrap();
    eventually("its part of the pool is gone", async || !tenant.pool().exists()).await;
}
