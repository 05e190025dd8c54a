//! Watching a tenant's sandboxes, and waiting for states.

use std::{process::Stdio, time::Duration};

use berth_api::{
    Fault, Reason,
    scheduler::v1::{
        Sandbox, SandboxEvent, WaitSandboxRequest, WatchSandboxesRequest, ending::Cause,
        sandbox::State, sandbox_event::Kind, sandbox_service_client::SandboxServiceClient,
    },
    snapshot::v1::snapshot,
    volume::v1::{Volume, volume},
};
use berth_client::{Items, Since};
use berth_dev::Member;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream::FuturesUnordered};
use rustix::process::Signal;
use tokio::{
    process::Child,
    time::{Instant, timeout},
};

use crate::harness::{Mesh, NO_TIMER, Tenant, all, captured, eventually, refused, seconds, sql};

const MINUTE: Duration = Duration::from_secs(60);
/// Under both the poll that makes up for a lost notice and the grace at shutdown.
const PROMPT: Duration = Duration::from_secs(4);

/// The events up to and with the first that is `last`.
pub async fn until(
    events: &mut Items<SandboxEvent>,
    mut last: impl FnMut(&SandboxEvent) -> bool,
) -> Vec<SandboxEvent> {
    let mut seen = Vec::new();
    while !seen.last().is_some_and(&mut last) {
        let next = timeout(MINUTE, events.next()).await;
        seen.push(next.unwrap_or_else(|_| panic!("nothing after {seen:?}")).unwrap().unwrap());
    }
    seen
}

/// All that has happened `since`.
pub async fn history(tenant: &Tenant, since: Since) -> Vec<SandboxEvent> {
    let mut events = tenant.watch_sandboxes(since).await.unwrap();
    let mut past = until(&mut events, |event| event.kind() == Kind::CaughtUp).await;
    past.pop();
    past
}

/// A watch from now, and the cursor that it begins at.
pub async fn follow(tenant: &Tenant) -> (Items<SandboxEvent>, String) {
    let mut events = tenant.watch_sandboxes(Since::Now).await.unwrap();
    let first = until(&mut events, |_| true).await.remove(0);
    assert_eq!(first.kind(), Kind::CaughtUp);
    (events, first.cursor)
}

/// Starts a second replica of the scheduler, and returns it with its URL.
pub fn replica(mesh: &Mesh) -> (Child, String) {
    let manifest = &mesh.dev.manifest;
    let port = berth_sys::port::Port::any().unwrap();
    let address = port.address;
    let mut command = mesh.replica("scheduler", address);
    command.envs([manifest.credentials("scheduler")]);
    command.env("BERTH_DATABASE_URL", manifest.database_url());
    command.env("BERTH_REDIS_URL", manifest.redis_url());
    (command.stderr(Stdio::null()).spawn().unwrap(), format!("http://{address}"))
}

fn states(events: &[SandboxEvent]) -> Vec<State> {
    let changes = events.iter().filter(|event| event.kind() == Kind::StateChanged);
    changes.map(SandboxEvent::state).collect()
}

#[tokio::test]
async fn every_change_of_state_is_one_event_in_order() {
    use State::*;
    let tenant = Tenant::new().await;
    let (mut events, _) = follow(&tenant).await;
    let made = tenant.sandbox("box").await;
    let labels = crate::harness::labels(&[("no", "event")]);
    tenant.update_sandbox(Sandbox { labels, ..made.clone() }, &["labels"]).await.unwrap();
    tenant.pause_sandbox("box").await.unwrap();
    tenant.resume_sandbox("box").await.unwrap();
    tenant.stop_sandbox("box").await.unwrap();
    tenant.start_sandbox("box").await.unwrap();
    tenant.delete_sandbox("box", true).await.unwrap();

    let seen = until(&mut events, |event| event.kind() == Kind::Deleted).await;
    let life = [
        Creating, Running, Pausing, Paused, Resuming, Running, Stopping, Stopped, Starting,
        Running, Deleting,
    ];
    assert_eq!(states(&seen), life);
    assert!(seen.iter().all(|event| event.sandbox == made.name && event.sandbox_uid == made.uid));
    assert!(seen.iter().all(|event| event.time.is_some() && event.message.is_empty()));
    let ending = |event: &SandboxEvent| Some((event.state(), event.ending.as_ref()?.cause()));
    assert_eq!(Vec::from_iter(seen.iter().filter_map(ending)), [(Stopped, Cause::Requested)]);

    assert_eq!(history(&tenant, Since::Start).await, seen);
    for (index, event) in seen.iter().enumerate() {
        assert_eq!(history(&tenant, Since::Cursor(event.cursor.clone())).await, seen[index + 1..]);
    }
}

