//! How much slow work runs at once. Each test makes that work hang, and counts what has begun.

use std::{cell::Cell, fs, future::pending, ops::Range, sync::Arc, time::Duration};

use berth_api::{
    common::v1::SnapshotSchedule,
    mesh::v1::{
        Files, SendPackRequest, StoreAccess, UploadFilesRequest, files::Owner,
        host_mesh_service_client::HostMeshServiceClient,
        replica_peer_service_client::ReplicaPeerServiceClient,
    },
};
use berth_client::{Sandbox, SnapshotOptions, Volume};
use berth_dev::Member;
use berth_service::Caller;
use futures::{
    StreamExt,
    future::select_all,
    stream::{self, FuturesUnordered},
};
use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::{
    sync::RwLock,
    time::{sleep, timeout},
};
use uuid::Uuid;

use super::{
    Capped,
    store::{PATIENT, begin_upload, import, with_silent_store},
};
use crate::{
    harness::{
        FAST_TIMER, Mesh, NO_TIMER, Pretender, Tenant, eventually, eventually_empty, in_time,
        names, seconds, sql,
    },
    pause::let_idle,
};

/// Work that ought to wait has this long to show that it does not.
pub const QUIET: Duration = Duration::from_secs(3);

/// Asserts that `count` gets to `most`, and no further.
pub async fn stops_at(most: usize, what: &str, count: impl AsyncFn() -> usize) {
    let too_few = async || Vec::from_iter(Some(count().await).filter(|&n| n < most));
    eventually_empty(what, too_few).await;
    sleep(QUIET).await;
    assert_eq!(count().await, most, "{what}");
}

/// Tenants that fill a queue. The first asks for one more than its share, and the last for one
/// more than there is.
pub struct Crowd {
    pub tenants: Vec<Capped>,
    turns: Vec<Turn>,
}

struct Turn {
    tenant: usize,
    ids: Vec<String>,
    /// How many run once these have been asked for.
    running: usize,
}

impl Crowd {
    pub async fn new(mesh: &Arc<Mesh>, most: usize, each: usize) -> Self {
        let (last, mut tenants) = (most / each, Vec::new());
        for _ in 0..=last {
            tenants.push(Capped::on(mesh).await);
        }
        let turn = |tenant, ids: Range<usize>| Turn {
            tenant,
            ids: ids.map(|number| format!("work-{number}")).collect(),
            running: most.min((tenant + 1) * each),
        };
        let mut turns = vec![turn(0, 0..each), turn(0, each..each + 1)];
        turns.extend((1..last).map(|tenant| turn(tenant, 0..each)));
        turns.push(turn(last, 0..1));
        Self { tenants, turns }
    }

    async fn prepare(&self, make: impl AsyncFn(&Tenant, &str)) {
        for turn in &self.turns {
            for id in &turn.ids {
                make(&self.tenants[turn.tenant], id).await;
            }
        }
    }

    /// Asserts that no more and no fewer are `running` than should be, after each turn to `ask`.
    pub async fn queues(&self, ask: impl AsyncFn(&Tenant, &str), running: impl AsyncFn() -> usize) {
        let mut asked = FuturesUnordered::new();
        for turn in &self.turns {
            asked.extend(turn.ids.iter().map(|id| ask(&self.tenants[turn.tenant], id)));
            let drive = async {
                asked.by_ref().count().await;
                pending::<()>().await
            };
            let count = async {
                let too_few =
                    async || Vec::from_iter(Some(running().await).filter(|&n| n < turn.running));
                eventually_empty(&format!("{} should run", turn.running), too_few).await;
                if turn.ids.len() == 1 {
                    sleep(QUIET).await;
                }
                assert_eq!(running().await, turn.running);
            };
            tokio::select! { biased; () = drive => {}, () = count => {} }
        }
    }
}

/// How many uploads of one kind have begun.
async fn uploads(mesh: &Mesh, kind: &str) -> usize {
    let rows = "snapshot.uploads JOIN snapshot.stored USING (uid)";
    sql(mesh, &format!("SELECT count(*) FROM {rows} WHERE kind = '{kind}'")).await.parse().unwrap()
}

