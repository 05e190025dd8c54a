//! Tenants, their keys, and the wall between them.

use berth_api::{
    Fault, Reason, policy::v1 as policy, scheduler::v1::Sandbox, volume::v1::ListVolumesRequest,
};
use berth_client::{Client, Source};
use berth_dev::Manifest;
use futures::TryStreamExt;
use rustix::process::Signal;

use crate::harness::{Mesh, Tenant, all, eventually, labels, refused};

/// The answer to every kind of call about the things that `prefix` + `theirs` would name.
async fn answers(client: &Tenant, prefix: &str) -> Vec<Fault> {
    let name = |collection: &str| format!("{prefix}{collection}/theirs");
    let (sandbox, volume, snapshot, image) =
        (name("sandboxes"), name("volumes"), name("snapshots"), name("images"));
    let on_volume = Sandbox { volume: volume.clone(), ..Default::default() };
    [
        client.get_sandbox(&sandbox).await.map(drop),
        client.stop_sandbox(&sandbox).await.map(drop),
        client.start_sandbox(&sandbox).await.map(drop),
        client.pause_sandbox(&sandbox).await.map(drop),
        client.resume_sandbox(&sandbox).await.map(drop),
        client.wait_sandbox(&sandbox, &[], None).await.map(drop),
        client.create_memory_snapshot(&sandbox, "x", <_>::default()).await.map(drop),
        client.fork_live(&sandbox, "x").await.map(drop),
        client.wait_volume(&volume, None).await.map(drop),
        client.wait_snapshot(&snapshot, None).await.map(drop),
        client.delete_sandbox(&sandbox, true).await,
        client.fork_sandbox(&sandbox, "x", 0, <_>::default()).await.map(drop),
        client.try_sh(&sandbox, "true").await.map(drop),
        client.files(&sandbox).read_to_vec("secret").await.map(drop),
        client.files(&sandbox).write("secret", Source::bytes("x"), None).await.map(drop),
        client.create_snapshot(&sandbox, "x", <_>::default()).await.map(drop),
        client.get_volume(&volume).await.map(drop),
        client.resize_volume(&volume, 1 << 40).await.map(drop),
        client.export(&volume).await.map(drop),
        client.fork_volume(&volume, "x", <_>::default()).await.map(drop),
        client.try_sandbox("x", on_volume).await.map(drop),
        client.delete_volume(&volume).await,
        client.get_snapshot(&snapshot).await.map(drop),
        client.export(&snapshot).await.map(drop),
        client.wait_snapshot_durable(&snapshot).await.map(drop),
        client.read_back(&snapshot, "secret").await.map(drop),
        client.list_snapshot_directory(&snapshot, "/workspace").try_next().await.map(drop),
        client.stop_sandbox_durably(&sandbox).await.map(drop),
        client.pause_sandbox_durably(&sandbox).await.map(drop),
        client.wait_image(&image).await.map(drop),
        client.fork_volume(&snapshot, "x", <_>::default()).await.map(drop),
        client.fork_sandbox(&snapshot, "x", 0, <_>::default()).await.map(drop),
        client.restore_sandbox("mine", &snapshot).await.map(drop),
        client.delete_snapshot(&snapshot).await,
        client.get_image(&image).await.map(drop),
        client
            .create_sandbox("x", Sandbox { image: image.clone(), ..Default::default() })
            .await
            .map(drop),
        client.delete_image(&image).await,
        client.get_key(&name("keys")).await.map(drop),
        client.delete_key(&name("keys")).await,
    ]
    .map(Result::unwrap_err)
    .into()
}

#[tokio::test]
async fn another_tenants_resource_answers_exactly_as_a_missing_one() {
    let (owner, other) = (Tenant::new().await, Tenant::new().await);
    other.sandbox("mine").await;
    let missing = answers(&other, "").await;
    assert!(missing.iter().all(|fault| fault.reason == Reason::NotFound), "{missing:?}");

    owner.sandbox("theirs").await;
    owner.sh("theirs", "echo private > secret").await;
    owner.store("theirs", "theirs").await;
    owner
        .import_image("theirs", Source::bytes(crate::harness::busybox()), <_>::default())
        .await
        .unwrap();
    owner.create_key("", "theirs", <_>::default()).await.unwrap();
    for prefix in ["", &format!("tenants/{}/", owner.id), "tenants/nobody/"] {
        assert_eq!(answers(&other, prefix).await, missing, "{prefix}");
    }

    let list = ListVolumesRequest { parent: format!("tenants/{}", owner.id), ..Default::default() };
    let listed = other.raw().volumes().list_volumes(list).await.map_err(Fault::from);
    refused(listed, Reason::NotFound, "does not exist");
    refused(other.get_tenant(&owner.id).await, Reason::NotFound, "does not exist");
    assert_eq!(all(other.list_sandboxes(<_>::default())).await.len(), 1);
    assert_eq!(all(other.list_lineage()).await, []);
    assert_eq!(owner.sh("theirs", "cat secret").await, "private");
}

