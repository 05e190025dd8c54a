use berth_api::policy::v1::audit_event::{Kind, Verdict};
use tokio::{io::AsyncReadExt, net::UdpSocket};

use crate::{
    guest::{Guest, INJECT, answer, query, secure},
    talk::{Talk, assert_refused, get},
    world::sealed,
};

#[test]
fn with_no_policy_nothing_goes_out() {
    sealed(async |world| {
        let (guest, server) = (Guest::admitted(world), world.server(80, "h2").await);
        assert_eq!(guest.look_up("api.test").await, None);
        let said = guest.connect("192.0.2.1", 80).await.ask(&get("api.test", "/a?key=1")).await;
        assert_refused(&said, 403, "no policy is in force");
        let mut other = guest.connect("192.0.2.1", 80).await;
        other.say("SSH-2.0-test\r\n").await;
        assert!(other.is_reset().await && server.heard_nothing());
        let event = guest.event(|event| event.kind() == Kind::Request).await;
        assert_eq!((event.verdict(), event.status), (Verdict::Denied, 403));
        assert_eq!(
            (&*event.target, &*event.action, &*event.path),
            ("192.0.2.1", "GET", &b"/a"[..])
        );
        assert_eq!(["Uid", "NoNewPrivs"].map(|field| world.status(field)), ["65534", "1"]);
        assert_eq!(world.status("CapBnd"), "0".repeat(16));
    });
}

#[test]
fn no_lookup_reaches_the_resolver() {
    sealed(async |world| {
        let resolver = std::net::UdpSocket::bind("127.0.0.1:53").unwrap();
        resolver.set_nonblocking(true).unwrap();
        let guest = Guest::new(world, "{ host: unlisted.test }").await;
        assert_eq!(guest.look_up("payload.evil.test").await, None);
        let address = guest.look_up("Unlisted.test").await;
        let (mut stream, query) = (guest.connect("192.0.2.53", 53).await, query("unlisted.test"));
        stream.say([&(query.len() as u16).to_be_bytes()[..], &query].concat()).await;
        let mut reply = vec![0; stream.read_u16().await.unwrap().into()];
        stream.read_exact(&mut reply).await.unwrap();
        assert_eq!(answer(&reply), address);
        let event = guest.event(|event| event.kind() == Kind::Lookup).await;
        assert_eq!((event.verdict(), &*event.target), (Verdict::Denied, "payload.evil.test"));
        assert!(resolver.recv(&mut [0; 512]).is_err());

        // It is the resolver that a connection's name goes to.
        let resolver = UdpSocket::from_std(resolver).unwrap();
        let mut stream = guest.connect("unlisted.test", 80).await;
        stream.say(get("unlisted.test", "/")).await;
        resolver.recv(&mut [0; 512]).await.unwrap();
    });
}

#[test]
fn a_denial_says_why() {
    sealed(async |world| {
        let rules = "{ host: '*.test' }, { cidr: 0.0.0.0/0, ports: [80] }";
        let (guest, server) = (Guest::new(world, rules).await, world.server(80, "h2").await);
        let _mesh = world.server(443, "h2").await;
        world.proxy.shun(vec!["192.0.2.1:443".parse().unwrap()]);
        guest.grant(rules, None).await;
        for (to, port, named, status, why) in [
            ("private.test", 80, "private.test", 403, "is private or blocked"),
            ("blocked.test", 80, "blocked.test", 403, "is private or blocked"),
            ("192.0.2.99", 80, "api.test", 403, "is private or blocked"),
            ("198.18.0.1", 80, "api.test", 403, "is private or blocked"),
            ("198.19.0.1", 80, "api.test", 403, "stands for no name"),
            ("api.test", 443, "api.test", 403, "one of the mesh's own"),
            ("api.test", 81, "api.test", 403, "has the ports 80, 443"),
            ("api.test", 80, "other.test", 403, "its connection is to api.test"),
            ("api.test", 80, "api.test\r\nHost: other.test", 403, "its connection is to api.test"),
            ("api.test", 80, "api.test\r\nContent-Length: x", 400, "not one number"),
        ] {
            let said = guest.connect(to, port).await.ask(&get(named, "/")).await;
            assert_refused(&said, status, why);
            guest
                .event(|it| {
                    it.target == to && it.verdict() == Verdict::Denied && it.message.contains(why)
                })
                .await;
        }
        assert!(server.heard_nothing());
        drop(server);
        let said = guest.connect("api.test", 80).await.ask(&get("api.test", "/")).await;
        assert_refused(&said, 502, "egress failed: cannot reach api.test:80");
    });
}

#[test]
fn tls_goes_only_to_the_host_that_it_names() {
    sealed(async |world| {
        let rules = format!("{{ host: api.test }}, {{ host: impostor.test, {INJECT} }}");
        let (guest, server) =
            (Guest::new(world, &rules).await, world.server(443, "http/1.1").await);
        let stream = guest.connect("api.test", 443).await;
        let error = secure(stream, "other.test", "http/1.1", &world.public).await.unwrap_err();
        assert!(error.to_string().contains("AccessDenied"), "{error}");
        guest.event(|event| event.message.contains("other.test")).await;
        assert!(server.heard_nothing());

        let (client, handshake) = tokio::join!(guest.opened("impostor.test", "http/1.1"), async {
            server.tls.accept(server.plain().await).await
        });
        assert!(handshake.is_err());
        let said = client.ask(&get("impostor.test", "/")).await;
        assert_refused(&said, 502, "the certificate of impostor.test is not trusted");
    });
}