#[tokio::test]
async fn an_idle_pause_says_so() {
    let tenant = Tenant::new().await;
    let (mut events, _) = follow(&tenant).await;
    let idle_timeout = seconds(1);
    tenant.try_sandbox("box", Sandbox { idle_timeout, ..Default::default() }).await.unwrap();
    let seen = until(&mut events, |event| event.state() == State::Pausing).await;
    assert!(seen.last().unwrap().message.contains("idle"), "{seen:?}");
}

#[tokio::test]
async fn a_cursor_skips_nothing_while_many_changes_commit_at_once() {
    const CHILDREN: usize = 4;
    const STOPS: usize = 8;
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let (_, start) = follow(&tenant).await;
    let change = async {
        let fork = tenant.fork_sandbox("sandboxes/box", "child", CHILDREN as u32, <_>::default());
        let lives = fork.await.unwrap().sandboxes.into_iter().map(async |child| {
            for _ in 0..STOPS {
                tenant.stop_sandbox(&child.name).await?;
            }
            tenant.delete_sandbox(&child.name, true).await
        });
        try_join_all(lives).await.unwrap();
    };
    // A new call for each event, and so a new chance to skip one.
    let read = async {
        let (mut seen, mut cursor) = (Vec::<SandboxEvent>::new(), start.clone());
        while seen.iter().filter(|event| event.kind() == Kind::Deleted).count() < CHILDREN {
            let mut events = tenant.watch_sandboxes(Since::Cursor(cursor)).await.unwrap();
            seen.extend(until(&mut events, |event| event.kind() != Kind::CaughtUp).await.pop());
            cursor = seen.last().unwrap().cursor.clone();
        }
        seen
    };
    let ((), seen) = tokio::join!(change, read);
    assert_eq!(seen.len(), CHILDREN * (2 + 2 * STOPS + 2));
    assert_eq!(history(&tenant, Since::Cursor(start)).await, seen);
}

#[tokio::test]
async fn a_watch_goes_on_through_restarts_and_on_another_replica() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await;
    let (mesh, client) = (&tenant.mesh, tenant.with_retry_for(MINUTE));
    tenant.sandbox("box").await;
    tenant.stop_sandbox("box").await.unwrap();
    let (_, start) = follow(&tenant).await;
    let mut events = client.watch_sandboxes(Since::Cursor(start.clone())).await.unwrap();
    until(&mut events, |event| event.kind() == Kind::CaughtUp).await;
    let stopped = |event: &SandboxEvent| event.state() == State::Stopped;
    let mut seen = Vec::new();
    for process in ["scheduler", "gateway", "postgres", "redis"] {
        mesh.crash(process).await;
        client.stop_sandbox("box").await.unwrap();
        seen.extend(until(&mut events, stopped).await);
    }
    assert_eq!(history(&tenant, Since::Cursor(start)).await, seen);

    let (_replica, url) = replica(mesh);
    let dialer = mesh.dev.manifest.dialer(&Member::Gateway).unwrap();
    let port = dialer.dial(Member::Scheduler, &[url.parse().unwrap()]);
    let there = SandboxServiceClient::new(port.acting_for(&tenant.caller()));
    let request = WatchSandboxesRequest { cursor: seen[0].cursor.clone(), ..Default::default() };
    let watch = async || there.clone().watch_sandboxes(request.clone()).await;
    eventually("the replica listens", async || watch().await.is_ok()).await;
    let events = watch().await.unwrap();
    let mut events = events.into_inner().map_err(Fault::from).boxed();
    let past = until(&mut events, |event| event.kind() == Kind::CaughtUp).await;
    assert_eq!(past[..past.len() - 1], seen[1..]);

    mesh.signal("redis", Signal::STOP);
    client.stop_sandbox("box").await.unwrap();
    let news = timeout(PROMPT, until(&mut events, stopped)).await;
    mesh.signal("redis", Signal::CONT);
    assert_eq!(states(&news.unwrap()), [State::Stopping, State::Stopped]);
}

