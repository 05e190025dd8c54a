//! The limits that only waiting reaches. They are waited for together, with nothing to do.

use std::{net::SocketAddr, time::Duration};

use berth_api::{
    process::v1::exit::Cause,
    scheduler::v1::{
        StartSandboxRequest, WaitSandboxRequest, WatchSandboxesRequest, sandbox::State,
        sandbox_service_client::SandboxServiceClient,
    },
    snapshot::v1::ImportImageRequest,
};
use berth_client::{Fault, Reason, Sandbox, Since, Volume, command};
use berth_dev::Member;
use futures::{StreamExt, stream};
use rustix::process::Signal;
use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::Capped;
use crate::{
    events::history,
    harness::{Mesh, NO_TIMER, Tenant, patience, refused, sql},
    previews::serve,
};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);

#[tokio::test]
#[ignore = "slow: it waits for ten minutes"]
async fn what_is_left_waiting_ends_when_its_time_is_up() {
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.sandbox("box").await;
    // Its gate pauses the sandbox, which the watch must not see.
    tenant.open_session("box").await;
    let manifest = &tenant.mesh.dev.manifest;
    let handshake = async {
        if manifest.tls.is_some() {
            let inner_port = manifest.processes["scheduler"].address;
            lasts("a handshake", 10 * SECOND, silent_connection(inner_port)).await;
        }
    };
    tokio::join!(
        handshake,
        lasts("an idle visitor", MINUTE, silent_connection(manifest.previews["gateway"])),
        lasts("a wait", 4 * MINUTE, wait(&tenant)),
        lasts("a watch", 5 * MINUTE, watch(&tenant)),
        lasts("a command with no reader", 10 * MINUTE, abandoned_command(&tenant)),
        lasts("a silent upload", 10 * MINUTE, silent_upload(&tenant)),
        lasts("git", 10 * MINUTE, stuck_step(&tenant)),
        request_ids_last_a_week(&tenant),
    );
}

#[tokio::test]
#[ignore = "slow: it waits for ten seconds"]
async fn a_port_that_accepts_nothing_is_given_ten_seconds() {
    let tenant = Capped::with_box().await;
    serve(&tenant, "box", 7, "echo $$ > pid; exec nc -ll -p 7 -e true").await;
    tenant.sh("box", "kill -STOP $(cat pid)").await;
    let past_its_backlog = async {
        let mut queued = Vec::new();
        let past = loop {
            match tenant.connect_port("box", 7).await {
                Ok(port) => queued.push(port),
                past => break past.map(drop),
            }
        };
        refused(past, Reason::PortClosed, "accepts no more");
    };
    lasts("a connection", 10 * SECOND, past_its_backlog).await;
}

#[tokio::test]
#[ignore = "slow: it waits for ten seconds"]
async fn a_start_gives_the_policy_service_ten_seconds() {
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.apply_policy("name: rules").await.unwrap();
    let bound = Sandbox { policy: "rules".into(), ..Default::default() };
    tenant.try_sandbox("box", bound).await.unwrap();
    tenant.stop_sandbox("box").await.unwrap();
    // The gateway needs the policy service too.
    let port = tenant.mesh.dev.dial("scheduler", &Member::Gateway).unwrap();
    let mut scheduler = SandboxServiceClient::new(port.acting_for(&tenant.caller()));
    let start = async {
        let request = StartSandboxRequest { name: "box".into(), ..Default::default() };
        let answer = scheduler.start_sandbox(request).await.map_err(Fault::from);
        refused(answer, Reason::Unavailable, "the policy service does not answer the host");
    };
    tenant.mesh.signal("policy", Signal::STOP);
    lasts("a start", 10 * SECOND, start).await;
    tenant.mesh.signal("policy", Signal::CONT);
}

/// Asserts that `work` ends no sooner than `limit`, and not long after.
pub async fn lasts(what: &str, limit: Duration, work: impl Future<Output = ()>) {
    let start = Instant::now();
    assert!(timeout(limit + patience(), work).await.is_ok(), "{what} outlasts {limit:?}");
    // A guest has a clock of its own.
    assert!(start.elapsed() + SECOND >= limit, "{what} ended after {:?}", start.elapsed());
}

async fn silent_connection(address: SocketAddr) {
    let mut connection = TcpStream::connect(address).await.unwrap();
    // A reset ends it too.
    _ = connection.read_to_end(&mut Vec::new()).await;
}

async fn wait(tenant: &Tenant) {
    let states = vec![State::Paused.into()];
    let request = WaitSandboxRequest { name: "box".into(), states, timeout: None };
    let answer = tenant.raw().sandboxes().wait_sandbox(request).await;
    refused(answer.map_err(Fault::from), Reason::DeadlineExceeded, "still running");
}

async fn watch(tenant: &Tenant) {
    let watch = tenant.raw().sandboxes().watch_sandboxes(WatchSandboxesRequest::default()).await;
    let mut events = watch.unwrap().into_inner();
    let cursor = events.message().await.unwrap().unwrap().cursor;
    refused(events.message().await.map_err(Fault::from), Reason::Unavailable, "5 minutes");
    assert_eq!(history(tenant, Since::Cursor(cursor)).await, []);
}

async fn abandoned_command(tenant: &Tenant) {
    let forever = || command(["sleep", "100000"]);
    let detached = tenant.start_process("box", forever()).await.unwrap();
    let abandoned = tenant.exec("box", forever()).await.unwrap().handle();
    while abandoned.get().await.unwrap().exit.is_none() {
        sleep(SECOND).await;
    }
    assert_eq!(abandoned.get().await.unwrap().exit.unwrap().cause(), Cause::Abandoned);
    assert_eq!(tenant.process("box", &detached.id).get().await.unwrap().exit, None);
}

async fn silent_upload(tenant: &Tenant) {
    let header = ImportImageRequest { image_id: "silent".into(), ..Default::default() };
    let pieces = stream::iter([header]).chain(stream::pending());
    let answer = tenant.raw().images().import_image(pieces).await;
    refused(answer.map_err(Fault::from), Reason::UploadCut, "finish");
}

async fn stuck_step(tenant: &Tenant) {
    let git = r#"printf '#!/bin/sh\ncase "$*" in *" add "*) echo stuck >&2; sleep 100000; esac'"#;
    tenant.sh("box", &format!("{git} > /bin/git; chmod +x /bin/git")).await;
    refused(tenant.step_session("box", "", "title").await, Reason::GitFailed, "stuck");
}

/// Ages two ids to half an hour on each side of the limit, and waits for the next sweep.
async fn request_ids_last_a_week(tenant: &Tenant) {
    let create = async |id: &str, volume: &str| {
        tenant.with_request_id(id).create_volume(volume, Volume::default()).await
    };
    for (id, time) in [("older", "1 hour"), ("newer", "167.5 hours")] {
        create(id, id).await.unwrap();
        let age =
            format!("UPDATE volume.requests SET create_time = create_time - interval '{time}'");
        sql(&tenant.mesh, &age).await;
    }
    let start = Instant::now();
    while let Err(fault) = create("older", "second").await {
        assert_eq!(fault.reason, Reason::RequestIdReused, "{fault}");
        assert!(start.elapsed() < 10 * MINUTE + patience(), "it is never forgotten");
        sleep(5 * SECOND).await;
    }
    refused(create("newer", "third").await, Reason::RequestIdReused, "request id");
}
