//! What a data mount takes of a bucket, and how long it waits for one. The store is a stand-in, which
//! claims what a real one would have to hold.

use std::{future::pending, sync::Arc};

use axum::{Router, extract::Request};
use berth_api::{
    limits::GIB,
    mount::v1::{
        Budget, DiffMountRequest, Health, Source,
        mount::Pinning::{self, Copies, Versions},
    },
};
use berth_client::{
    Mount, MountDriver,
    Reason::{
        BucketUnavailable, Conflict, InvalidArgument, LimitExceeded, MountFailed, NotFound,
        WriteNotStored,
    },
    Sandbox, SandboxMount,
};
use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use http::{Method, StatusCode};
use prost::Message;
use tokio::{
    net::TcpListener,
    sync::{Notify, RwLock},
    time::sleep,
};

use super::{
    Capped, ends_at,
    times::{MINUTE, SECOND, lasts},
};
use crate::{
    harness::{Mesh, in_time, refused, seconds, sql},
    images::fixture::hex,
    mounts::SETTINGS,
};

/// It lists objects, has none to read, and answers no write and nothing about the key `stuck`. A
/// bucket's name says what else it does.
///
/// ```text
/// size-N      lists one object of N bytes
/// described-N lists one whose key and checksum have N bytes
/// gated       makes a whole listing wait for `gate`
/// fleeting-N  lists N objects, and none while `gate` is closed
/// endless     has another empty page of a listing each second
/// ```
pub struct StandIn {
    endpoint: String,
    gate: Arc<RwLock<()>>,
    /// Told when `stuck` is asked for.
    pub stuck: Arc<Notify>,
}

impl StandIn {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (gate, stuck) = (Arc::new(RwLock::new(())), Arc::new(Notify::new()));
        let shared = (gate.clone(), stuck.clone());
        let router = Router::new().fallback(async move |request| answer(request, shared).await);
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { endpoint, gate, stuck }
    }

    fn pinned(&self, bucket: &str, pinning: Pinning) -> Mount {
        let (address, endpoint) = (format!("s3://{bucket}"), self.endpoint.clone());
        let source = Some(Source { address, endpoint, ..Default::default() });
        Mount { source, pinning: pinning.into(), ..Default::default() }
    }

    pub fn live(&self, bucket: &str) -> Mount {
        Mount { driver: MountDriver::Rclone.into(), ..self.pinned(bucket, Pinning::Unspecified) }
    }
}

async fn answer(
    request: Request,
    (gate, stuck): (Arc<RwLock<()>>, Arc<Notify>),
) -> (StatusCode, String) {
    let (head, _body) = request.into_parts();
    let bucket = head.uri.path().trim_matches('/');
    if ![Method::GET, Method::HEAD].contains(&head.method) {
        return pending().await;
    } else if bucket.ends_with("/stuck") {
        stuck.notify_one();
        return pending().await;
    } else if bucket.contains('/') {
        return (StatusCode::NOT_FOUND, "<Error><Code>NoSuchKey</Code></Error>".into());
    }
    let object = |key: &str, size: &str, checksum: &str| {
        format!(
            "<Contents><Key>{key}</Key><Size>{size}</Size><ETag>{checksum}</ETag>\
             <LastModified>2001-01-01T00:00:00.000Z</LastModified></Contents>"
        )
    };
    // Berth first asks for ten objects, to see that the bucket is there.
    let is_whole = !head.uri.query().unwrap_or_default().split('&').any(|it| it == "max-keys=10");
    let (mut more, mut inside) = (false, String::new());
    match bucket.split_once('-').unwrap_or((bucket, "")) {
        ("size", size) => inside = object("file", size, "x"),
        ("described", bytes) => {
            inside =
                object("file", "0", &"x".repeat(bytes.parse::<usize>().unwrap() - "file".len()));
        }
        ("fleeting", count) if is_whole && gate.try_read().is_ok() => {
            let keys = (0..count.parse().unwrap()).map(|number: u32| format!("{number:04}"));
            inside = keys.map(|key| object(&key, "0", "x")).collect();
        }
        ("gated", _) if is_whole => drop(gate.read().await),
        ("endless", _) if is_whole => {
            sleep(SECOND).await;
            let next = rand::random::<u64>();
            more = true;
            inside = format!(
                "<NextMarker>{next}</NextMarker><NextContinuationToken>{next}</NextContinuationToken>"
            );
        }
        _ => {}
    }
    let listing =
        format!("<ListBucketResult><IsTruncated>{more}</IsTruncated>{inside}</ListBucketResult>");
    (StatusCode::OK, listing)
}

