//! Previews that end, and sandboxes that sleep or end beneath them.

use berth_api::{Reason, limits::MIB, scheduler::v1::sandbox::State};
use reqwest::StatusCode;
use tokio::io::AsyncReadExt;

use super::{APPLICATION, Visitor, serve_hello, start_application};
use crate::harness::{Mesh, Tenant, eventually, in_time};

/// Revokes a preview that has a WebSocket, a silent download and one that nobody reads.
async fn revoke_in_use(tenant: &Tenant, visitor: &Visitor) {
    let (mut socket, quiet) = (visitor.socket().await, visitor.get("/quiet").await);
    let _unread = visitor.get("/endless").await;
    tenant.delete_preview(&visitor.name).await.unwrap();
    in_time("the WebSocket is cut", socket.read_u8()).await.unwrap_err();
    in_time("the download is cut", quiet.bytes()).await.unwrap_err();
    visitor.is_refused("/head", 404, Reason::NotFound, "revoked").await;
    let is_cut = async || tenant.files("box").stat("/tmp/cut", false).await.is_ok();
    eventually("the application is cut off from a visitor that reads nothing", is_cut).await;
}

#[tokio::test]
async fn a_preview_that_expires_or_is_revoked_is_refused_and_its_connections_are_cut() {
    let tenant = Tenant::new().await;
    start_application(&tenant).await;
    let (other, brief) =
        (Visitor::of(&tenant, APPLICATION).await, Visitor::lasting(&tenant, APPLICATION, 10).await);
    let mut socket = brief.socket().await;
    revoke_in_use(&tenant, &Visitor::of(&tenant, APPLICATION).await).await;
    in_time("it expires", socket.read_u8()).await.unwrap_err();
    brief.is_refused("/head", 404, Reason::NotFound, "expired").await;
    other.text("/head").await;
}

#[tokio::test]
async fn a_preview_wakes_its_sandbox_and_reaches_no_later_one_of_that_name() {
    let tenant = Tenant::new().await;
    start_application(&tenant).await;
    let visitor = Visitor::of(&tenant, APPLICATION).await;
    serve_hello(&tenant, "127.0.0.1", 80).await;
    let (mut socket, page) = (visitor.socket().await, Visitor::of(&tenant, 80).await);
    tenant.pause_sandbox("box").await.unwrap();
    in_time("the pause cuts it", socket.read_u8()).await.unwrap_err();
    assert_eq!(page.text("/").await, "hello\n");
    assert_eq!(tenant.state_of("box").await, State::Running);

    tenant.delete_sandbox("box", true).await.unwrap();
    start_application(&tenant).await;
    visitor.is_refused("/head", 404, Reason::NotFound, "is gone").await;

    let later = Visitor::of(&tenant, APPLICATION).await;
    later.text("/head").await;
    tenant.stop_sandbox("box").await.unwrap();
    later.is_refused("/head", 503, Reason::SandboxNotRunning, "stopped").await;
}

#[tokio::test]
#[ignore = "slow: it has a mesh of its own, and hundreds of connections"]
async fn previews_are_bounded_and_are_revoked_without_redis() {
    let tenant = Tenant::on(&Mesh::with(&[])).await;
    start_application(&tenant).await;
    let (visitor, before) =
        (Visitor::of(&tenant, APPLICATION).await, tenant.mesh.peak_memory("gateway"));
    let (mut endless, mut passed) = (visitor.get("/endless").await, 0);
    while passed < 128 * MIB {
        passed += endless.chunk().await.unwrap().unwrap().len() as u64;
    }
    drop(endless);
    assert!(tenant.mesh.peak_memory("gateway") - before < 32 * MIB);

    let mut open = Vec::new();
    while let response = visitor.get("/quiet").await
        && response.status() == StatusCode::OK
    {
        open.push(response);
        assert!(open.len() <= 96);
    }
    visitor.is_refused("/head", 503, Reason::LimitExceeded, "96 requests").await;
    tenant.connect_port("box", APPLICATION).await.unwrap();
    drop(open);
    let is_free = async || tenant.sh("box", "pidof cat || true").await.is_empty();
    eventually("visitors that go away free their places", is_free).await;

    tenant.sh("box", "rm /tmp/cut").await;
    tenant.mesh.take_down("redis");
    revoke_in_use(&tenant, &visitor).await;
}
