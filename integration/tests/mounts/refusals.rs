//! Mounts that cannot be made, and who may have one.

use std::{io::ErrorKind, net::TcpListener};

use berth_api::{
    Reason,
    common::v1::Attachment,
    mesh::v1::{MountClaim, RenewMountRequest, mount_mesh_service_client::MountMeshServiceClient},
    mount::v1::{Source, mount::Pinning},
};
use berth_client::{Fault, Mount, MountDriver, Sandbox, SandboxMount};
use berth_dev::Member;

use super::{BLOCKED, Owner, Store};
use crate::harness::{Tenant, all, refused};

#[tokio::test]
async fn each_cause_has_its_own_error_and_leaves_nothing() {
    let mut store = Store::start();
    let owner = Owner::with_store(&store).await;
    owner.put("a", "one").await;
    let good = owner.live(MountDriver::Unspecified);
    let source = good.source.clone().unwrap();
    let at = |address: &str| Mount {
        source: Some(Source { address: address.into(), ..source.clone() }),
        ..good.clone()
    };
    let through = |endpoint: String| Mount {
        source: Some(Source { endpoint, ..source.clone() }),
        ..good.clone()
    };
    let opened_by = |secret: &str| Mount { secret: secret.into(), ..good.clone() };
    for (name, value) in [("wrong", "berth:wrong"), ("garbled", "no colon")] {
        owner.set_secret(name, value).await.unwrap();
    }
    let blocked = TcpListener::bind((BLOCKED, 0)).unwrap();
    for (settings, reason, cause) in [
        (at("bucket/prefix"), Reason::InvalidArgument, "address"),
        (at("s3://missing/prefix"), Reason::BucketNotFound, "missing"),
        (opened_by("wrong"), Reason::BucketDenied, "SignatureDoesNotMatch"),
        (opened_by(""), Reason::BucketDenied, "AccessDenied"),
        (opened_by("garbled"), Reason::InvalidArgument, "ACCESS_KEY:SECRET_KEY"),
        (opened_by("absent"), Reason::NotFound, "secret \"absent\""),
        (
            through(format!("http://{}", blocked.local_addr().unwrap())),
            Reason::EndpointRefused,
            "blocked",
        ),
        (through(owner.mesh.dev.manifest.url("policy")), Reason::EndpointRefused, "mesh's own"),
        (owner.live(MountDriver::Gcsfuse), Reason::InvalidArgument, "gcsfuse cannot show"),
        (
            Mount { writable: true, ..owner.pinned(Pinning::Versions) },
            Reason::InvalidArgument,
            "writable",
        ),
    ] {
        refused(owner.create_mount("data", settings).await, reason, cause);
    }
    blocked.set_nonblocking(true).unwrap();
    assert_eq!(blocked.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(all(owner.list_mounts(<_>::default())).await, []);

    owner.create_mount("data", good.clone()).await.unwrap();
    refused(owner.create_mount("data", good.clone()).await, Reason::AlreadyExists, "data");
    refused(owner.repin_mount("data").await, Reason::InvalidArgument, "is live");
    let mounts =
        vec![SandboxMount { mount: "data".into(), path: "/proc/x".into(), ..Default::default() }];
    refused(
        owner.try_sandbox("box", Sandbox { mounts, ..Default::default() }).await,
        Reason::InvalidArgument,
        "/proc",
    );
    owner.set_key("berth:wrong").await;
    refused(owner.attach("box", "data", "").await, Reason::BucketDenied, "mount \"data\"");
    store.minio.stop();
    refused(owner.create_mount("other", good).await, Reason::BucketUnavailable, "refused");
    refused(owner.attach("box", "data", "").await, Reason::BucketUnavailable, "mount \"data\"");
    assert_eq!(
        (all(owner.list_sandboxes(<_>::default())).await, owner.servers()),
        (vec![], vec![])
    );
}

#[tokio::test]
async fn only_its_tenant_has_a_mount_and_only_a_host_that_runs_it_gets_its_key() {
    let owner = Owner::new(false).await;
    let mount = owner.mounted(owner.live(MountDriver::S3fs)).await;
    let stranger = Tenant::on(&owner.mesh).await;
    refused(stranger.get_mount(&mount.name).await, Reason::NotFound, "data");
    let mounts = vec![SandboxMount {
        mount: mount.name.clone(),
        path: "/data".into(),
        ..Default::default()
    }];
    refused(
        stranger.try_sandbox("box", Sandbox { mounts, ..Default::default() }).await,
        Reason::NotFound,
        "data",
    );

    let (with, without) =
        (owner.get_sandbox("box").await.unwrap().uid, owner.sandbox("plain").await.uid);
    let renew = async |caller: &str, host: &str, sandbox: &str| {
        let port = owner.mesh.dev.dial("data-mount", &Member::Host(caller.into())).unwrap();
        let attachment = Attachment { mount_uid: mount.uid.clone(), ..Default::default() };
        let claim = MountClaim {
            host: host.into(),
            tenant_uid: owner.uid.clone(),
            sandbox_uid: sandbox.into(),
            mount: Some(attachment),
        };
        let request = RenewMountRequest {
            claim: Some(claim),
            drivers: vec![MountDriver::S3fs.into()],
            health: None,
        };
        let grant = MountMeshServiceClient::new(port).renew_mount(request).await;
        grant.map(|grant| grant.into_inner().credential).map_err(Fault::from)
    };
    assert_eq!(renew("host-1", "host-1", &with).await.unwrap(), owner.objects.secret);
    refused(renew("host-1", "host-1", &without).await, Reason::NotAllowed, "runs no sandbox");
    refused(renew("host-2", "host-2", &with).await, Reason::NotAllowed, "runs no sandbox");
    refused(renew("host-2", "host-1", &with).await, Reason::NotAllowed, "host");
}