#[tokio::test]
#[ignore = "slow: it starts a mesh of its own"]
async fn a_pin_ends_at_4_kib_of_description_256_gib_of_copy_and_eight_at_once() {
    let (tenant, store) = (Capped::on(&Mesh::with(&SETTINGS)).await, StandIn::start().await);
    let pin = async |bucket: String, pinning| {
        tenant.create_mount(&bucket, store.pinned(&bucket, pinning)).await
    };
    let described = async |bytes| pin(format!("described-{bytes}"), Versions).await;
    ends_at(4096, BucketUnavailable, "4096 bytes", described).await;

    // The largest gets as far as its first read.
    refused(pin(format!("size-{}", 256 * GIB), Copies).await, Conflict, "cannot be copied");
    refused(pin(format!("size-{}", 256 * GIB + 1), Copies).await, LimitExceeded, "at most 256");
    pin(format!("size-{}", 256 * GIB + 1), Versions).await.unwrap();

    let closed = store.gate.write().await;
    let mut pins = FuturesUnordered::from_iter((0..9).map(|n| pin(format!("gated-{n}"), Versions)));
    refused(in_time("one is refused", pins.next()).await.unwrap(), LimitExceeded, "at most 8");
    refused(tenant.verify_mount("described-4096", "").await, LimitExceeded, "at most 8");
    drop(closed);
    while let Some(made) = in_time("the others end", pins.next()).await {
        made.unwrap();
    }

    let cached = async |ttl: usize| {
        let mount = Mount { cache_ttl: seconds(ttl as i64), ..store.live("empty") };
        tenant.create_mount(&format!("live-{ttl}"), mount).await
    };
    ends_at(24 * 3600, InvalidArgument, "cache_ttl", cached).await;
}

#[tokio::test]
#[ignore = "slow: it starts a mesh of its own"]
async fn a_message_has_a_thousand_changes_of_a_mount_and_a_hundred_of_its_hosts() {
    let (tenant, store) = (Capped::on(&Mesh::with(&SETTINGS)).await, StandIn::start().await);
    let made = tenant.create_mount("data", store.pinned("fleeting-1001", Versions)).await.unwrap();

    // With nothing left to list, all the changes are known at once.
    let _closed = store.gate.write().await;
    let request = DiffMountRequest { name: "data".into(), ..Default::default() };
    let messages = tenant.raw().mounts().diff_mount(request).await.unwrap().into_inner();
    let counts: Vec<_> = messages.map_ok(|it| it.changes.len()).try_collect().await.unwrap();
    assert_eq!(counts, [1000, 1]);

    // The one with a problem is the last by name.
    let name = |number: usize| format!("host-{number:03}");
    let rows = Vec::from_iter((0..=100).map(|number| {
        let (host, degraded) = (name(number), number == 100);
        let problem = if degraded { "it hangs" } else { "" }.into();
        let report = hex(&Health { host: host.clone(), problem, ..<_>::default() }.encode_to_vec());
        format!("('{}', '{host}', '', '\\x{report}', {degraded}, 'infinity')", made.uid)
    }));
    sql(&tenant.mesh, &format!("INSERT INTO data_mount.health VALUES {}", rows.join(", "))).await;
    let shown = tenant.get_mount("data").await.unwrap().hosts.into_iter().map(|it| it.host);
    assert_eq!(Vec::from_iter(shown), Vec::from_iter([100].into_iter().chain(0..99).map(name)));
}

#[tokio::test]
async fn the_budget_of_a_probe_may_be_any_in_its_range_and_no_other() {
    let tenant = Capped::new().await;
    let time = |time| Budget { time: seconds(time), requests: 0 };
    let requests = |requests| Budget { time: None, requests };
    for (edge, past) in [
        (time(5), time(4)),
        (time(240), time(241)),
        (requests(100), requests(99)),
        (requests(1_000_000), requests(1_000_001)),
    ] {
        // One that passes gets as far as the mount, so nothing has to be probed.
        refused(tenant.probe_mount("absent", edge).await, NotFound, "absent");
        refused(tenant.probe_mount("absent", past).await, InvalidArgument, "budget");
    }
}

#[tokio::test]
#[ignore = "slow: it waits for a minute"]
async fn a_driver_gets_sixty_seconds_for_its_first_read_and_45_for_its_last_uploads() {
    let (tenant, store) = (Capped::on(&Mesh::with(&SETTINGS)).await, StandIn::start().await);
    let read = async {
        let made = tenant.create_mount("endless", store.live("endless")).await;
        refused(made, MountFailed, "no answer in 60s");
    };
    let write = async {
        tenant.create_mount("data", Mount { writable: true, ..store.live("empty") }).await.unwrap();
        let mount = SandboxMount { mount: "data".into(), path: "/data".into(), ..<_>::default() };
        let sandbox = Sandbox { mounts: vec![mount], ..Default::default() };
        tenant.try_sandbox("box", sandbox).await.unwrap();
        tenant.sh("box", "echo done > /data/result").await;
        let stop =
            async { _ = refused(tenant.stop_sandbox("box").await, WriteNotStored, "result") };
        lasts("the wait for an upload", 45 * SECOND, stop).await;
    };
    tokio::join!(lasts("a first read", MINUTE, read), write);
}