#[tokio::test]
async fn a_tenant_sees_only_its_own_events_and_they_go_with_it() {
    let (tenant, other) = (Tenant::new().await, Tenant::new().await);
    let (_, before) = follow(&tenant).await;
    other.sandbox("box").await;
    assert_eq!(history(&tenant, Since::Start).await, []);
    assert_eq!(follow(&tenant).await.1, before);
    refused(tenant.wait_sandbox("box", &[], None).await, Reason::NotFound, "box");

    let foreign = follow(&other).await.1;
    for cursor in [foreign, "1".into(), "-".into(), format!("{before}x"), "é\0".into()] {
        let watch = tenant.watch_sandboxes(Since::Cursor(cursor)).await;
        refused(watch.map(drop), Reason::InvalidArgument, "cursor");
    }
    let request = WatchSandboxesRequest { parent: other.id.clone(), ..Default::default() };
    let watch = tenant.raw().sandboxes().watch_sandboxes(request).await;
    refused(watch.map_err(Fault::from), Reason::NotFound, &other.id);

    let count = format!("SELECT count(*) FROM scheduler.events WHERE tenant_uid = '{}'", other.uid);
    assert_eq!(sql(&other.mesh, &count).await, "2");
    other.mesh.admin().delete_tenant(&other.id, true).await.unwrap();
    eventually("its events are gone", async || sql(&other.mesh, &count).await == "0").await;
}

#[tokio::test]
async fn a_cursor_past_retention_is_refused() {
    let (by_age, by_count) = (Tenant::new().await, Tenant::new().await);
    let mut starts = Vec::new();
    for tenant in [&by_age, &by_count] {
        starts.push(follow(tenant).await.1);
        tenant.sandbox("box").await;
    }
    let past = history(&by_age, Since::Start).await;
    let (aged, counted) = (&by_age.uid, &by_count.uid);
    let pass_time = format!(
        "UPDATE scheduler.events SET time = time - interval '7 days'
             WHERE tenant_uid = '{aged}' AND state = 'creating';
         UPDATE scheduler.tenants SET last_event = last_event + 100000 WHERE uid = '{counted}'"
    );
    sql(&by_age.mesh, &pass_time).await;

    for ((tenant, kept), start) in [(&by_age, &past[1..]), (&by_count, &[])].into_iter().zip(starts)
    {
        let oldest = async || {
            let mut events = tenant.watch_sandboxes(Since::Start).await.unwrap();
            until(&mut events, |_| true).await[0].state()
        };
        eventually("the log is trimmed", async || oldest().await != State::Creating).await;
        assert_eq!(history(tenant, Since::Start).await, kept);
        let watch = tenant.watch_sandboxes(Since::Cursor(start)).await;
        refused(watch.map(drop), Reason::CursorExpired, "no longer");
    }
    assert_eq!(history(&by_age, Since::Cursor(past[0].cursor.clone())).await, past[1..]);
}

#[tokio::test]
async fn watches_and_waits_are_bounded_and_end_with_their_callers() {
    let (tenant, other) = (Tenant::new().await, Tenant::new().await);
    let watches = try_join_all((0..64).map(|_| tenant.watch_sandboxes(Since::Now))).await.unwrap();
    refused(tenant.watch_sandboxes(Since::Now).await.map(drop), Reason::LimitExceeded, "64");
    history(&other, Since::Now).await;
    drop(watches);
    eventually("a place", async || tenant.watch_sandboxes(Since::Now).await.is_ok()).await;

    tenant.sandbox("box").await;
    let wait = |timeout| tenant.wait_sandbox("box", &[State::Paused], timeout);
    let mut waits: FuturesUnordered<_> = (0..=256).map(|_| wait(None)).collect();
    refused(waits.next().await.unwrap(), Reason::LimitExceeded, "256");
    // Far more wait than there are connections to the database, and none keeps one.
    tenant.stop_sandbox("box").await.unwrap();
    drop(waits);
    eventually("a place", async || {
        wait(Some(Duration::ZERO)).await.unwrap_err().reason == Reason::DeadlineExceeded
    })
    .await;
}

