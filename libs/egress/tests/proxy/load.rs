use berth_api::policy::v1::{
    AuditEvent,
    audit_event::{Kind, Verdict},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    guest::{Guest, query},
    talk::{Talk, get},
    world::sealed,
};

/// 300 MiB for 10,000.
const KIB_FOR_EACH: usize = 30;

fn raise_descriptor_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
}

#[test]
fn a_flood_of_denials_is_counted_and_hides_no_use_of_a_secret() {
    sealed(async |world| {
        let (guest, server) = (Guest::injected(world).await, world.server(443, "http/1.1").await);
        let (resolver, began) = (guest.resolver(), std::time::Instant::now());
        for number in 0..3000 {
            resolver.send(&query(&format!("n{number}.test"))).await.unwrap();
            resolver.recv(&mut [0; 512]).await.unwrap();
        }
        let most = 1021 + 20 * began.elapsed().as_secs() as usize;
        let (mut client, mut server) = guest.pair(&server, "http/1.1").await;
        for _ in 0..50 {
            client.say(get("api.test", "/")).await;
            server.head().await;
            server.say("HTTP/1.1 204 No Content\r\n\r\n").await;
            client.head().await;
        }
        let count = |events: &[AuditEvent]| events.iter().map(|event| event.count).sum::<u64>();
        let mut events = guest.events(|events| count(events) == 3050).await;
        assert!(events.iter().filter(|event| event.kind() == Kind::Lookup).count() <= most);
        events.retain(|event| event.verdict() == Verdict::Injected);
        assert_eq!(count(&events), 50);
    });
}

/// Each connection is opened, and waits in the middle of an answer. That costs the most.
#[test]
fn an_idle_connection_is_small() {
    const COUNT: usize = 400;
    sealed(async |world| {
        raise_descriptor_limit();
        let (guest, listener) = (Guest::injected(world).await, world.server(443, "http/1.1").await);
        let mut held = Vec::new();
        let mut hold = async |count| {
            for _ in 0..count {
                let (mut client, mut server) = guest.pair(&listener, "http/1.1").await;
                client.say(get("api.test", "/")).await;
                server.head().await;
                server.say("HTTP/1.1 200 OK\r\n\r\ndata: 1\n\n").await;
                client.through("1\n\n").await;
                held.push((client, server));
            }
        };
        let resident = || world.status("RssAnon").parse::<usize>().unwrap();
        hold(20).await;
        let before = resident();
        hold(COUNT).await;
        let grown = resident() - before;
        println!("{COUNT} connections take {grown} KiB");
        assert!(grown < COUNT * KIB_FOR_EACH);
    });
}

#[test]
#[ignore = "slow: thousands of connections"]
fn a_sandbox_at_its_limit_leaves_another_its_share() {
    sealed(async |world| {
        raise_descriptor_limit();
        let (rules, server) = ("{ cidr: 192.0.2.7, ports: [9] }", world.server(9, "h2").await);
        let (greedy, other) = (Guest::new(world, rules).await, Guest::new(world, rules).await);
        let mut held = Vec::new();
        for _ in 0..4096 {
            held.push((greedy.connect("192.0.2.7", 9).await, server.plain().await));
        }
        if let Ok(mut refused) = greedy.dial(([192, 0, 2, 7], 9)).await {
            assert!(refused.is_reset().await);
        }
        greedy.event(|event| event.message.contains("4096 connections open")).await;
        other.connect("192.0.2.7", 9).await.say("hi").await;
        server.plain().await.hear("hi").await;
        assert!(world.status("RssAnon").parse::<usize>().unwrap() < 4096 * KIB_FOR_EACH);
    });
}
