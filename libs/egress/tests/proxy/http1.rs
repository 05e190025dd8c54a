use std::io::{Read, Write};

use berth_api::policy::v1::audit_event::Verdict;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    guest::{Guest, INJECT, SECRET},
    talk::{Talk, assert_refused, chunk, get, noise},
    world::sealed,
};

const H1: &str = "http/1.1";
const EMPTY: &str = "HTTP/1.1 204 No Content\r\n\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// `head` as the server is to see it.
fn with(head: &str, secret: &str) -> String {
    head.replacen("\r\n\r\n", &format!("\r\nAuthorization: Bearer {secret}\r\n\r\n"), 1)
}

#[test]
fn only_the_credential_differs_and_nothing_is_buffered() {
    sealed(async |world| {
        let (guest, server) = (Guest::injected(world).await, world.server(443, H1).await);
        let (mut client, mut server) = guest.pair(&server, H1).await;

        let head = "HEAD /a?b=%2f HTTP/1.1\r\nhOst:api.test\r\nX-a:  1\r\nX-b: 2\r\nx-A: 3\r\n\r\n";
        let answer = "HTTP/1.1 200 Fine\r\ncontent-LENGTH: 9\r\n\r\n";
        client.say(head).await;
        assert_eq!(server.head().await, with(head, SECRET));
        server.say(answer).await;
        client.hear(answer).await;
        let event = guest.event(|event| event.action == "HEAD").await;
        assert_eq!((event.verdict(), event.status), (Verdict::Injected, 200));
        assert_eq!((&*event.path, &*event.secrets), (&b"/a"[..], &["token".to_owned()][..]));
        assert_eq!(event.received_bytes, answer.len() as u64);

        // As git pushes: in chunks, while the server tells of its progress.
        let head = "POST / HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\n\
            Transfer-Encoding: chunked\r\n\r\n";
        client.say(head).await;
        assert_eq!(server.head().await, with(head, SECRET));
        server.say(format!("HTTP/1.1 100 Continue\r\n\r\n{CHUNKED}")).await;
        client.hear(format!("HTTP/1.1 100 Continue\r\n\r\n{CHUNKED}")).await;
        for text in ["data: 1\n\n", "no line ends", "data: 2\n\n"] {
            client.say(chunk(text)).await;
            assert_eq!(server.chunks(text.len()).await, text.as_bytes());
            server.say(chunk(text)).await;
            assert_eq!(client.chunks(text.len()).await, text.as_bytes());
        }
        let pack = noise(4 << 20);
        let rest = [b"400000\r\n", &pack[..], b"\r\n0\r\n\r\n"].concat();
        assert!(tokio::join!(client.say(rest), server.chunks(usize::MAX)).1 == pack);
        server.say("0\r\nSum: 1\r\n\r\n").await;
        client.hear("0\r\nSum: 1\r\n\r\n").await;

        let head =
            "GET / HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
        let answer = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n";
        client.say(head).await;
        assert_eq!(server.head().await, with(head, SECRET));
        server.say(answer).await;
        client.hear(answer).await;
        client.say(b"\x89\x80mask").await;
        server.hear(b"\x89\x80mask").await;
        // It would be held for good, were it not the end of a message.
        server.say(b"\x81\x09sk-first-").await;
        client.hear(b"\x81\x09sk-first-").await;
        server.say([b"\x81\x13", SECRET.as_bytes()].concat()).await;
        client.hear([&b"\x81\x13"[..], &[b'*'; 0x13]].concat()).await;
        server.shutdown().await.unwrap();
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    });
}

