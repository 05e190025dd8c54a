//! Any one process may be killed at any time.

use std::{path::Path, sync::Arc, time::Duration};

use berth_api::{
    Fault, Reason,
    mesh::v1::{
        AttachVolumeRequest, NewVolume, TakeHoldRequest,
        snapshot_mesh_service_client::SnapshotMeshServiceClient,
        volume_mesh_service_client::VolumeMeshServiceClient,
    },
    scheduler::v1::{Sandbox, ending::Cause, sandbox::State},
    volume::v1::Volume,
};
use berth_client::{Source, command};
use berth_dev::Member;
use futures::future::try_join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use crate::harness::{Mesh, Tenant, all, busybox, eventually, refused, sql};

const PROCESSES: [&str; 8] =
    ["gateway", "policy", "scheduler", "volume", "snapshot", "host-1", "redis", "postgres"];

/// Kills one process a little way into each call. The client retries with the call's request id.
struct Saboteur {
    mesh: Arc<Mesh>,
    victim: &'static str,
    random: StdRng,
}

impl Saboteur {
    async fn during<T>(&mut self, call: impl Future<Output = Result<T, Fault>>) -> T {
        // Spread from under a millisecond to a fifth of a second, as the calls' lengths are.
        let delay = Duration::from_secs_f64(0.2 / 2f64.powf(self.random.random_range(0.0..8.0)));
        let kill = async {
            tokio::time::sleep(delay).await;
            self.mesh.crash(self.victim).await;
        };
        let (result, ()) = tokio::join!(call, kill);
        result.unwrap_or_else(|fault| panic!("{} killed after {delay:?}: {fault:?}", self.victim))
    }
}

async fn survives_kills(seeds: std::ops::Range<u64>) {
    let mesh = Mesh::warm(1);
    for (seed, victim) in seeds.flat_map(|seed| PROCESSES.map(|victim| (seed, victim))) {
        let tenant = Tenant::on(&mesh).await.patient();
        let client = (*tenant).clone();
        let random = StdRng::seed_from_u64(seed * 100 + victim.len() as u64);
        let mut kills = Saboteur { mesh: mesh.clone(), victim, random };

        kills.during(client.import_image("own", Source::bytes(busybox()), <_>::default())).await;
        kills
            .during(
                client.create_sandbox("box", Sandbox { image: "own".into(), ..Default::default() }),
            )
            .await;
        kills.during(client.run("box", command(["sh", "-c", "echo once >> log"]))).await;
        kills.during(client.create_snapshot("sandboxes/box", "saved", <_>::default())).await;
        kills.during(client.files("box").write("late", Source::bytes("late\n"), None)).await;
        kills.during(client.fork_sandbox("sandboxes/box", "child", 2, <_>::default())).await;
        kills.during(client.fork_volume("volumes/box", "copy", Volume::default())).await;
        kills.during(client.restore_sandbox("child-1", "saved")).await;
        kills.during(client.stop_sandbox("child-2")).await;
        kills.during(client.delete_sandbox("box", true)).await;

        assert_eq!(tenant.sh("child-1", "cat *").await, "once", "{victim}");
        for volume in ["volumes/child-2", "volumes/copy"] {
            assert_eq!(
                Vec::from_iter(tenant.exported(volume).await.into_values()),
                ["late\n", "once\n"],
                "{victim}"
            );
        }
        let states: Vec<_> =
            all(client.list_sandboxes(<_>::default())).await.iter().map(Sandbox::state).collect();
        assert_eq!(states, [State::Running, State::Stopped], "{victim}");
        let trees = [
            ("images", 2),
            ("roots", 2),
            ("saved-roots", 1),
            ("saved-volumes", 1),
            ("scratch", 1),
            ("volumes", 3),
        ];
        tenant.await_trees(&trees).await;
        tenant.delete_sandbox("child-1", true).await.unwrap();
        eventually("no instance is left", async || mesh.instances().is_empty()).await;
    }
}

#[tokio::test]
async fn killing_any_process_in_a_call_loses_nothing_and_doubles_nothing() {
    survives_kills(0..1).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn killing_any_process_at_many_more_moments() {
    survives_kills(1..4).await;
}

#[tokio::test]
async fn postgres_starts_again_though_a_child_of_the_dead_one_is_stuck() {
    let mesh = Mesh::private(|_| {});
    let tenant = Tenant::on(&mesh).await.patient();
    let child =
        sql(&mesh, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'").await;

    kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), Signal::STOP).unwrap();
    mesh.crash("postgres").await;
    let cwd = Path::new("/proc").join(&child).join("cwd");
    eventually("the child has ended", async || !cwd.exists()).await;
    tenant.get_image("busybox").await.unwrap();
}

