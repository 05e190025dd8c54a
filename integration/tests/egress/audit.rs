//! What the audit log says of a sandbox's traffic.

use berth_api::policy::v1::audit_event::{Kind, Verdict};
use berth_client::{AuditEvent, Source};
use futures::TryStreamExt;

use super::{
    API, OPEN, TOKEN, mentions,
    sealed::{OUTSIDE, sealed},
};
use crate::harness::{all, eventually, in_time};

/// Lookups of names that all differ.
const FLOOD: u64 = 5000;

/// As DNS has it over TCP.
fn query(number: u64) -> Vec<u8> {
    let head = b"\0\x20\0\0\x01\0\0\x01\0\0\0\0\0\0\x09";
    [head, format!("flood{number:04}").as_bytes(), b"\x04test\0\0\x01\0\x01"].concat()
}

#[test]
fn the_audit_has_rules_and_byte_counts_and_outlasts_a_flood_and_the_sandbox() {
    sealed(async |site| {
        site.set_secret("token", TOKEN).await.unwrap();
        let sandbox = site.start_with("box", &[OPEN, API]).await;
        let mut watch = site.watch_audit("box");
        site.sh("box", "head -c 50000 /dev/zero >data").await;
        let private = "-H 'X-Private: unlogged' --data-binary @data";
        let urls = "https://open.test/ https://api.test/audited?unlogged http://open.test:81/shut";
        site.curl("box", &format!("{private} {urls}")).await;

        let is = |event: &AuditEvent, verdict| event.verdict() == verdict && event.port != 0;
        let passed = site.audited("box", |event| is(event, Verdict::Allowed)).await;
        assert_eq!(
            (passed.kind(), &*passed.target, passed.port),
            (Kind::Connection, "open.test", 443)
        );
        assert_eq!(passed.rule, "egress[0] (host open.test)");
        let injected = site.audited("box", |event| is(event, Verdict::Injected)).await;
        assert_eq!((&*injected.action, &*injected.path), ("POST", &b"/audited"[..]));
        assert_eq!((injected.status, &*injected.rule), (200, "egress[1] (host api.test)"));
        assert_eq!(injected.secrets, ["token"]);
        for event in [&passed, &injected] {
            assert!((50_000..55_000).contains(&event.sent_bytes), "{event:?}");
            assert!((1..5_000).contains(&event.received_bytes), "{event:?}");
            assert_eq!((&*event.policy, event.policy_version, event.count), ("box", 1, 1));
            assert_eq!((&event.sandbox, &event.sandbox_uid), (&sandbox.name, &sandbox.uid));
        }
        let denied = site.audited("box", |event| is(event, Verdict::Denied)).await;
        assert_eq!((denied.kind(), denied.port, denied.status), (Kind::Request, 81, 403));
        mentions(&denied.message, &["no rule allows open.test:81"]);
        for event in all(site.audit("box")).await {
            assert_eq!(in_time("it is watched", watch.try_next()).await.unwrap(), Some(event));
        }

        let queries = Source::bytes(Vec::from_iter((0..FLOOD).flat_map(query)));
        site.files("box").write("queries", queries, None).await.unwrap();
        site.sh("box", &format!("nc {OUTSIDE} 53 <queries >/dev/null")).await;
        assert_eq!(site.curl("box", "https://api.test/after").await, "ok");
        site.audited("box", |event| event.path == "/after").await;
        let of_the_flood = async || {
            let mut events = all(site.audit("box")).await;
            events.retain(|it| it.kind() == Kind::Dropped || it.target.starts_with("flood"));
            events
        };
        let counted = async || of_the_flood().await.iter().map(|it| it.count).sum::<u64>() == FLOOD;
        eventually("all of it is counted", counted).await;
        let events = of_the_flood().await;
        assert!(events.iter().any(|event| event.kind() == Kind::Dropped));
        assert!(events.len() < FLOOD as usize / 2, "{}", events.len());

        site.curl("box", "https://api.test/last").await;
        site.delete_sandbox("box", true).await.unwrap();
        site.audited("box", |event| event.path == "/last").await;
        let everything = format!("{:?}", all(site.audit("box")).await);
        assert!(!everything.contains("unlogged") && !everything.contains(TOKEN));
    });
}