#[tokio::test]
async fn a_watch_does_not_hold_up_a_shutdown() {
    // Longer than a test waits for anything.
    let tenant = Tenant::on(&Mesh::with(&[("BERTH_SHUTDOWN_GRACE", "10m")])).await;
    for process in ["scheduler", "gateway"] {
        history(&tenant, Since::Now).await;
        let watch =
            tenant.raw().sandboxes().watch_sandboxes(WatchSandboxesRequest::default()).await;
        let mut events = watch.unwrap().into_inner();
        events.message().await.unwrap();

        let old = tenant.mesh.dev.pid(process).unwrap();
        tenant.mesh.signal(process, Signal::TERM);
        refused(events.message().await.map_err(Fault::from), Reason::Unavailable, "stopping");
        let restarted = async || tenant.mesh.dev.pid(process).is_ok_and(|new| new != old);
        eventually("a restart", restarted).await;
    }
}

#[tokio::test]
async fn a_wait_sees_a_brief_state_a_deletion_and_its_timeout() {
    let tenant = Tenant::new().await;
    let made = tenant.sandbox("box").await;
    assert_eq!(tenant.wait_sandbox("box", &[], None).await.unwrap(), made);
    let brief = tenant.wait_sandbox("box", &[State::Paused], Some(Duration::from_millis(50)));
    refused(brief.await, Reason::DeadlineExceeded, "still running");
    let long =
        WaitSandboxRequest { name: "box".into(), timeout: seconds(241), ..Default::default() };
    let long = tenant.raw().sandboxes().wait_sandbox(long).await;
    refused(long.map_err(Fault::from), Reason::InvalidArgument, "timeout");

    let wait = async |state| tenant.wait_sandbox("box", &[state], Some(MINUTE)).await;
    // Again and again, since nothing says when a wait has arrived.
    let stops = async {
        loop {
            tenant.stop_sandbox("box").await.unwrap();
            tenant.start_sandbox("box").await.unwrap();
        }
    };
    let change = async {
        let seen = tokio::select! {
            seen = futures::future::join(wait(State::Stopping), wait(State::Stopped)) => seen,
            seen = stops => seen,
        };
        tenant.delete_sandbox("box", true).await.unwrap();
        seen
    };
    let (paused, (stopping, stopped)) = tokio::join!(wait(State::Paused), change);
    assert_eq!(stopping.unwrap().state(), State::Stopping);
    assert_eq!(stopped.unwrap().last_ending.unwrap().cause(), Cause::Requested);
    refused(paused, Reason::NotFound, "box");
}

#[tokio::test]
async fn a_wait_returns_a_snapshot_or_volume_once_it_is_ready() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await;
    tenant.create_volume("first", Volume::default()).await.unwrap();
    refused(tenant.wait_snapshot("saved", None).await, Reason::NotFound, "saved");
    refused(tenant.wait_volume("second", None).await, Reason::NotFound, "second");

    tenant.mesh.signal("host-1", Signal::STOP);
    let wait = async {
        eventually("both are begun", async || {
            tenant.get_snapshot("saved").await.is_ok() && tenant.get_volume("second").await.is_ok()
        })
        .await;
        let brief = Some(Duration::from_millis(100));
        let (snapshot, volume, ()) = tokio::join!(
            tenant.wait_snapshot("saved", Some(MINUTE)),
            tenant.wait_volume("second", Some(MINUTE)),
            async {
                let early = tenant.wait_snapshot("saved", brief).await;
                let also_early = tenant.wait_volume("second", brief).await;
                tenant.mesh.signal("host-1", Signal::CONT);
                refused(early, Reason::DeadlineExceeded, "still capturing");
                refused(also_early, Reason::DeadlineExceeded, "still creating");
            }
        );
        assert_eq!(snapshot.unwrap().state(), snapshot::State::Captured);
        assert_eq!(volume.unwrap().state(), volume::State::Ready);
    };
    let make = async {
        let made = tokio::join!(
            tenant.create_snapshot("volumes/first", "saved", <_>::default()),
            tenant.fork_volume("volumes/first", "second", Volume::default()),
        );
        (made, Instant::now())
    };
    let (((snapshot, volume), ready), ()) = tokio::join!(make, wait);
    assert!(ready.elapsed() < PROMPT, "the waits ended {:?} late", ready.elapsed());
    assert_eq!(tenant.wait_snapshot("saved", None).await.map(captured), snapshot.map(captured));
    assert_eq!(tenant.wait_volume("second", None).await, volume);
}