#[tokio::test]
async fn once_postgres_is_back_only_one_call_meets_a_connection_to_the_dead_one() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await;
    let once = tenant.mesh.admin().with_retry_for(Duration::ZERO);
    let burst = async || try_join_all((0..64).map(|_| once.get_tenant(&tenant.id))).await;
    burst().await.unwrap();
    tenant.mesh.crash("postgres").await;
    let url = tenant.mesh.dev.manifest.database_url();
    let ask = || Command::new("psql").args([url.as_str(), "-XAtqc", "SELECT 1"]).output();
    eventually("Postgres is back", async || ask().await.unwrap().status.success()).await;
    // This one may be the first to find out.
    once.get_tenant(&tenant.id).await.ok();
    burst().await.unwrap();
}

#[tokio::test]
async fn a_hold_that_lands_after_its_holder_is_gone_is_dropped() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await;
    let mesh = &tenant.mesh;
    let none_is_held = async || sql(mesh, "SELECT 1 FROM snapshot.holds").await.is_empty();
    let volume = tenant.sandbox("box").await.volume_uid;
    let operation = sql(mesh, "SELECT creation FROM scheduler.sandboxes").await;
    eventually("the create's hold is released", none_is_held).await;
    tenant.delete_sandbox("box", true).await.unwrap();

    // The last calls of replicas that were overtaken, and then died.
    let image = tenant.get_image("busybox").await.unwrap().uid;
    for (caller, holder_uid) in [(Member::Scheduler, operation), (Member::Volume, volume)] {
        let late = TakeHoldRequest {
            tenant_uid: tenant.uid.clone(),
            holder_uid,
            target_uid: image.clone(),
            ..Default::default()
        };
        let peer = mesh.dev.dial("snapshot", &caller).unwrap();
        SnapshotMeshServiceClient::new(peer).take_hold(late).await.unwrap();
    }
    eventually("the late holds are dropped", none_is_held).await;
}

#[tokio::test]
async fn an_attach_that_lands_after_its_sandbox_is_gone_is_refused() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await;
    for (id, with_volume) in [("kept", false), ("gone", true)] {
        let sandbox = tenant.sandbox(id).await;
        tenant.delete_sandbox(id, with_volume).await.unwrap();

        // The last call of a replica that was overtaken.
        let late = AttachVolumeRequest {
            tenant_uid: tenant.uid.clone(),
            volume_uid: sandbox.volume_uid,
            volume_id: id.into(),
            sandbox_uid: sandbox.uid,
            sandbox_id: id.into(),
            create: Some(NewVolume { host: "host-1".into(), ..Default::default() }),
        };
        let peer = tenant.mesh.dev.dial("volume", &Member::Scheduler).unwrap();
        let attached = VolumeMeshServiceClient::new(peer).attach_volume(late).await;
        refused(attached.map_err(Fault::from), Reason::Unavailable, "has been deleted");
    }
    refused(tenant.get_volume("gone").await, Reason::NotFound, "gone");

    // The volume is free, even for a new sandbox of the same name.
    let again = Sandbox { volume: "kept".into(), ..Default::default() };
    tenant.try_sandbox("kept", again).await.unwrap();
}

