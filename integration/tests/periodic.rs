//! Snapshots that a sandbox's schedule takes, and their retention.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use berth_api::{
    common::v1::SnapshotSchedule,
    limits::MIB,
    name::{check_id, id_of},
    scheduler::v1::{Sandbox, sandbox::State, sandbox_event::Kind},
    snapshot::v1::{Snapshot, snapshot},
    volume::v1::Volume,
};
use berth_client::Since;
use futures::TryStreamExt;

use crate::{
    events::{follow, history, replica, until},
    harness::{Mesh, Tenant, all, captured, eventually, seconds},
};

fn every_second() -> SnapshotSchedule {
    SnapshotSchedule { interval: seconds(1), ..Default::default() }
}

async fn scheduled(tenant: &Tenant, id: &str, schedule: SnapshotSchedule) -> Sandbox {
    let settings = Sandbox { snapshot_schedule: Some(schedule), ..Default::default() };
    tenant.try_sandbox(id, settings).await.unwrap()
}

async fn reschedule(tenant: &Tenant, id: &str, snapshot_schedule: Option<SnapshotSchedule>) {
    let changed = Sandbox { name: id.into(), snapshot_schedule, ..Default::default() };
    tenant.update_sandbox(changed, &["snapshot_schedule"]).await.unwrap();
}

/// The sandbox's periodic snapshots that are captured, oldest first.
async fn periodic(tenant: &Tenant, id: &str) -> Vec<Snapshot> {
    let mut snapshots = all(tenant.list_snapshots(<_>::default())).await;
    snapshots.retain(|snapshot| snapshot.periodic && id_of(&snapshot.sandbox) == id);
    snapshots.retain(|snapshot| snapshot.state() == snapshot::State::Captured);
    snapshots.into_iter().map(captured).collect()
}

/// Writes `text` to a file, and returns the first periodic snapshot that is seen to have it.
async fn saved(tenant: &Tenant, id: &str, text: &str) -> Snapshot {
    tenant.sh(id, &format!("printf {text} > file")).await;
    let mut newest = None;
    eventually(&format!("a snapshot has {text}"), async || {
        newest = periodic(tenant, id).await.pop();
        let Some(snapshot) = &newest else { return false };
        tenant.exported(&snapshot.name).await.get("file").is_some_and(|found| found == text)
    })
    .await;
    newest.unwrap()
}

/// Lets some periods pass, as another sandbox's schedule counts them.
async fn let_periods_pass(mesh: &Arc<Mesh>) {
    let clock = Tenant::on(mesh).await;
    scheduled(&clock, "clock", every_second()).await;
    for tick in ["1", "2", "3"] {
        saved(&clock, "clock", tick).await;
    }
    clock.delete_sandbox("clock", true).await.unwrap();
}

#[tokio::test]
async fn a_schedule_takes_ordinary_snapshots_and_none_of_an_unchanged_sandbox() {
    let (tenant, id) = (Tenant::new().await, "long-".repeat(12) + "est");
    let made = scheduled(&tenant, &id, every_second()).await;
    let first = saved(&tenant, &id, "one").await;
    check_id("snapshot", id_of(&first.name)).unwrap();
    assert!(id_of(&first.name).starts_with("long-long-") && first.memory.is_none(), "{first:?}");

    // A write that falls between a mark and its capture is in two snapshots.
    let_periods_pass(&tenant.mesh).await;
    let settled = periodic(&tenant, &id).await;
    assert_eq!(tenant.sh(&id, "cat file").await, "one");
    let_periods_pass(&tenant.mesh).await;
    assert_eq!(periodic(&tenant, &id).await, settled);
    assert_eq!(tenant.get_sandbox(&id).await.unwrap(), made);
    let events = history(&tenant, Since::Start).await.into_iter();
    let taken = events.filter(|event| event.kind() == Kind::SnapshotTaken);
    assert!(taken.map(|event| event.snapshot).eq(settled.iter().map(|s| s.name.clone())));

    // With the newest gone, nothing has the sandbox as it is.
    saved(&tenant, &id, "two").await;
    let (mut events, _) = follow(&tenant).await;
    let later = periodic(&tenant, &id).await.split_off(settled.len());
    for snapshot in &later {
        tenant.delete_snapshot(&snapshot.name).await.unwrap();
    }
    until(&mut events, |event| later.iter().all(|gone| gone.name != event.snapshot)).await;

    tenant.restore_sandbox(&id, &first.name).await.unwrap();
    tenant.fork_sandbox(&first.name, "child", 0, <_>::default()).await.unwrap();
    for sandbox in [&id, "child"] {
        assert_eq!(tenant.sh(sandbox, "cat file").await, "one");
    }
    saved(&tenant, "child", "inherited").await;

    reschedule(&tenant, "child", None).await;
    let_periods_pass(&tenant.mesh).await;
    let last = periodic(&tenant, "child").await;
    tenant.sh("child", "echo unsaved > file").await;
    let_periods_pass(&tenant.mesh).await;
    assert_eq!(periodic(&tenant, "child").await, last);
    tenant.delete_sandbox(&id, true).await.unwrap();
    assert_eq!(captured(tenant.get_snapshot(&first.name).await.unwrap()), first);
}