#[tokio::test]
async fn two_tenants_may_use_one_name_and_one_request_id() {
    let tenants = [Tenant::new().await, Tenant::new().await];
    for tenant in &tenants {
        let settings = Sandbox { image: "busybox".into(), ..Default::default() };
        tenant.with_request_id("same").create_sandbox("box", settings).await.unwrap();
        tenant.sh("box", &format!("echo {} > who", tenant.id)).await;
    }
    for tenant in &tenants {
        assert_eq!(tenant.sh("box", "cat who").await, tenant.id);
    }
}

async fn is_revoked(client: &Client) -> bool {
    client.get_tenant("").await.is_err_and(|fault| fault.reason == Reason::BadToken)
}

#[tokio::test]
async fn keys_are_listed_and_revoked() {
    let tenant = Tenant::new().await;
    let make = tenant.with_request_id("once");
    let first = make.create_key("", "ci", labels(&[("team", "a")])).await.unwrap();
    let again = make.create_key("", "ci", labels(&[("team", "a")])).await.unwrap();
    assert_eq!(again.key, first.key);
    refused(tenant.create_key("", "ci", <_>::default()).await, Reason::AlreadyExists, "ci");
    assert_eq!(all(tenant.list_keys("", labels(&[("team", "a")]))).await, [first.key.unwrap()]);
    assert_eq!(all(tenant.mesh.admin().list_keys(&tenant.id, <_>::default())).await.len(), 2);

    let clients = [first.token, again.token].map(|token| tenant.with_token(token).unwrap());
    for client in &clients {
        assert_eq!(client.get_tenant("").await.unwrap().uid, tenant.uid);
    }
    tenant.delete_key("ci").await.unwrap();
    for client in &clients {
        eventually("the key is refused", async || is_revoked(client).await).await;
    }
    assert!(!is_revoked(&tenant).await);
}

#[tokio::test]
async fn losing_redis_loses_nothing_and_keys_are_still_revoked() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await;
    tenant.sandbox("box").await;
    let client = tenant
        .with_token(tenant.create_key("", "ci", <_>::default()).await.unwrap().token)
        .unwrap();
    assert!(!is_revoked(&client).await);

    tenant.mesh.signal("redis", Signal::STOP);
    tenant.delete_key("ci").await.unwrap();
    eventually("the key is refused", async || is_revoked(&client).await).await;
    Tenant::on(&tenant.mesh).await.sandbox("placed").await;
    tenant.mesh.crash("redis").await;
    assert_eq!(tenant.sh("box", "echo alive").await, "alive");
    let (admin, ready) = (tenant.mesh.admin(), berth_api::scheduler::v1::host::State::Ready);
    eventually("the host is ready", async || {
        admin.get_host("host-1").await.unwrap().state() == ready
    })
    .await;
}

#[tokio::test]
async fn no_token_is_stored_or_logged() {
    let tenant = Tenant::new().await;
    let dev = &tenant.mesh.dev;
    let dump = tokio::process::Command::new("pg_dump")
        .arg(dev.manifest.database_url())
        .output()
        .await
        .unwrap();
    let mut texts = vec![String::from_utf8(dump.stdout).unwrap()];
    assert!(texts[0].contains(&tenant.uid), "{}", String::from_utf8_lossy(&dump.stderr));
    for name in dev.manifest.processes.keys() {
        texts
            .push(std::fs::read_to_string(dev.directory.join(format!("logs/{name}.log"))).unwrap());
        let pid = dev.pid(name).unwrap().as_raw_nonzero();
        texts.push(std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap());
    }
    let Manifest { admin_token, mesh_token, password, master_key, .. } = &dev.manifest;
    for secret in [&tenant.token, admin_token, mesh_token, password, master_key] {
        let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
        assert!(!texts.iter().any(|text| text.contains(secret) || text.contains(&hex)));
    }
}

#[tokio::test]
async fn a_tenant_that_owns_anything_is_deleted_only_by_force() {
    let tenant = Tenant::new().await;
    let admin = tenant.mesh.admin();
    tenant.sandbox("box").await;
    tenant.create_snapshot("sandboxes/box", "saved", <_>::default()).await.unwrap();
    refused(admin.delete_tenant(&tenant.id, false).await, Reason::TenantNotEmpty, "sandboxes");

    admin.delete_tenant(&tenant.id, true).await.unwrap();
    eventually("its token is refused", async || is_revoked(&tenant).await).await;
    let heir = admin.create_tenant(&tenant.id, policy::Tenant::default()).await.unwrap();
    assert_eq!(all(admin.with_token(heir.token).unwrap().list_volumes(<_>::default())).await, []);
    eventually("its part of the pool is gone", async || !tenant.pool().exists()).await;
}
