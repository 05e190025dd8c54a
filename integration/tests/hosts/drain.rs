//! A drain moves everything, and loses nothing.

use std::cell::Cell;

use berth_api::{
    Reason, common::v1::durability, limits::MIB, scheduler::v1::sandbox::State, volume::v1::Volume,
};

use super::{CACHE, on_volume, pinned_to};
use crate::{
    harness::{Mesh, NO_TIMER, Shell, Tenant, all, other_host, refused},
    memory::keep,
    quotas::fill,
};

#[tokio::test]
async fn a_drain_moves_every_sandbox_and_volume_with_its_processes_and_unsynced_writes() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await;
    let (mesh, admin) = (&tenant.mesh, tenant.mesh.admin());
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    let pids = shell.ask("sleep 1000 & echo $$ $!").await;
    for child in ["paused", "stopped", "free"] {
        tenant.fork_live("sandboxes/box", child).await.unwrap();
        shell.of(child).ask(&format!("value={child}; echo {child} > file")).await;
    }
    tenant.pause_sandbox("paused").await.unwrap();
    tenant.stop_sandbox("stopped").await.unwrap();
    tenant.delete_sandbox("free", false).await.unwrap();
    tenant.try_sandbox("pinned", pinned_to("host-1")).await.unwrap();
    // Files that stay open, and that nothing syncs.
    shell
        .ask("exec 3> open 4> /etc/open 5> /scratch/open; for to in 3 4 5; do echo $to >&$to; done")
        .await;
    tenant.create_snapshot("sandboxes/box", "late", <_>::default()).await.unwrap();
    let generation = tenant.get_volume("box").await.unwrap().generation;
    mesh.uncordon("host-2").await;

    let (drained, runs) = (Cell::new(false), Cell::new(0));
    let drain = async {
        refused(admin.drain_host("host-1").await, Reason::NoCapacity, "pinned");
        drained.set(true);
    };
    let work = async {
        while !drained.get() {
            tenant.sh("box", "echo run >> runs").await;
            runs.set(runs.get() + 1);
        }
    };
    tokio::join!(drain, work);
    // The rest has moved all the same.
    for (id, state) in
        [("box", State::Running), ("paused", State::Paused), ("stopped", State::Stopped)]
    {
        let moved = tenant.get_sandbox(id).await.unwrap();
        assert_eq!((moved.state(), &*moved.host, moved.last_recovery), (state, "host-2", None));
    }
    assert_eq!(tenant.sh("pinned", "hostname").await, "pinned");
    assert_eq!(tenant.host_of("pinned").await, "host-1");
    assert!(admin.delete_host("host-1").await.is_err());

    tenant.delete_sandbox("pinned", true).await.unwrap();
    let host = admin.drain_host("host-1").await.unwrap();
    assert_eq!((host.cordoned, host.draining, host.sandboxes), (true, false, 0));
    let late = tenant.get_snapshot("late").await.unwrap().durability.unwrap();
    assert_eq!(late.state(), durability::State::Durable);
    for volume in all(tenant.list_volumes(<_>::default())).await {
        assert_eq!((&*volume.host, &volume.last_recovery), ("host-2", &None), "{}", volume.name);
    }
    assert!(tenant.get_volume("box").await.unwrap().generation > generation);
    tenant.await_vacated("host-1", &CACHE).await;

    mesh.destroy("host-1");
    admin.delete_host("host-1").await.unwrap();
    refused(admin.get_host("host-1").await, Reason::NotFound, "host-1");
    assert_eq!(shell.ask("kill -0 $! && echo $$ $!").await, pids);
    let found = shell.ask("echo more >&3; echo $value $(cat open /etc/open /scratch/open)").await;
    assert_eq!(found, "kept 3 more 4 5");
    assert_eq!(tenant.sh("box", "wc -l < runs").await, runs.get().to_string());
    assert_eq!(shell.of("paused").ask("echo $value $(cat file)").await, "paused paused");
    tenant.start_sandbox("stopped").await.unwrap();
    assert_eq!(tenant.sh("stopped", "cat file").await, "stopped");
    assert_eq!(tenant.exported("volumes/free").await["file"], "free\n");
    assert_eq!(tenant.exported("snapshots/late").await["open"], "3\n");
    tenant.sandbox("fresh").await;
}

#[tokio::test]
async fn twenty_rounds_of_edit_pause_and_resume_all_match_with_some_on_another_host() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await;
    let (mesh, mut host, mut expected) = (&tenant.mesh, "host-1", String::new());
    tenant.sandbox("box").await;
    let shell = Shell::start(&tenant, "box", "exec 3> log 4> /etc/log 5> /scratch/log").await;
    for round in 0..20 {
        expected += &format!("{round},");
        let edit =
            format!("value=${{value}}{round},; for to in 3 4 5; do printf {round}, >&$to; done");
        shell.ask(&format!("{edit}; rm -f only-*; touch only-{round}")).await;
        tenant.pause_sandbox("box").await.unwrap();
        if round % 5 == 2 {
            mesh.uncordon(other_host(host)).await;
            mesh.admin().drain_host(host).await.unwrap();
            host = other_host(host);
        }
        assert_eq!(tenant.resume_sandbox("box").await.unwrap().host, host);
        let found = shell.ask("echo $value $(cat log) $(cat /etc/log) $(cat /scratch/log)").await;
        assert_eq!(found, [&*expected; 4].join(" "));
        assert_eq!(shell.ask("echo *").await, format!("log only-{round}"));
    }
    assert_eq!(host, "host-1");
    tenant.await_trees(&[("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 1)]).await;
    tenant.await_vacated("host-2", &["images"]).await;
}

#[tokio::test]
async fn a_move_leaves_a_volume_as_much_room_as_it_had() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await;
    let small = Volume { size_bytes: 32 * MIB, ..Default::default() };
    tenant.create_volume("box", small).await.unwrap();
    tenant.try_sandbox("box", on_volume("box")).await.unwrap();
    tenant.sh("box", "dd if=/dev/urandom of=half bs=1M count=16 iflag=fullblock").await;
    // What a fork starts with does not count against its size, here or there.
    tenant.fork_sandbox("sandboxes/box", "child", 0, <_>::default()).await.unwrap();
    for sandbox in ["box", "child"] {
        tenant.stop_sandbox(sandbox).await.unwrap();
    }
    tenant.mesh.uncordon("host-2").await;
    tenant.mesh.admin().drain_host("host-1").await.unwrap();

    for (sandbox, room) in [("box", 8..=16), ("child", 24..=32)] {
        assert_eq!(tenant.start_sandbox(sandbox).await.unwrap().host, "host-2");
        assert_eq!(tenant.get_volume(sandbox).await.unwrap().size_bytes, 32 * MIB);
        let (fitted, said) = fill(&tenant, sandbox, "more").await;
        assert!(
            room.contains(&fitted) && said.contains("quota"),
            "{sandbox}: {fitted} MiB, {said}"
        );
    }
}
