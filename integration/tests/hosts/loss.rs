//! What a lost host had comes back from its last durable point, and says so.

use std::time::Duration;

use berth_api::{
    Reason,
    scheduler::v1::{Sandbox, ending::Cause, host, sandbox::State},
};

use super::{on_volume, pinned_to};
use crate::{
    harness::{
        Mesh, NO_TIMER, SHORT_LEASE, Tenant, all, eventually, eventually_empty, refused, went_back,
    },
    memory::keep,
};

#[tokio::test]
async fn all_that_a_lost_host_had_comes_back_at_the_point_that_it_names_or_says_why_not() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER, SHORT_LEASE])).await;
    let (mesh, admin) = (&tenant.mesh, tenant.mesh.admin());
    tenant.await_image("busybox").await;
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    for child in ["paused", "stopped", "free", "exported"] {
        tenant.fork_live("sandboxes/box", child).await.unwrap();
        tenant.sh(child, "hostname | tee file > /etc/file").await;
        match child {
            "paused" => tenant.pause_sandbox_durably(child).await.unwrap(),
            _ => tenant.stop_sandbox_durably(child).await.unwrap(),
        };
    }
    for child in ["free", "exported"] {
        tenant.delete_sandbox(child, false).await.unwrap();
    }
    tenant.sh("box", "echo kept > /etc/file").await;
    tenant.store("box", "saved").await;
    tenant.sh("box", "echo lost | tee file > /etc/file").await;
    tenant.sandbox("unsaved").await;
    tenant.create_volume("blank", <_>::default()).await.unwrap();
    tenant.try_sandbox("pinned", pinned_to("host-1")).await.unwrap();
    tenant.store("pinned", "pinned").await;
    let point = async |volume| tenant.point_of(volume).await.unwrap();
    let points =
        [point("box").await, point("paused").await, point("stopped").await, point("free").await];

    mesh.uncordon("host-2").await;
    mesh.destroy("host-1");
    mesh.await_host("host-1", host::State::Lost).await;

    // A running sandbox comes back unasked. Root and volume are of one instant, with no memory.
    let back = tenant.await_running_on("box", "host-2").await;
    went_back(back.last_recovery, "host-1", &points[0]);
    assert_eq!(back.last_ending.unwrap().cause(), Cause::HostLost);
    assert_eq!(all(tenant.list_processes("box", <_>::default())).await, []);
    assert_eq!(tenant.sh("box", "cat file /etc/file").await, "kept\nkept");
    let volume = tenant.get_volume("box").await.unwrap();
    assert!(volume.generation > points[0].generation);
    went_back(volume.last_recovery, "host-1", &points[0]);

    // The others wait until they are needed, since their host might yet return with newer files.
    for (sandbox, state) in [("paused", State::Paused), ("stopped", State::Stopped)] {
        let waiting = tenant.get_sandbox(sandbox).await.unwrap();
        assert_eq!((waiting.state(), &*waiting.host), (state, "host-1"));
    }
    let found = shell.of("paused").ask("echo $value $(cat file /etc/file)").await;
    assert_eq!(found, "kept paused paused");
    went_back(tenant.get_sandbox("paused").await.unwrap().last_recovery, "host-1", &points[1]);
    went_back(tenant.start_sandbox("stopped").await.unwrap().last_recovery, "host-1", &points[2]);
    assert_eq!(tenant.sh("stopped", "cat file /etc/file").await, "stopped\nstopped");
    tenant.try_sandbox("heir", on_volume("free")).await.unwrap();
    assert_eq!(tenant.sh("heir", "cat file; test ! -e /etc/file").await, "free");
    went_back(tenant.get_volume("free").await.unwrap().last_recovery, "host-1", &points[3]);
    assert_eq!(tenant.exported("volumes/exported").await["file"], "exported\n");
    assert_eq!(tenant.exported("snapshots/saved").await["file"], "kept\n");

    // With no point, or no host that fits, there is an error and never an empty directory.
    for sandbox in ["unsaved", "pinned"] {
        refused(tenant.try_sh(sandbox, "true").await, Reason::HostLost, "host-1");
        refused(tenant.start_sandbox(sandbox).await, Reason::HostLost, "host-1");
    }
    refused(tenant.export("volumes/blank").await.map(drop), Reason::HostLost, "host-1");
    refused(tenant.try_sandbox("new", on_volume("blank")).await, Reason::HostLost, "host-1");

    assert!(admin.delete_host("host-1").await.is_err());
    for sandbox in ["unsaved", "pinned"] {
        tenant.delete_sandbox(sandbox, true).await.unwrap();
        assert_eq!(tenant.sandbox(sandbox).await.host, "host-2");
    }
    tenant.delete_volume("blank").await.unwrap();
    tenant.delete_snapshot("pinned").await.unwrap();
    tenant.delete_image("busybox").await.unwrap();
    eventually("the host can be deleted", async || admin.delete_host("host-1").await.is_ok()).await;
    assert_eq!(all(admin.list_hosts(<_>::default())).await.len(), 1);
    mesh.assert_undamaged().await;
}

#[tokio::test]
async fn what_is_stuck_on_a_lost_host_is_deleted_and_its_room_comes_back() {
    const STUCK: [&str; 4] = ["stopping", "pausing", "restoring", "creating"];
    let mesh = Mesh::with(&[NO_TIMER, SHORT_LEASE, ("BERTH_MAX_SANDBOXES", "4")]);
    let tenant = Tenant::on(&mesh).await.patient();
    for id in &STUCK[..3] {
        tenant.sandbox(id).await;
    }
    tenant.store("restoring", "saved").await;
    tenant.await_image("busybox").await;

    mesh.take_down("host-1");
    let once = tenant.with_retry_for(Duration::ZERO);
    let busybox = Sandbox { image: "busybox".into(), ..Default::default() };
    let _ = tokio::join!(
        once.stop_sandbox("stopping"),
        once.pause_sandbox("pausing"),
        once.restore_sandbox("restoring", "saved"),
        once.create_sandbox("creating", busybox),
    );
    mesh.await_host("host-1", host::State::Lost).await;
    for id in STUCK {
        match tenant.delete_sandbox(id, true).await {
            // A creation that cannot be finished may have been undone already.
            Err(fault) if (id, fault.reason) == ("creating", Reason::NotFound) => {}
            deleted => deleted.unwrap(),
        }
    }
    tenant.delete_snapshot("saved").await.unwrap();
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await, []);
    eventually_empty("volumes", async || all(tenant.list_volumes(<_>::default())).await).await;

    mesh.bring_up("host-1");
    mesh.await_host("host-1", host::State::Ready).await;
    tenant.await_vacated("host-1", &["images"]).await;
    for id in STUCK {
        tenant.sandbox(id).await;
    }
}