#[tokio::test]
#[ignore = "slow: it takes sixty-six snapshots"]
async fn a_replica_runs_sixteen_background_uploads_and_sixty_four_that_are_awaited() {
    let mesh = with_silent_store(NO_TIMER).await;
    let crowd = Crowd::new(&mesh, 64, 16).await;
    // Each of the five is uploading busybox already.
    for (tenant, (more, running)) in crowd.tenants.iter().zip([(4, 8), (3, 11), (3, 14), (3, 16)]) {
        for number in 0..more {
            import(tenant, &format!("image-{number}"), "").await;
        }
        eventually("they begin", async || uploads(&mesh, "image").await >= running).await;
        sleep(QUIET).await;
        assert_eq!(uploads(&mesh, "image").await, running);
    }

    // The background has no room for any of these.
    for tenant in &crowd.tenants {
        tenant.create_volume("files", Volume::default()).await.unwrap();
    }
    let store = async |tenant: &Tenant, id: &str| {
        let options = SnapshotOptions { memory: false, durable: true };
        tenant.create_snapshot_with("volumes/files", id, <_>::default(), options).await.unwrap();
    };
    crowd.queues(store, async || uploads(&mesh, "snapshot").await).await;
}

#[tokio::test]
#[ignore = "slow: it starts eighteen sandboxes"]
async fn a_scheduler_runs_sixteen_durable_stops() {
    let mesh = with_silent_store(NO_TIMER).await;
    let crowd = Crowd::new(&mesh, 16, 8).await;
    let make = async |tenant: &Tenant, id: &str| {
        tenant.sandbox(id).await;
        tenant.stop_sandbox(id).await.unwrap();
    };
    crowd.prepare(make).await;
    let stop = async |tenant: &Tenant, id: &str| _ = tenant.stop_sandbox_durably(id).await.unwrap();
    crowd.queues(stop, async || uploads(&mesh, "point").await).await;
}

#[tokio::test]
#[ignore = "slow: it starts ten sandboxes"]
async fn a_host_asks_for_eight_points() {
    let mesh = with_silent_store(FAST_TIMER).await;
    let writing = RwLock::new(());
    let write = async |tenant: &Tenant, id: &str| {
        let _writing = writing.read().await;
        tenant.sandbox(id).await;
        tenant.sh(id, "echo changed > file").await;
    };
    let once_written = async || {
        drop(writing.write().await);
        uploads(&mesh, "point").await
    };
    Crowd::new(&mesh, 8, 4).await.queues(write, once_written).await;
}

#[tokio::test]
#[ignore = "slow: it waits for what must not happen"]
async fn a_host_runs_eight_uploads() {
    // The snapshot service waits for a key, and so asks for none of its own.
    let (mesh, reading) = (with_silent_store(NO_TIMER).await, Cell::new(0));
    let host = HostMeshServiceClient::new(mesh.dev.dial("host-1", &Member::Snapshot).unwrap());
    let upload = async |tenant: &Tenant, _: &str| {
        let image = tenant.get_image("busybox").await.unwrap().uid;
        let request = UploadFilesRequest {
            tenant_uid: tenant.uid.clone(),
            files: Some(Files { owner: Some(Owner::ImageUid(image)) }),
            access: Some(StoreAccess { key: vec![0; 32].into(), bases: Vec::new() }),
            ..Default::default()
        };
        let mut reports = host.clone().upload_files(request).await.unwrap().into_inner();
        while reports.message().await.unwrap().unwrap().read_bytes == 0 {}
        reading.set(reading.get() + 1);
        reports.count().await;
    };
    Crowd::new(&mesh, 8, 4).await.queues(upload, async || reading.get()).await;
}

#[tokio::test]
#[ignore = "slow: it waits for what must not happen"]
async fn a_host_runs_eight_restores() {
    let mesh = Mesh::pair(&[NO_TIMER, PATIENT]);
    mesh.favour("host-1").await;
    let crowd = Crowd::new(&mesh, 8, 4).await;
    let make = async |tenant: &Tenant, id: &str| {
        import(tenant, id, id).await;
        tenant.await_image(id).await;
    };
    crowd.prepare(make).await;
    // Opening a pipe waits for a writer.
    let mut pipes = Vec::new();
    for tenant in &crowd.tenants {
        tenant.await_image("busybox").await;
        pipes.extend(tenant.objects("packs").into_keys());
    }
    for pipe in &pipes {
        fs::remove_file(pipe).unwrap();
        mkfifoat(CWD, pipe, Mode::RUSR | Mode::WUSR).unwrap();
    }

    mesh.favour("host-2").await;
    let fetch = async |tenant: &Tenant, id: &str| {
        let sandbox = Sandbox { image: id.into(), ..Default::default() };
        tenant.create_sandbox(id, sandbox).await.unwrap();
    };
    let staged = |tenant: &Capped| names(&tenant.pool_on("host-2").join("staging")).len();
    crowd.queues(fetch, async || crowd.tenants.iter().map(staged).sum()).await;
    // So that no read holds up the mesh's end.
    for pipe in pipes {
        let _writer = fs::File::options().read(true).write(true).open(&pipe).unwrap();
        fs::remove_file(pipe).unwrap();
    }
}