#[tokio::test]
async fn work_that_was_cut_off_is_finished_with_no_retry() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await;
    let (mesh, once) = (&tenant.mesh, tenant.with_retry_for(Duration::ZERO));
    let state = async || tenant.get_sandbox("box").await.map(|sandbox| sandbox.state());
    mesh.signal("host-1", Signal::STOP);
    let cut_off = async {
        eventually("the intent is committed", async || state().await == Ok(State::Creating)).await;
        mesh.crash("scheduler").await;
    };
    let create =
        once.create_sandbox("box", Sandbox { image: "busybox".into(), ..Default::default() });
    assert_eq!(tokio::join!(create, cut_off).0.unwrap_err().reason, Reason::Unavailable);
    mesh.signal("host-1", Signal::CONT);
    eventually("the reconciler has made it", async || state().await == Ok(State::Running)).await;
    tenant.await_trees(&[("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 1)]).await;
}

#[tokio::test]
async fn sandboxes_run_on_through_every_restart_and_say_why_they_end() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await.patient();
    let (mesh, before) = (&tenant.mesh, tenant.sandbox("box").await);
    let mut cat = command(["cat"]);
    cat.stdin = true;
    let execution = tenant.exec("box", cat).await.unwrap();
    let mut input = execution.input();
    for process in PROCESSES {
        mesh.crash(process).await;
        input.write(format!("{process} ")).await.unwrap();
    }
    input.close().await.unwrap();
    assert_eq!(
        execution.outcome().await.unwrap().stdout,
        format!("{} ", PROCESSES.join(" ")).as_bytes()
    );
    assert_eq!(tenant.get_sandbox("box").await.unwrap(), before);

    tenant.instance_of("box").await.crash();
    let ending =
        async || tenant.get_sandbox("box").await.unwrap().last_ending.map(|ending| ending.cause());
    eventually("the crash is recorded", async || ending().await == Some(Cause::Crashed)).await;
    tenant.start_sandbox("box").await.unwrap();
    assert_eq!(tenant.sh("box", "echo back").await, "back");
}

#[tokio::test]
async fn a_name_whose_deletion_was_cut_off_is_waited_for_and_not_called_taken() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await.patient();
    let once = tenant.with_retry_for(Duration::ZERO);
    let busybox = Sandbox { image: "busybox".into(), ..Default::default() };
    tenant.sandbox("box").await;
    tenant.create_volume("spare", Volume::default()).await.unwrap();

    tenant.mesh.take_down("snapshot");
    refused(once.delete_volume("spare").await, Reason::Unavailable, "");
    refused(once.create_volume("spare", Volume::default()).await, Reason::Unavailable, "deleted");
    tenant.mesh.bring_up("snapshot");
    tenant.create_volume("spare", Volume::default()).await.unwrap();

    tenant.mesh.take_down("volume");
    refused(once.delete_sandbox("box", true).await, Reason::Unavailable, "");
    refused(once.create_sandbox("box", busybox).await, Reason::Unavailable, "deleted");
    tenant.mesh.bring_up("volume");
    tenant.sandbox("box").await;
}

#[tokio::test]
async fn deleting_a_volume_waits_for_its_stale_run_and_does_not_call_it_in_use() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await;
    let once = tenant.with_retry_for(Duration::ZERO);
    tenant.sandbox("box").await;
    // As if the mesh had deleted the sandbox while its host was cut off.
    sql(&tenant.mesh, "UPDATE volume.volumes SET writer_uid = NULL, writer_id = NULL").await;
    refused(once.delete_volume("box").await, Reason::Unavailable, "still runs");

    tenant.delete_sandbox("box", false).await.unwrap();
    let is_gone =
        async || tenant.get_volume("box").await.is_err_and(|it| it.reason == Reason::NotFound);
    eventually("the volume is gone", is_gone).await;
    tenant.await_trees(&[("images", 1)]).await;
}

/// Undoes a capture while its host hangs, as another replica may once Postgres has lost the lock.
async fn undo_capture(mesh: &Mesh) {
    let undo = "WITH undone AS (
                    UPDATE snapshot.snapshots SET state = 'collecting' WHERE state = 'making' RETURNING uid),
                forgotten AS (DELETE FROM snapshot.requests WHERE target IN (SELECT uid FROM undone))
                SELECT uid FROM undone";
    eventually("a capture is undone", async || !sql(mesh, undo).await.is_empty()).await;
    mesh.signal("host-1", Signal::CONT);
}

#[tokio::test]
async fn a_snapshot_or_fork_whose_capture_another_undoes_starts_afresh() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await.patient();
    let mesh = &tenant.mesh;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo kept > file").await;

    mesh.signal("host-1", Signal::STOP);
    let save = tenant.create_snapshot("volumes/box", "saved", <_>::default());
    tokio::join!(save, undo_capture(mesh)).0.unwrap();
    mesh.signal("host-1", Signal::STOP);
    let fork = tenant.fork_volume("volumes/box", "copy", Volume::default());
    tokio::join!(fork, undo_capture(mesh)).0.unwrap();
    mesh.signal("host-1", Signal::STOP);
    let fork = tenant.fork_sandbox("sandboxes/box", "child", 2, <_>::default());
    tokio::join!(fork, undo_capture(mesh)).0.unwrap();

    for source in ["snapshots/saved", "volumes/copy", "volumes/child-2"] {
        assert_eq!(Vec::from_iter(tenant.exported(source).await.into_values()), ["kept\n"]);
    }
}