/// Each schema as first released, and its tables in an order that their references allow.
const RELEASED: [(&str, &str, &[&str]); 3] = [
    (
        "scheduler",
        include_str!("../../services/scheduler/migrations/0001_sandboxes.sql"),
        &["hosts", "tenants", "sandboxes", "holders"],
    ),
    ("volume", include_str!("../../services/volume/migrations/0001_volumes.sql"), &["volumes"]),
    (
        "snapshot",
        include_str!("../../services/snapshot/migrations/0001_snapshots.sql"),
        &["snapshots", "images", "holds"],
    ),
];

/// Puts a service's schema back as the first release had it, with the same rows, and restarts it.
async fn rewind(mesh: &Mesh, service: &str, schema: &str, tables: &[&str]) {
    let requests = include_str!("../../libs/store/migrations/0001_requests.sql");
    let mut script = format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE application_name = 'berth-{service}';
         ALTER SCHEMA {service} RENAME TO later;
         CREATE SCHEMA {service}; SET search_path = {service}; {requests} {schema}"
    );
    for table in ["_sqlx_migrations", "_shared_migrations"] {
        script += &format!(
            "CREATE TABLE {table} (LIKE later.{table} INCLUDING ALL);
             INSERT INTO {table} SELECT * FROM later.{table} WHERE version = 1;"
        );
    }
    for table in tables.iter().chain(&["requests"]) {
        script += &format!(
            "INSERT INTO {table} SELECT released.* FROM later.{table} AS kept,
                 jsonb_populate_record(NULL::{table}, to_jsonb(kept)) AS released;"
        );
    }
    mesh.signal(service, Signal::STOP);
    sql(mesh, &format!("{script} DROP SCHEMA later CASCADE")).await;
    mesh.crash(service).await;
}

#[tokio::test]
async fn a_database_of_the_first_release_opens_whole() {
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo kept > file").await;
    tenant.create_snapshot("sandboxes/box", "saved", <_>::default()).await.unwrap();
    tenant.fork_sandbox("snapshots/saved", "child", 0, <_>::default()).await.unwrap();
    tenant.stop_sandbox("child").await.unwrap();
    // The first release had no uploads to be caught in the middle of, and no durable points.
    tenant.await_image("busybox").await;
    tenant.await_durable("saved").await;
    let everything = async || {
        let volumes = all(tenant.list_volumes(<_>::default())).await.into_iter();
        let snapshots = all(tenant.list_snapshots(<_>::default())).await.into_iter();
        (
            all(tenant.list_sandboxes(<_>::default())).await,
            Vec::from_iter(volumes.map(|volume| Volume { durable_point: None, ..volume })),
            Vec::from_iter(snapshots.map(captured)),
        )
    };
    let before = everything().await;
    for (service, schema, tables) in RELEASED {
        rewind(&tenant.mesh, service, schema, tables).await;
    }
    assert_eq!(everything().await, before);

    tenant.pause_sandbox("box").await.unwrap();
    assert_eq!(states(&history(&tenant, Since::Start).await), [State::Pausing, State::Paused]);
    tenant.restore_sandbox("child", "saved").await.unwrap();
    tenant.start_sandbox("child").await.unwrap();
    for sandbox in ["box", "child"] {
        assert_eq!(tenant.sh(sandbox, "cat file").await, "kept");
    }
    tenant.await_image("busybox").await;
    tenant.await_durable("saved").await;
    assert_eq!(tenant.read_back("saved", "file").await.unwrap(), b"kept\n");
}
