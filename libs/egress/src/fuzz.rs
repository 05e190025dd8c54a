//! What must hold of all that reads a guest's bytes, whatever they are and however they are split. The
//! property tests and `berth-fuzz` both run it.

use std::{
    io,
    net::Ipv4Addr,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use http::{HeaderValue, Method};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    runtime::{Builder, Runtime},
};

use crate::{
    body::Source,
    dns,
    head::{Fields, Request, Response},
    leaf::CRYPTO,
    opening::{Opening, Sniffer},
    wire::Reader,
};

pub(crate) const CHUNKED: &str = "POST /a?b HTTP/1.1\r\nHost: api.test\r\nauthorization: own\r\n\
    Transfer-Encoding: chunked\r\n\r\n3;x=y\r\nabc\r\n1\r\nd\r\n0\r\nSum: 1\r\n\r\n";

/// Whether `data` is a hello, a request, a response or a lookup.
pub fn check(data: &[u8]) -> bool {
    let packets = Vec::from_iter(data.chunks(1 + data.len() / 7));
    let (opening, request) = (sniff(&[data]), read(&[data]).ok());
    assert_eq!(sniff(&packets), opening);
    assert_eq!(read(&packets).ok(), request);
    if let Some([head, ..]) = &request {
        assert_ne!(opening, "opaque", "a request passes for another protocol");
        check_sent(head);
    }
    let response = Response::parse(&data.to_vec().into()).and_then(|it| it.framing(&Method::GET));
    let mut asked = false;
    let reply = dns::reply(data, |_| Some(Ipv4Addr::LOCALHOST).inspect(|_| asked = true));
    assert!(reply.is_none_or(|reply| reply.len() <= 512));
    opening.starts_with("tls") || request.is_some() || response.is_some() || asked
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![
        hello(),
        CHUNKED.into(),
        b"GET http://api.test:80/a HTTP/1.0\nContent-Length: 1\n\na".into(),
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n".into(),
        b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x03api\x04test\0\0\x01\0\x01".into(),
    ]
}

/// For `api.test`.
pub(crate) fn hello() -> Vec<u8> {
    let config = ClientConfig::builder_with_provider(CRYPTO.clone());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    let client = ClientConnection::new(Arc::new(config), "api.test".try_into().unwrap());
    let mut hello = Vec::new();
    client.unwrap().write_tls(&mut hello).unwrap();
    hello
}

pub(crate) fn sniff(pieces: &[&[u8]]) -> String {
    let mut sniffer = Sniffer::default();
    match pieces.iter().find_map(|piece| sniffer.feed(piece)) {
        Some(Opening::Tls(hello)) => format!("tls {:?}", hello.client_hello().server_name()),
        Some(Opening::Http1) => "http1".into(),
        Some(Opening::Http2) => "http2".into(),
        Some(Opening::Opaque) => "opaque".into(),
        Some(Opening::Malformed(_)) => "malformed".into(),
        None => "undecided".into(),
    }
}

/// The head, the body and the trailers, as they would be sent on.
pub(crate) fn read(pieces: &[&[u8]]) -> Result<[Vec<u8>; 3], String> {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().build().unwrap());
    let mut stream: Box<dyn AsyncRead + Send + Sync + Unpin> = Box::new(tokio::io::empty());
    for piece in pieces {
        stream = Box::new(stream.chain(io::Cursor::new(piece.to_vec())));
    }
    let mut reader = Reader::of(stream);
    let message = RUNTIME.block_on(async {
        let request = Request::parse(&reader.head().await?).map_err(io::Error::other)?;
        let (mut body, mut data) = (reader.body(request.framing), Vec::new());
        while let Some(piece) = body.next().await? {
            data.extend(piece);
        }
        io::Result::Ok([request.lines.encode().into(), data, body.trailers.encode().into()])
    });
    message.map_err(|error| error.to_string())
}

/// With a secret put in, the server reads what was decided on.
pub(crate) fn check_sent(head: &[u8]) {
    let mut decided = Request::parse(&Bytes::copy_from_slice(head)).unwrap();
    decided.lines.set("Authorization", HeaderValue::from_static("ours"));
    let sent = decided.lines.encode();
    assert!(sent.windows(2).all(|pair| (pair[0] == b'\r') == (pair[1] == b'\n')));
    let Request { method, path, authorities, framing, lines, .. } = Request::parse(&sent).unwrap();
    assert_eq!(lines.list("authorization"), Some("ours".into()));
    assert_eq!(
        (method, path, authorities, framing),
        (decided.method, decided.path, decided.authorities, decided.framing)
    );
}
