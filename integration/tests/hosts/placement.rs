use berth_api::{Reason, common::v1::Resources, limits::GIB, scheduler::v1::Sandbox};
use berth_client::Memory;

use super::{on_volume, pinned_to};
use crate::{
    harness::{HOSTS, Mesh, NO_TIMER, Pretender, RUNTIME, Tenant, all, labels, refused},
    memory::keep,
};

#[tokio::test]
async fn placement_follows_labels_then_data_then_room_and_a_refusal_says_what_was_short() {
    let tenant = Tenant::on(&Mesh::pair(&[NO_TIMER, ("BERTH_MAX_SANDBOXES", "2")])).await;
    let (mesh, admin) = (&tenant.mesh, tenant.mesh.admin());
    let fork = async |source: &str, id| {
        let forked = tenant.fork_sandbox(source, id, 0, <_>::default()).await;
        forked.map(|mut forked| forked.sandboxes.remove(0))
    };
    for host in HOSTS {
        let labelled = all(admin.list_hosts(labels(&[("name", host)]))).await;
        assert_eq!(Vec::from_iter(labelled.iter().map(|it| &it.name)), [&format!("hosts/{host}")]);
        assert_eq!(tenant.try_sandbox("pinned", pinned_to(host)).await.unwrap().host, host);
        tenant.sh("pinned", "echo work > file").await;
        let child = fork("sandboxes/pinned", "child").await.unwrap();
        assert_eq!((&*child.host, child.host_labels), (host, pinned_to(host).host_labels));
        assert_eq!(admin.get_host(host).await.unwrap().sandboxes, 2);
        // The other host has room, but not the label.
        refused(fork("sandboxes/pinned", "third").await, Reason::NoCapacity, "try later");
        tenant.delete_sandbox("child", true).await.unwrap();
        tenant.delete_sandbox("pinned", false).await.unwrap();

        assert_eq!(tenant.try_sandbox("free", on_volume("pinned")).await.unwrap().host, host);
        assert_eq!(fork("sandboxes/free", "near").await.unwrap().host, host);
        assert_ne!(fork("sandboxes/free", "far").await.unwrap().host, host);
        assert_eq!(tenant.sh("far", "cat file").await, "work");
        for sandbox in ["free", "near", "far"] {
            tenant.delete_sandbox(sandbox, true).await.unwrap();
        }
    }

    let with = |resources| Sandbox { resources: Some(resources), ..Default::default() };
    for (settings, short) in [
        (pinned_to("nowhere"), "labels"),
        (with(Resources { cpus: 1000.0, ..Default::default() }), "cores"),
        (with(Resources { memory_bytes: 16_000 * GIB, ..Default::default() }), "memory"),
    ] {
        refused(tenant.try_sandbox("box", settings).await, Reason::NoCapacity, short);
    }

    // A cordoned host keeps what it has, and that may start again.
    tenant.try_sandbox("old", pinned_to("host-1")).await.unwrap();
    mesh.cordon("host-1").await;
    tenant.stop_sandbox("old").await.unwrap();
    assert_eq!(tenant.start_sandbox("old").await.unwrap().host, "host-1");
    assert_eq!(tenant.sandbox("new").await.host, "host-2");
    refused(tenant.try_sandbox("box", pinned_to("host-1")).await, Reason::NoCapacity, "cordoned");
    mesh.uncordon("host-1").await;
    tenant.try_sandbox("box", pinned_to("host-1")).await.unwrap();
    refused(admin.cordon_host("host-9").await, Reason::NotFound, "host-9");
}

#[tokio::test]
async fn memory_is_placed_only_where_it_loads_and_its_files_anywhere() {
    let pretender = Pretender::when("grep -qa hosts/host-2 /proc/$PPID/cmdline");
    let mesh = Mesh::private(|dev| {
        _ = dev.args(["--hosts", "3"]).envs(pretender.variables.clone()).envs([NO_TIMER])
    });
    let odd = mesh.admin().get_host("host-2").await.unwrap().engines.remove(0).version;
    assert!(odd.contains(Pretender::VERSION), "{odd}");
    mesh.cordon("host-3").await;
    let tenant = Tenant::on_first_of(&mesh).await;
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    tenant.try_store("box", "saved", true).await.unwrap();

    mesh.favour("host-2").await;
    let fork = async |id, memory| {
        tenant.fork_sandbox_with("snapshots/saved", id, 0, <_>::default(), memory).await
    };
    refused(
        fork("live", Memory::IfSaved).await,
        Reason::NoCapacity,
        &format!("another {}", RUNTIME.program()),
    );
    fork("bare", Memory::LeftOut).await.unwrap();
    assert_eq!(tenant.host_of("bare").await, "host-2");
    assert_eq!(tenant.sh("bare", "cat file").await, "kept");

    // The second host has the data now, and the third has nothing but the right version.
    mesh.uncordon("host-3").await;
    fork("live", Memory::IfSaved).await.unwrap();
    assert_eq!(tenant.host_of("live").await, "host-3");
    assert_eq!(shell.of("live").value().await, "kept");
}
