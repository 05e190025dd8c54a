//! What passes through a preview, and what does not.

use std::net::Ipv4Addr;

use berth_api::{Reason, limits::MIB};
use bytes::Bytes;
use futures::{StreamExt, future, stream};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use reqwest::{Body, Method};
use tokio::{net::TcpStream, sync::oneshot};

use super::{APPLICATION, Visitor, serve_hello, start_application};
use crate::harness::{Tenant, in_time};

#[tokio::test]
async fn a_preview_reaches_a_server_on_either_loopback_and_says_when_nothing_listens() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let mut origins = Vec::new();
    for (port, address) in [(3000, "127.0.0.1"), (3001, "[::1]")] {
        let visitor = Visitor::of(&tenant, port).await;
        let cause = format!("nothing listens on port {port}");
        visitor.is_refused("/", 502, Reason::PortClosed, &cause).await;
        serve_hello(&tenant, address, port).await;
        assert_eq!(future::join_all([(); 8].map(|()| visitor.text("/"))).await, ["hello\n"; 8]);
        let head = visitor.request(Method::HEAD, "/").send().await.unwrap();
        assert_eq!(head.headers()["content-length"], "6");
        origins.push(visitor.url.origin());
    }
    assert_ne!(origins[0], origins[1]);

    let mut stranger = Visitor::of(&tenant, 3000).await;
    for host in [&format!("{}0.localhost", stranger.token()), "localhost"] {
        stranger.url.set_host(Some(host)).unwrap();
        stranger.is_refused("/", 404, Reason::NotFound, "unknown").await;
    }
}

#[tokio::test]
async fn an_application_gets_http_and_websockets_but_no_credential_of_berths() {
    let tenant = Tenant::new().await;
    start_application(&tenant).await;
    let visitor = Visitor::of(&tenant, APPLICATION).await;
    credentials_stay_outside(&tenant, &visitor).await;
    bodies_pass_as_they_come(&visitor).await;
    http2_is_served(&visitor).await;
    visitor.socket().await;

    let login = visitor.get("/login").await;
    let next = visitor.url.join(login.headers()["location"].to_str().unwrap()).unwrap();
    assert_eq!(next, visitor.url.join("/head").unwrap());
    assert_eq!(login.headers()["set-cookie"], "a=1");
    assert_eq!(login.headers()["referrer-policy"], "same-origin");

    visitor.is_refused("/garbage", 502, Reason::PortClosed, "no answer in HTTP").await;
    // The gateway may learn of the cut before it has sent the head.
    let short = async { visitor.request(Method::GET, "/short").send().await?.text().await };
    short.await.unwrap_err();

    for log in tenant.mesh.dev.directory.join("logs").read_dir().unwrap() {
        let text = std::fs::read(log.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&text).contains(visitor.token()));
    }
}

async fn credentials_stay_outside(tenant: &Tenant, visitor: &Visitor) {
    let admin = &tenant.mesh.dev.manifest.admin_token;
    for (token, passes) in [(&*tenant.token, false), (admin, false), ("the-apps-own", true)] {
        let request = visitor
            .request(Method::GET, "/head?a=1")
            .bearer_auth(token)
            .header("origin", visitor.url.origin().ascii_serialization())
            .header("referer", visitor.url.as_str())
            .header("x-forwarded-host", visitor.url.authority())
            .header("cookie", "session=1");
        let seen = request.send().await.unwrap().text().await.unwrap();
        let kept = ["GET /head?a=1", "Host: localhost:8000", "Origin: http://localhost:8000"];
        for line in kept.into_iter().chain(["Cookie: session=1"]) {
            assert!(seen.lines().any(|found| found == line), "{seen}");
        }
        assert_eq!(seen.contains(token), passes, "{seen}");
        assert!(
            !seen.contains(visitor.token()) && !seen.to_lowercase().contains("berth"),
            "{seen}"
        );
    }
}

async fn bodies_pass_as_they_come(visitor: &Visitor) {
    let mut quiet = visitor.get("/quiet").await;
    assert_eq!(in_time("a first line", quiet.chunk()).await.unwrap().unwrap(), "first\n");

    // The second half is sent only once some of the first has come back.
    let (half, (go_on, may_go_on)) = (Bytes::from(vec![7; 4 * MIB as usize]), oneshot::channel());
    let halves = stream::iter([Ok(half.clone())]).chain(stream::once(may_go_on));
    let request = visitor.request(Method::POST, "/echo").header("content-length", 8 * MIB);
    let echo = async {
        let mut echo = request.body(Body::wrap_stream(halves)).send().await.unwrap();
        let first = echo.chunk().await.unwrap().unwrap();
        go_on.send(half).unwrap();
        first.len() + echo.bytes().await.unwrap().len()
    };
    assert_eq!(in_time("the echo", echo).await as u64, 8 * MIB);
}

async fn http2_is_served(visitor: &Visitor) {
    let port = TcpStream::connect((Ipv4Addr::LOCALHOST, visitor.url.port().unwrap())).await;
    let shake = hyper::client::conn::http2::handshake;
    let (mut sender, connection) =
        shake(TokioExecutor::new(), TokioIo::new(port.unwrap())).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::get(visitor.url.join("/head").unwrap().as_str());
    let request = request.header("cookie", "a=1").header("cookie", "b=2");
    let response = sender.send_request(request.body(Empty::<Bytes>::new()).unwrap()).await.unwrap();
    let seen = String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap();
    assert!(seen.starts_with("GET /head\n") && seen.contains("Cookie: a=1; b=2\n"), "{seen}");
    assert!(!seen.contains(visitor.token()), "{seen}");
}
