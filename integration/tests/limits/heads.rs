//! What the egress proxy reads of one connection. A relay in the sandbox lets the test be its client.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures::stream;
use http::{Request, Response};
use hyper::{client::conn::http2, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{
    sealed_and_capped,
    times::{SECOND, lasts},
    visitors::streams_offered,
};
use crate::{
    egress::{sealed::OUTSIDE, site::Site},
    harness::in_time,
    previews::serve,
};

const HEAD_BYTES: usize = 64 << 10;

/// Answers 200 to larger heads than the mock or the proxy takes.
async fn answer_all(listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().max_headers(1000).http2().max_header_list_size(1 << 20);
        let ok = service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
        tokio::spawn(async move { server.serve_connection(TokioIo::new(stream), ok).await });
    }
}

async fn status_in_http1(site: &Site, fields: String) -> u16 {
    let (mut port, mut line) = (site.connect_port("box", 7).await.unwrap(), [0; 12]);
    port.write_all(head(&fields).as_bytes()).await.unwrap();
    in_time("an answer", port.read_exact(&mut line)).await.unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

fn head(fields: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: api.test\r\n{fields}\r\n")
}

async fn status_in_http2(site: &Site, request: Request<Body>) -> u16 {
    let port = TokioIo::new(site.connect_port("box", 7).await.unwrap());
    let (mut client, connection) = http2::handshake(TokioExecutor::new(), port).await.unwrap();
    tokio::spawn(connection);
    in_time("an answer", client.send_request(request)).await.unwrap().status().as_u16()
}

#[test]
#[ignore = "slow: it starts a mesh of its own"]
fn a_head_ends_at_64_kib_or_256_fields_and_http2_keeps_its_own_limits() {
    sealed_and_capped(async |site| {
        tokio::spawn(answer_all(TcpListener::bind((OUTSIDE, 8080)).await.unwrap()));
        site.start_with("box", &["host: api.test, ports: [8080], methods: [GET]"]).await;
        serve(site, "box", 7, "exec nc -ll -p 7 -e nc api.test 8080").await;

        for (more, status) in [(0, 200), (1, 400)] {
            let value = "x".repeat(HEAD_BYTES - head("A: \r\n").len() + more);
            assert_eq!(status_in_http1(site, format!("A: {value}\r\n")).await, status);
            // `Host` is one of them.
            assert_eq!(status_in_http1(site, "A: x\r\n".repeat(255 + more)).await, status);
        }

        // HTTP/2 counts 32 bytes more for each field. Its library refuses the limit itself.
        let fields = [":methodGET", ":schemehttp", ":authorityapi.test", ":path/", "a"];
        let fixed: usize = fields.iter().map(|field| field.len() + 32).sum();
        for (bytes, status) in [(HEAD_BYTES - 1, 200), (HEAD_BYTES + 1, 431)] {
            let request = Request::get("http://api.test/").header("a", "x".repeat(bytes - fixed));
            assert_eq!(status_in_http2(site, request.body(Body::empty()).unwrap()).await, status);
        }

        let offered = streams_offered(site.connect_port("box", 7).await.unwrap());
        assert_eq!(in_time("it sends its settings", offered).await, Some(256));

        let endless = Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
        let request = Request::post("http://api.test/").body(endless).unwrap();
        let denied = async { assert_eq!(status_in_http2(site, request).await, 403) };
        lasts("a denial's wait for the body", 3 * SECOND, denied).await;
    });
}