#[test]
fn rotation_and_revocation_reach_a_kept_connection() {
    sealed(async |world| {
        let (guest, listener) = (Guest::injected(world).await, world.server(443, H1).await);
        let (mut client, mut server) = guest.pair(&listener, H1).await;
        let (rules, request) = (format!("{{ host: api.test, {INJECT} }}"), get("api.test", "/"));
        for secret in [SECRET, "sk-second-012345678"] {
            guest.grant(&rules, Some(secret)).await;
            client.say(with(&with(&request, "mine"), "also mine")).await;
            assert_eq!(server.head().await, with(&request, secret));
            server.say(format!("HTTP/1.1 204 {secret}\r\nOld: {SECRET}\r\n\r\n")).await;
            client.hear(format!("HTTP/1.1 204 {0}\r\nOld: {0}\r\n\r\n", "*".repeat(19))).await;
        }

        let basic = "{ host: api.test, inject: { username: git, password: '{secret:token}' } }";
        guest.grant(basic, Some("hunter2")).await;
        client.say(&request).await;
        assert!(server.head().await.contains("\r\nAuthorization: Basic Z2l0Omh1bnRlcjI=\r\n"));
        server.say(CHUNKED.to_owned() + &chunk("Basic Z2l0Omh1bnRlcjI=\n")).await;
        client.hear(CHUNKED).await;
        assert_eq!(client.chunks(23).await, b"Basic ****************\n");

        let (idle, _server) = guest.pair(&listener, H1).await;
        guest.grant(basic, None).await;
        assert!(client.is_reset().await);
        assert_refused(&idle.ask(&request).await, 403, r#"secret "token" does not exist"#);
    });
}

#[test]
fn a_request_gets_no_more_than_its_rule_gives() {
    sealed(async |world| {
        let rules = format!(
            "{{ host: api.test, methods: [GET, TRACE], paths: [/v1], {INJECT} }}, \
             {{ host: api.test, paths: [/open] }}, {{ host: other.test, methods: [GET] }}"
        );
        let (guest, listener) = (Guest::new(world, &rules).await, world.server(443, H1).await);
        for (request, status, why) in [
            (get("other.test", "/v1"), 403, "its connection is to api.test"),
            (get("api.test", "https://other.test/v1"), 403, "its connection is to api.test"),
            (get("api.test", "/v2"), 403, "has the paths /v1"),
            (get("api.test", "/v1/%2e%2e/v2"), 403, "could be read as having .."),
            (get("api.test", "/v1").replace("GET", "PUT"), 403, "has the methods GET"),
            (get("api.test", "other.test:443").replace("GET", "CONNECT"), 403, "CONNECT"),
            (get("api.test", "/v1").replace("\n\r", "\nContent-Length: 9\r\n\r"), 400, "no body"),
            ("GET /v1 HTTP/1.0\r\n\r\n".into(), 400, "names no host"),
            ("\0\r\n\r\n".into(), 400, "cannot be read"),
        ] {
            let (client, mut server) = guest.pair(&listener, H1).await;
            assert_refused(&client.ask(&request).await, status, why);
            assert!(server.read_u8().await.is_err());
        }
        for (host, request) in [
            ("api.test", get("api.test", "/open")),
            ("api.test", get("api.test", "/v1").replace("GET", "TRACE")),
            ("other.test", get("other.test", "/v1")),
        ] {
            let (mut client, mut server) = tokio::join!(guest.opened(host, H1), listener.secure());
            client.say(&request).await;
            assert_eq!(server.head().await, request);
            server.say(EMPTY).await;
            client.hear(EMPTY).await;
        }
    });
}

#[test]
fn an_echo_is_masked_across_chunks_and_inside_gzip() {
    sealed(async |world| {
        let (guest, server) = (Guest::injected(world).await, world.server(443, H1).await);
        let (mut client, mut server) = guest.pair(&server, H1).await;
        let (request, stars) = (get("api.test", "/"), "*".repeat(SECRET.len()));
        client.say(request.repeat(3)).await;

        server.head().await;
        server.say(CHUNKED.to_owned() + &chunk(&format!("is {}", &SECRET[..10]))).await;
        client.hear(CHUNKED).await;
        assert_eq!(client.chunks(3).await, b"is ");
        server.say(chunk(&SECRET[10..]) + &chunk("")).await;
        assert_eq!(client.chunks(usize::MAX).await, stars.as_bytes());

        let mut packed = GzEncoder::new(Vec::new(), Compression::best());
        packed.write_all(SECRET.repeat(9).as_bytes()).unwrap();
        let packed = packed.finish().unwrap();
        let head = |coding| {
            format!(
                "HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\nContent-Length: {}\r\n\r\n",
                packed.len()
            )
        };
        server.head().await;
        server.say([head("gzip").as_bytes(), &packed].concat()).await;
        assert!(client.head().await.contains("Transfer-Encoding: chunked"));
        let mut text = String::new();
        GzDecoder::new(&client.chunks(usize::MAX).await[..]).read_to_string(&mut text).unwrap();
        assert_eq!(text, stars.repeat(9));

        server.head().await;
        server.say(head("br")).await;
        assert_refused(&client.ask("").await, 502, "cannot be masked");
    });
}

#[test]
fn an_early_answer_and_either_end_of_a_connection_get_through() {
    sealed(async |world| {
        let (guest, listener) = (Guest::injected(world).await, world.server(443, H1).await);
        let (mut client, mut server) = guest.pair(&listener, H1).await;
        client.say("PUT / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 999\r\n\r\nsome").await;
        server.head().await;
        server.hear("some").await;
        let answer = "HTTP/1.1 413 Too Large\r\nConnection: close\r\n\r\nless, please";
        server.say(answer).await;
        server.shutdown().await.unwrap();
        assert_eq!(client.ask("").await, answer);

        let (mut client, mut server) = guest.pair(&listener, H1).await;
        client.say(get("api.test", "/")).await;
        server.head().await;
        drop(client);
        assert!(server.read_u8().await.is_err());

        let (mut client, server) = guest.pair(&listener, H1).await;
        drop(server);
        assert!(client.read_u8().await.is_err());
    });
}

#[test]
fn no_request_follows_a_body_that_the_server_may_not_have_read() {
    sealed(async |world| {
        let (guest, listener) = (Guest::injected(world).await, world.server(443, H1).await);
        for (method, status) in [("GET", 200), ("POST", 404)] {
            let (client, mut server) = guest.pair(&listener, H1).await;
            let first =
                format!("{method} / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 3\r\n\r\nPUT");
            let serve = async {
                server.through("PUT").await;
                server.say(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n")).await;
                server.read_u8().await
            };
            let both = first + &get("api.test", "/");
            let (answer, more) = tokio::join!(client.ask(&both), serve);
            assert!(answer.contains("Connection: close") && more.is_err(), "{answer}");
        }
    });
}
