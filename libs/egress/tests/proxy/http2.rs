use std::future::poll_fn;

use bytes::Bytes;
use h2::{
    Reason, RecvStream, SendStream,
    client::{ResponseFuture, SendRequest},
    server::SendResponse,
};
use http::{HeaderMap, HeaderValue, Request, Response};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{
    guest::{Guest, INJECT, SECRET},
    talk::{Talk, noise},
    world::{Server, sealed},
};

type Accepted = (Request<RecvStream>, SendResponse<Bytes>);

/// Both ends of one connection.
struct Ends {
    client: SendRequest<Bytes>,
    /// Ends with the client's connection.
    driver: JoinHandle<Result<(), h2::Error>>,
    accepted: mpsc::UnboundedReceiver<Accepted>,
}

impl Ends {
    async fn of(
        client: impl Talk + Send + 'static,
        server: impl Future<Output: Talk + Send> + Send + 'static,
    ) -> Self {
        let (client, connection) =
            h2::client::Builder::new().data_frame_budget(1 << 30).handshake(client).await.unwrap();
        let (sender, accepted) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let handshake =
                h2::server::Builder::new().data_frame_budget(1 << 30).handshake(server.await);
            let mut server = handshake.await.unwrap();
            while let Some(Ok(stream)) = server.accept().await {
                sender.send(stream).ok();
            }
        });
        Self { client, driver: tokio::spawn(connection), accepted }
    }

    async fn opened(guest: &Guest<'_>, server: &Server) -> Self {
        let (client, server) = guest.pair(server, "h2").await;
        Self::of(client, async { server }).await
    }

    async fn send(&mut self, method: &str, url: &str) -> (ResponseFuture, SendStream<Bytes>) {
        let request = Request::builder().method(method).uri(url).header("te", "trailers");
        let mut client = self.client.clone().ready().await.unwrap();
        client.send_request(request.body(()).unwrap(), method != "POST").unwrap()
    }

    async fn accept(&mut self) -> Accepted {
        self.accepted.recv().await.unwrap()
    }

    async fn assert_refused(&mut self, url: &str, status: u16, why: &str) {
        let mut response = self.send("GET", url).await.0.await.unwrap();
        let text = String::from_utf8(read(response.body_mut(), usize::MAX).await).unwrap();
        assert!(response.status() == status && text.contains(why), "{response:?}: {text}");
    }
}

/// Reads `length` bytes, or to the end.
async fn read(body: &mut RecvStream, length: usize) -> Vec<u8> {
    let mut data = Vec::new();
    while data.len() < length {
        let Some(piece) = body.data().await.transpose().unwrap() else { break };
        body.flow_control().release_capacity(piece.len()).unwrap();
        data.extend_from_slice(&piece);
    }
    data
}

fn response(name: &str, value: &str) -> Response<()> {
    Response::builder().header(name, value).body(()).unwrap()
}

#[test]
fn grpc_streams_both_ways_with_the_credential() {
    sealed(async |world| {
        let (guest, server) = (Guest::injected(world).await, world.server(443, "h2").await);
        let mut ends = Ends::opened(&guest, &server).await;
        let (answer, mut upload) = ends.send("POST", "https://api.test/Chat").await;
        let (mut request, mut respond) = ends.accept().await;
        assert_eq!(request.headers()["authorization"], format!("Bearer {SECRET}"));
        assert_eq!((request.headers().len(), request.uri().path()), (2, "/Chat"));
        let mut download =
            respond.send_response(response("content-type", "application/grpc"), false).unwrap();
        let mut answer = answer.await.unwrap().into_body();
        let large = [&[0, 0, 0x50, 0, 0], &noise(0x50_0000)[..]].concat();
        for message in [&b"\0\0\0\0\x09sk-first-"[..], &large].map(Bytes::copy_from_slice) {
            upload.send_data(message.clone(), false).unwrap();
            assert!(read(request.body_mut(), message.len()).await == message);
            download.send_data(message.clone(), false).unwrap();
            assert!(read(&mut answer, message.len()).await == message);
        }
        // The server ends the call while the client could still send.
        let trailer = ("grpc-message".parse().unwrap(), HeaderValue::from_static(SECRET));
        download.send_trailers(HeaderMap::from_iter([trailer])).unwrap();
        drop((request, respond, download));
        let trailers = answer.trailers().await.unwrap().unwrap();
        assert_eq!(trailers["grpc-message"], "*".repeat(SECRET.len()));

        let (answer, _) = ends.send("HEAD", "https://api.test/").await;
        ends.accept().await.1.send_response(response("content-length", "9"), true).unwrap();
        assert_eq!(answer.await.unwrap().headers()["content-length"], "9");
        let event = guest.event(|event| event.action == "POST").await;
        assert!(event.sent_bytes > 0x50_0000 && event.received_bytes > 0x50_0000);
    });
}

