use berth_api::policy::v1::audit_event::{Kind, Verdict};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    guest::{Guest, secure},
    talk::{Talk, assert_refused, get, noise},
    world::sealed,
};

#[test]
fn tls_is_passed_through_untouched() {
    sealed(async |world| {
        let guest = Guest::new(world, "{ host: '*.wild.test' }").await;
        let (server, stream) =
            (world.server(443, "h2").await, guest.connect("a.wild.test", 443).await);
        let (client, mut server) =
            tokio::join!(secure(stream, "a.wild.test", "h2", &world.public), server.secure());
        let mut client = client.unwrap();
        client.say("ping").await;
        server.hear("ping").await;
        drop((client, server));
        let event = guest.event(|event| event.kind() == Kind::Connection).await;
        assert_eq!(
            (event.verdict(), &*event.rule),
            (Verdict::Allowed, "egress[0] (host *.wild.test)")
        );
    });
}

#[test]
fn plain_tcp_is_carried_and_counted_whoever_speaks_first() {
    sealed(async |world| {
        let rules = "{ cidr: 192.0.2.0/28, ports: [5432] }, { host: api.test, ports: [5432] }";
        let (guest, server) = (Guest::new(world, rules).await, world.server(5432, "h2").await);
        let data = noise(16 << 20);
        for host in ["192.0.2.7", "api.test"] {
            let mut client = guest.connect(host, 5432).await;
            let mut server = server.plain().await;
            server.say("hi").await;
            client.hear("hi").await;
            let upload = async {
                client.say(&data).await;
                client.shutdown().await.unwrap();
                let mut back = Vec::new();
                client.read_to_end(&mut back).await.unwrap();
                assert!(back == data);
            };
            let echo = async {
                let mut came = Vec::new();
                server.read_to_end(&mut came).await.unwrap();
                server.say(came).await;
                drop(server);
            };
            tokio::join!(upload, echo);
            let event = guest.event(|event| event.target == host).await;
            assert_eq!((event.sent_bytes, event.received_bytes), (16 << 20, (16 << 20) + 2));
        }

        let mut client = guest.connect("api.test", 5432).await;
        let mut server = server.plain().await;
        server.say("hi").await;
        client.hear("hi").await;
        client.say(get("other.test", "/")).await;
        assert!(client.is_reset().await && server.read_u8().await.is_err());
    });
}

#[test]
fn plain_http_is_checked_at_every_request() {
    sealed(async |world| {
        let (guest, server) = (Guest::injected(world).await, world.server(80, "h2").await);
        for rules in [None, Some("{ host: api.test }")] {
            if let Some(rules) = rules {
                guest.grant(rules, None).await;
            }
            let (mut client, body) = (guest.connect("api.test", 80).await, noise(1 << 20));
            client.say(get("api.test", "/")).await;
            let mut server = server.plain().await;
            assert_eq!(server.head().await, get("api.test", "/"));
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
            let sent = [head.as_bytes(), &body].concat();
            let mut came = vec![0; sent.len()];
            tokio::join!(server.say(&sent), client.read_exact(&mut came)).1.unwrap();
            assert!(came == sent);
            let said = client.ask(&get("api.test", "http://other.test/")).await;
            assert_refused(&said, 403, "other.test");
            assert!(server.read_u8().await.is_err());
        }
    });
}

#[test]
fn tightening_and_release_cut_what_is_no_longer_allowed() {
    sealed(async |world| {
        let mut guest = Guest::new(world, "{ cidr: 192.0.2.0/28, ports: [9] }").await;
        let server = world.server(9, "h2").await;
        let (mut cut, mut download) = (guest.connect("192.0.2.7", 9).await, server.plain().await);
        let (mut kept, mut other) = (guest.connect("192.0.2.8", 9).await, server.plain().await);
        let data = noise(1 << 20);
        let flood = async { while download.write_all(&data).await.is_ok() {} };
        let tighten = async {
            cut.hear(&data[..9]).await;
            guest.grant("{ cidr: 192.0.2.8, ports: [9] }", None).await;
        };
        tokio::join!(flood, tighten);
        assert!(cut.is_reset().await);
        let event = guest.event(|event| event.message.starts_with("it was cut")).await;
        assert!(event.verdict() == Verdict::Denied && event.received_bytes > 0);

        other.say("still").await;
        kept.hear("still").await;
        guest.admission = None;
        assert!(kept.is_reset().await);
        assert_eq!(guest.event(|event| event.target == "192.0.2.8").await.received_bytes, 5);
    });
}

#[test]
fn a_new_process_has_the_latest_grant_and_knows_old_addresses() {
    sealed(async |world| {
        let guest = Guest::new(world, "{ host: '*.test' }").await;
        let server = world.server(80, "h2").await;
        let (wild, api) = (guest.look_up("a.wild.test").await, guest.look_up("api.test").await);
        let mut witness = guest.connect("a.wild.test", 80).await;
        let _dialled = server.plain().await;
        kill_process(Pid::from_raw(world.pid()).unwrap(), Signal::KILL).unwrap();
        assert!(witness.is_reset().await);
        guest.grant("{ host: '*.wild.test' }", None).await;

        let mut client = guest.dial((wild.unwrap(), 80)).await.unwrap();
        client.say(get("a.wild.test", "/")).await;
        server.plain().await.hear(get("a.wild.test", "/")).await;
        let said = guest.dial((api.unwrap(), 80)).await.unwrap().ask(&get("api.test", "/")).await;
        assert_refused(&said, 403, "no rule allows api.test");
    });
}
