//! What visitors, who need no key, may take of a gateway.

use std::{pin::pin, time::Duration};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{
    Capped,
    times::{SECOND, lasts},
};
use crate::{
    harness::{Mesh, NO_TIMER, in_time},
    previews::{Visitor, serve, serve_hello},
};

#[tokio::test]
#[ignore = "slow: it has a mesh of its own, and ten thousand connections"]
async fn the_visitor_after_ten_thousand_waits_for_a_place() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let tenant = Capped::on(&Mesh::with(&[])).await;
    let address = tenant.mesh.dev.manifest.previews["gateway"];
    let connect = async || TcpStream::connect(address).await.unwrap();
    let visit = async || {
        let mut visitor = connect().await;
        visitor.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
        visitor.read_u8().await.unwrap();
    };

    let mut silent = Vec::new();
    for count in 1..=10_000 {
        // An answer shows that all before it were accepted, so the backlog never fills.
        if count % 100 == 0 {
            let answered = timeout(Duration::from_secs(30), visit()).await;
            answered.expect("a visitor within the limit needs no idle one to be closed");
        }
        silent.push(connect().await);
    }
    let mut past = pin!(visit());
    timeout(Duration::from_secs(1), &mut past).await.expect_err("there is no place for it");
    silent.pop();
    in_time("it gets the place", past).await;
}

#[tokio::test]
async fn a_connection_is_offered_128_streams_for_visits_and_ten_thousand_for_calls() {
    let tenant = Capped::new().await;
    let manifest = &tenant.mesh.dev.manifest;
    let (visits, calls) = (manifest.previews["gateway"], manifest.processes["gateway"].address);
    for (address, most) in [(visits, 128), (calls, 10_000)] {
        let connection = TcpStream::connect(address).await.unwrap();
        assert_eq!(in_time("it sends its settings", streams_offered(connection)).await, Some(most));
    }
}

#[tokio::test]
#[ignore = "slow: it waits for five seconds"]
async fn the_request_after_ninety_six_waits_five_seconds_for_a_place() {
    let tenant = Capped::with_box().await;
    let answer = r"printf 'HTTP/1.1 200 OK\r\n\r\n'; while read -r line; do :; done";
    tenant.put("box", "answer", format!("read -r line; {answer}").as_bytes()).await;
    serve(&tenant, "box", 80, "exec nc -ll -p 80 -e sh answer").await;
    let (visitor, mut open) = (Visitor::of(&tenant, 80).await, Vec::new());
    for _ in 0..96 {
        open.push(visitor.get("/").await.error_for_status().unwrap());
    }
    let past = async {
        assert_eq!(visitor.get("/").await.headers()["x-berth-reason"], "LIMIT_EXCEEDED");
    };
    lasts("the wait for a place", 5 * SECOND, past).await;
}

#[tokio::test]
#[ignore = "slow: it takes the policy service of a mesh of its own"]
async fn a_preview_outlasts_the_policy_service_by_three_seconds() {
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.sandbox("box").await;
    serve_hello(&tenant, "127.0.0.1", 80).await;
    let visitor = Visitor::of(&tenant, 80).await;

    // The gateway last hears of it between these two times, however slow the machine is.
    let earliest = Instant::now();
    assert_eq!(visitor.get("/").await.status(), 200);
    tenant.mesh.take_down("policy");
    let latest = Instant::now();
    let refusal = loop {
        let (sent, answer) = (latest.elapsed(), visitor.get("/").await);
        if answer.status() != 200 {
            break answer;
        }
        assert!(sent <= 3 * SECOND, "a request was let in after {sent:?}");
        sleep(SECOND / 10).await;
    };
    assert!(earliest.elapsed() >= 3 * SECOND, "refused after {:?}", earliest.elapsed());
    assert_eq!(refusal.status(), 503);
    assert_eq!(refusal.headers()["x-berth-reason"], "UNAVAILABLE");
    tenant.mesh.bring_up("policy");
    tenant.mesh.await_service("policy").await;
}

/// `MAX_CONCURRENT_STREAMS`, from the `SETTINGS` frame that a server of HTTP/2 begins with.
pub async fn streams_offered(mut connection: impl AsyncRead + AsyncWrite + Unpin) -> Option<u32> {
    connection.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
    let mut head = [0; 9];
    connection.read_exact(&mut head).await.unwrap();
    assert_eq!(head[3], 4, "{head:?} does not begin a SETTINGS frame");
    for _ in 0..u32::from_be_bytes([0, head[0], head[1], head[2]]) / 6 {
        let id = connection.read_u16().await.unwrap();
        let value = connection.read_u32().await.unwrap();
        if id == 3 {
            return Some(value);
        }
    }
    None
}