#[tokio::test]
async fn retention_by_count_deletes_only_the_oldest_periodic_snapshots() {
    let tenant = Tenant::new().await;
    let keeping = |keep_count| SnapshotSchedule { keep_count, ..every_second() };
    scheduled(&tenant, "box", keeping(3)).await;
    let own = tenant.create_snapshot("sandboxes/box", "own", <_>::default()).await.unwrap();
    assert!(!own.periodic);
    let oldest = saved(&tenant, "box", "1").await;
    for text in ["2", "3", "4"] {
        saved(&tenant, "box", text).await;
    }
    eventually("three are left", async || periodic(&tenant, "box").await.len() == 3).await;
    assert!(!periodic(&tenant, "box").await.contains(&oldest));

    // With no change, and so no new snapshot.
    reschedule(&tenant, "box", Some(keeping(1))).await;
    let trees = [("saved-roots", 2), ("saved-volumes", 2)];
    tenant
        .await_trees(&[
            ("images", 1),
            ("roots", 1),
            trees[0],
            trees[1],
            ("scratch", 1),
            ("volumes", 1),
        ])
        .await;
    assert_eq!(tenant.exported(&periodic(&tenant, "box").await[0].name).await["file"], "4");
    assert_eq!(captured(tenant.get_snapshot("own").await.unwrap()), captured(own));
    tenant.delete_sandbox("box", true).await.unwrap();
}

#[tokio::test]
async fn retention_by_age_outlives_the_sandbox_and_spares_the_newest() {
    let tenant = Tenant::new().await;
    scheduled(&tenant, "box", SnapshotSchedule { keep_age: seconds(10), ..every_second() }).await;
    saved(&tenant, "box", "old").await;
    saved(&tenant, "box", "new").await;
    tenant.delete_sandbox("box", true).await.unwrap();
    // Another sandbox of the same name has a retention of its own.
    scheduled(&tenant, "box", SnapshotSchedule { keep_age: seconds(10), ..every_second() }).await;
    let later = saved(&tenant, "box", "later").await;
    saved(&tenant, "box", "last").await;
    tenant.stop_sandbox("box").await.unwrap();

    // Once this has expired, the first sandbox's newest is past its age too.
    eventually("only the newest are left", async || {
        let left = periodic(&tenant, "box").await;
        left.len() == 2 && !left.contains(&later)
    })
    .await;
    for (snapshot, text) in periodic(&tenant, "box").await.iter().zip(["new", "last"]) {
        assert_eq!(tenant.exported(&snapshot.name).await["file"], text);
    }
}

#[tokio::test]
async fn a_schedule_saves_memory_and_neither_wakes_a_sandbox_nor_keeps_it_awake() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo kept > /tmp/note").await;
    let snapshot_schedule = Some(SnapshotSchedule { memory: true, ..every_second() });
    let (name, idle_timeout) = ("box".into(), seconds(3));
    let settings = Sandbox { name, snapshot_schedule, idle_timeout, ..Default::default() };
    tenant.update_sandbox(settings, &[]).await.unwrap();
    tenant.wait_sandbox("box", &[State::Paused], Some(Duration::from_secs(60))).await.unwrap();

    let (_, paused) = follow(&tenant).await;
    let_periods_pass(&tenant.mesh).await;
    let since = history(&tenant, Since::Cursor(paused)).await;
    assert!(since.len() <= 2, "{since:?}");
    assert!(since.iter().all(|event| event.kind() == Kind::SnapshotTaken), "{since:?}");

    let newest = periodic(&tenant, "box").await.pop().unwrap();
    assert!(newest.memory.is_some_and(|memory| memory.size_bytes > 0));
    tenant.fork_sandbox(&newest.name, "child", 0, <_>::default()).await.unwrap();
    assert_eq!(tenant.sh("child", "cat /tmp/note").await, "kept");
    for sandbox in ["box", "child"] {
        tenant.delete_sandbox(sandbox, true).await.unwrap();
    }
}