#[test]
fn each_stream_is_decided_and_ended_by_itself() {
    sealed(async |world| {
        let (guest, server) = (Guest::injected(world).await, world.server(443, "h2").await);
        let mut ends = Ends::opened(&guest, &server).await;
        ends.assert_refused("https://other.test/", 403, "its connection is to api.test").await;

        let (_answer, mut upload) = ends.send("POST", "https://api.test/").await;
        let (_request, mut respond) = ends.accept().await;
        upload.send_reset(Reason::CANCEL);
        assert_eq!(poll_fn(|cx| respond.poll_reset(cx)).await.unwrap(), Reason::CANCEL);
        let (answer, _) = ends.send("GET", "https://api.test/").await;
        ends.accept().await.1.send_reset(Reason::ENHANCE_YOUR_CALM);
        assert_eq!(answer.await.unwrap_err().reason(), Some(Reason::ENHANCE_YOUR_CALM));

        let (cut, _cut) = (ends.send("GET", "https://api.test/cut").await.0, ends.accept().await);
        let (kept, mut server) =
            (ends.send("GET", "https://api.test/v1").await.0, ends.accept().await);
        let narrow = format!("{{ host: api.test, paths: [/v1], {INJECT} }}");
        guest.grant(&narrow, Some("sk-second")).await;
        assert!(cut.await.unwrap_err().is_reset());
        let mut body = server.1.send_response(response("echo", SECRET), false).unwrap();
        body.send_data(SECRET.into(), true).unwrap();
        let (mut kept, stars) = (kept.await.unwrap(), "*".repeat(SECRET.len()));
        assert_eq!(kept.headers()["echo"], stars);
        assert_eq!(read(kept.body_mut(), usize::MAX).await, stars.as_bytes());

        ends.assert_refused("https://api.test/cut", 403, "has the paths /v1").await;
        let _last = ends.send("GET", "https://api.test/v1").await;
        let (request, _respond) = ends.accept().await;
        assert_eq!(request.headers()["authorization"], "Bearer sk-second");
        guest.grant("", None).await;
        assert!(ends.accepted.recv().await.is_none());
        ends.driver.await.unwrap().ok();
    });
}

#[test]
fn without_tls_there_is_no_credential_and_without_a_server_a_reason() {
    sealed(async |world| {
        let (guest, server) = (Guest::injected(world).await, world.server(80, "h2").await);
        let client = guest.connect("api.test", 80).await;
        let mut ends = Ends::of(client, async move { server.plain().await }).await;
        let _sent = ends.send("GET", "http://api.test/").await;
        assert!(!ends.accept().await.0.headers().contains_key("authorization"));

        let client = guest.opened("api.test", "h2").await;
        let mut ends = Ends::of(client, std::future::pending::<tokio::net::TcpStream>()).await;
        ends.assert_refused("https://api.test/", 502, "cannot reach api.test:443").await;
    });
}

#[test]
fn a_refused_upload_ends_with_its_answer_and_no_reset() {
    sealed(async |world| {
        let (guest, server) = (Guest::injected(world).await, world.server(443, "h2").await);
        let relayed = Ends::opened(&guest, &server).await;
        let closed = guest.connect("api.test", 81).await;
        let closed = Ends::of(closed, std::future::pending::<tokio::net::TcpStream>()).await;
        for mut ends in [relayed, closed] {
            let (answer, mut upload) = ends.send("POST", "https://other.test/").await;
            // More than a window, so each part waits for the proxy to have read another.
            for _ in 0..128 {
                upload.reserve_capacity(16 << 10);
                let granted = poll_fn(|cx| upload.poll_capacity(cx)).await;
                upload.send_data(vec![0; granted.unwrap().unwrap()].into(), false).unwrap();
            }
            upload.send_data(Bytes::new(), true).unwrap();
            assert_eq!(answer.await.unwrap().status(), 403);
        }
    });
}

#[test]
fn a_burst_of_small_messages_waits_for_a_slow_reader() {
    sealed(async |world| {
        let (guest, server) = (Guest::injected(world).await, world.server(443, "h2").await);
        let mut ends = Ends::opened(&guest, &server).await;
        let (answer, upload) = ends.send("POST", "https://api.test/").await;
        let (request, mut respond) = ends.accept().await;
        let download = respond.send_response(response("content-type", "application/grpc"), false);
        let (answer, message) = (answer.await.unwrap(), b"\0\0\0\0\x05hello");
        for (mut sender, mut reader) in
            [(upload, request.into_body()), (download.unwrap(), answer.into_body())]
        {
            for left in (0..20_000).rev() {
                sender.send_data(Bytes::from_static(message), left == 0).unwrap();
            }
            assert!(read(&mut reader, usize::MAX).await == message.repeat(20_000));
        }
    });
}