#[tokio::test]
#[ignore = "slow: it waits for what must not happen"]
async fn a_replica_receives_ninety_six_packs() {
    let mesh = Mesh::with(&[NO_TIMER]);
    let port = mesh.dev.dial("snapshot", &Member::Gateway).unwrap().acting_for(&Caller::Region);
    // One that is whole, and no pack, is refused as soon as it has a place.
    #[expect(clippy::async_yields_async, reason = "most of the calls never end")]
    let send = async |tenant: &Tenant, is_whole: bool| {
        let attempt_uid = begin_upload(tenant).await;
        let unseen = format!(
            "SELECT 1 FROM snapshot.uploads WHERE attempt = '{attempt_uid}' AND lease_time = 'infinity'"
        );
        let pack_uid = Uuid::now_v7().to_string();
        let first = SendPackRequest { attempt_uid, pack_uid, ..Default::default() };
        let pieces = stream::iter([first]).chain(stream::pending()).take(2 - usize::from(is_whole));
        let mut peer = ReplicaPeerServiceClient::new(port.clone());
        let call = tokio::spawn(async move { peer.send_pack(pieces).await.unwrap_err() });
        eventually("it has arrived", async || sql(&mesh, &unseen).await.is_empty()).await;
        call
    };
    let mut waiting = Vec::new();
    for _ in 0..2 {
        let tenant = Capped::on(&mesh).await;
        for _ in 1..48 {
            send(&tenant, false).await;
        }
        in_time("the last place is free", send(&tenant, true).await).await.unwrap();
        send(&tenant, false).await;
        waiting.push(send(&tenant, true).await);
    }
    waiting.push(send(&*Capped::on(&mesh).await, true).await);
    let first = timeout(QUIET, select_all(waiting)).await;
    assert!(first.is_err(), "one did not wait: {first:?}");
}

/// Asserts how many saves begin at once, of running sandboxes that `ask` for one.
async fn saves_queue(most: usize, each: usize, ask: impl AsyncFn(&Tenant, &str)) {
    let pretender = Pretender::first(
        r#"case " $* " in *" checkpoint "*)
            : > $here/saves/$$; while [ -e $here/saves ]; do sleep 1; done
        esac"#,
    );
    let saves = pretender.directory.path().join("saves");
    fs::create_dir(&saves).unwrap();
    let mesh = Mesh::private(|dev| _ = dev.envs([NO_TIMER]).envs(pretender.variables.clone()));
    let crowd = Crowd::new(&mesh, most, each).await;
    crowd.prepare(async |tenant: &Tenant, id: &str| _ = tenant.sandbox(id).await).await;
    crowd.queues(ask, async || names(&saves).len()).await;
}

#[tokio::test]
#[ignore = "slow: it starts ten sandboxes"]
async fn a_host_runs_eight_idle_pauses_while_runsc_hangs() {
    saves_queue(8, 8, let_idle).await;
}

#[tokio::test]
#[ignore = "slow: it starts ten sandboxes"]
async fn a_scheduler_takes_eight_periodic_snapshots_while_runsc_hangs() {
    let schedule = async |tenant: &Tenant, id: &str| {
        let schedule =
            SnapshotSchedule { interval: seconds(1), memory: true, ..Default::default() };
        let snapshot_schedule = Some(schedule);
        let change = Sandbox { name: id.into(), snapshot_schedule, ..Default::default() };
        tenant.update_sandbox(change, &["snapshot_schedule"]).await.unwrap();
    };
    saves_queue(8, 4, schedule).await;
}