#[tokio::test]
async fn a_period_whose_memory_cannot_be_saved_says_why_and_saves_the_files() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let keep_open = "echo x > gone; exec 3< gone; rm gone; sleep 600 > /dev/null 2>&1 &";
    tenant.sh("box", keep_open).await;
    let (mut events, _) = follow(&tenant).await;
    reschedule(&tenant, "box", Some(SnapshotSchedule { memory: true, ..every_second() })).await;

    let seen = until(&mut events, |event| event.kind() == Kind::SnapshotTaken).await;
    assert_eq!((seen[0].kind(), seen[0].state()), (Kind::SaveFailed, State::Running));
    assert!(seen[0].message.contains("workspace/gone"), "{seen:?}");
    let snapshot = tenant.get_snapshot(&seen[1].snapshot).await.unwrap();
    assert!(snapshot.periodic && snapshot.memory.is_none());
    saved(&tenant, "box", "still").await;
    tenant.delete_sandbox("box", true).await.unwrap();
}

#[tokio::test]
async fn periodic_snapshots_never_keep_a_volume_full() {
    let tenant = Tenant::new().await;
    tenant
        .create_volume("box", Volume { size_bytes: 32 * MIB, ..Default::default() })
        .await
        .unwrap();
    let settings = Sandbox {
        volume: "box".into(),
        snapshot_schedule: Some(every_second()),
        ..Default::default()
    };
    tenant.try_sandbox("box", settings).await.unwrap();
    saved(&tenant, "box", "early").await;
    let write = async |name: &str, mebibytes: u32| {
        let script = format!("dd if=/dev/zero of={name} bs=1M count={mebibytes}");
        tenant.try_sh("box", &script).await.unwrap().exit.code == 0
    };
    assert!(!write("big", 64).await);
    let (_, full) = follow(&tenant).await;
    eventually("one snapshot is left, and holds the file", async || {
        let left = periodic(&tenant, "box").await;
        let [only] = left.as_slice() else { return false };
        // Another may take its place at any time.
        let Ok(tar) = tenant.export(&only.name).await else { return false };
        tar.try_collect().await.is_ok_and(|tar: Vec<_>| tar.concat().len() > 24 << 20)
    })
    .await;

    tenant.sh("box", "rm big").await;
    eventually("room again", async || {
        let fitted = write("again", 24).await;
        tenant.sh("box", "rm -f again").await;
        fitted
    })
    .await;
    let since = history(&tenant, Since::Cursor(full)).await;
    assert!(since.iter().all(|event| event.kind() == Kind::SnapshotTaken), "{since:?}");
    tenant.delete_sandbox("box", true).await.unwrap();
}

#[tokio::test]
async fn replicas_take_each_snapshot_once_and_a_schedule_survives_crashes() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await.patient();
    let _replica = replica(&tenant.mesh);
    scheduled(&tenant, "box", SnapshotSchedule { keep_count: 100, ..every_second() }).await;
    for text in ["1", "2", "3", "4"] {
        saved(&tenant, "box", text).await;
    }
    let times: Vec<_> = periodic(&tenant, "box").await.iter().map(|s| s.create_time).collect();
    for pair in times.windows(2) {
        let [earlier, later] =
            [pair[0], pair[1]].map(|time| SystemTime::try_from(time.unwrap()).unwrap());
        assert!(later >= earlier + Duration::from_secs(1), "{times:?}");
    }
    for process in ["scheduler", "snapshot", "host-1", "postgres"] {
        tenant.mesh.crash(process).await;
        saved(&tenant, "box", process).await;
    }
}
