//! Storing and reading events.

use std::ops::Range;

use berth_api::{
    Fault, Reason,
    mesh::v1::{RecordAuditRequest, SandboxAudit},
    policy::v1::{AuditEvent, Key, ListAuditEventsRequest, Preview, audit_event::Kind},
    scheduler::v1::Sandbox,
};
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use uuid::Uuid;

use super::CODER;
use crate::harness::{Tenant, all, eventually, in_time, refused, sql};

const KEPT: u64 = 10_000;

/// Lookups that are told apart by their `sent_bytes`.
fn batch(tenant: &Tenant, sandbox: &Sandbox, marks: Range<u64>) -> RecordAuditRequest {
    let event = |sent_bytes| AuditEvent { kind: Kind::Lookup.into(), sent_bytes, ..<_>::default() };
    let part = SandboxAudit {
        tenant_uid: tenant.uid.clone(),
        sandbox_uid: sandbox.uid.clone(),
        sandbox_id: "not-believed".into(),
        events: marks.map(event).collect(),
    };
    let batch_uid = Uuid::now_v7().to_string();
    RecordAuditRequest { host: "host-1".into(), batch_uid, sandboxes: vec![part] }
}

async fn record(tenant: &Tenant, batch: RecordAuditRequest) -> Result<(), Fault> {
    Ok(tenant.as_host(&batch.host, "policy").record_audit(batch).await.map(drop)?)
}

fn marks(events: &[AuditEvent]) -> Vec<u64> {
    events.iter().map(|event| event.sent_bytes).collect()
}

async fn page(tenant: &Tenant, token: &str, size: i32) -> Result<Vec<AuditEvent>, Fault> {
    let (sandbox, page_token) = ("box".into(), token.into());
    let request = ListAuditEventsRequest { sandbox, page_token, page_size: size, ..<_>::default() };
    Ok(tenant.raw().audit().list_audit_events(request).await?.into_inner().events)
}

#[tokio::test]
async fn events_are_stored_once_followed_in_order_and_outlive_their_sandbox() {
    let (tenant, other) = (Tenant::new().await, Tenant::new().await);
    let sandbox = tenant.sandbox("box").await;
    let first = batch(&tenant, &sandbox, 0..5);
    let mut watch = tenant.watch_audit("box");
    try_join_all([(); 3].map(|()| record(&tenant, first.clone()))).await.unwrap();
    let mut followed = vec![in_time("an event", watch.try_next()).await.unwrap().unwrap()];

    let batches = (1..60).map(|number| batch(&tenant, &sandbox, 5 * number..5 * number + 5));
    let written = try_join_all(batches.map(|batch| record(&tenant, batch)));
    let rest = in_time("every event", watch.take(299).try_collect::<Vec<_>>());
    followed.extend(tokio::try_join!(written, rest).unwrap().1);
    assert_eq!(all(tenant.audit("box")).await, followed);
    assert!(followed.iter().all(|it| it.sandbox == sandbox.name && it.sandbox_uid == sandbox.uid));
    let mut sorted = marks(&followed);
    sorted.sort();
    assert_eq!(sorted, Vec::from_iter(0..300));

    let stranger = RecordAuditRequest { host: "host-2".into(), ..batch(&tenant, &sandbox, 0..1) };
    refused(record(&tenant, stranger).await, Reason::NotAllowed, "host-2");
    refused(record(&tenant, batch(&other, &sandbox, 0..1)).await, Reason::NotAllowed, "host-1");
    refused(other.audit(&sandbox.name).try_next().await, Reason::NotFound, "box");
    refused(page(&other, &followed[0].cursor, 1).await, Reason::NotFound, "box");
    refused(page(&tenant, "nonsense", 1).await, Reason::InvalidArgument, "page_token");

    let bound = Key { sandbox: "box".into(), ..Default::default() };
    let bound = tenant.create_key_with("", "bound", bound).await.unwrap().token;
    let bound = tenant.with_token(bound).unwrap();
    assert_eq!(all(bound.audit("box")).await, followed);
    assert!(bound.audit("").try_next().await.is_err());

    tenant.delete_sandbox("box", true).await.unwrap();
    record(&tenant, batch(&tenant, &sandbox, 300..301)).await.unwrap();
    assert_eq!(all(tenant.audit("box")).await.len(), 301);
    let heir = tenant.sandbox("box").await;
    record(&tenant, batch(&tenant, &heir, 900..901)).await.unwrap();
    assert_eq!(marks(&all(tenant.audit("box")).await), [900]);
    assert_eq!(marks(&page(&tenant, &followed[299].cursor, 9).await.unwrap()), [300]);
    let through_old_key = bound.audit("box").try_collect::<Vec<_>>().await;
    assert!(!marks(&through_old_key.unwrap_or_default()).contains(&900));
}

#[tokio::test]
async fn a_log_is_bounded_and_says_how_much_it_no_longer_has() {
    let tenant = Tenant::new().await;
    let sandbox = tenant.sandbox("box").await;
    record(&tenant, batch(&tenant, &sandbox, 0..3)).await.unwrap();
    let cursor = page(&tenant, "", 1).await.unwrap().remove(0).cursor;
    record(&tenant, batch(&tenant, &sandbox, 3..KEPT + 50)).await.unwrap();

    for (token, lost) in [("", 50), (&cursor, 49)] {
        let events = page(&tenant, token, 3).await.unwrap();
        assert_eq!((events[0].kind(), events[0].count), (Kind::Dropped, lost));
        assert_eq!(marks(&events[1..]), [50, 51]);
        assert_eq!(page(&tenant, &events[0].cursor, 2).await.unwrap(), events[1..]);
    }
    let rows =
        format!("SELECT count(*) FROM policy.audit_events WHERE log_uid = '{}'", sandbox.uid);
    assert_eq!(sql(&tenant.mesh, &rows).await, KEPT.to_string());
}

#[tokio::test]
#[ignore = "slow: waits for old rows to be pruned"]
async fn old_events_and_those_beyond_a_tenants_share_are_dropped() {
    let tenant = Tenant::new().await;
    let sandbox = tenant.sandbox("box").await;
    record(&tenant, batch(&tenant, &sandbox, 0..10)).await.unwrap();
    let begins_at = async |mark| {
        let dropped = async || page(&tenant, "", 1).await.unwrap()[0].count == mark;
        eventually("events are dropped", dropped).await;
        assert_eq!(marks(&all(tenant.audit("box")).await[1..]), Vec::from_iter(mark..10));
    };
    let age = format!(
        "UPDATE policy.audit_events SET create_time = now() - interval '31 days'
         FROM policy.audit_logs WHERE uid = '{}' AND log_uid = uid AND number <= origin + 4",
        sandbox.uid
    );
    sql(&tenant.mesh, &age).await;
    begins_at(4).await;

    let crowd = format!(
        "INSERT INTO policy.audit_logs (uid, tenant_uid, sandbox_id, origin, dropped, last)
         VALUES (gen_random_uuid(), '{}', 'loud', 0, 0, 499998)",
        tenant.uid
    );
    sql(&tenant.mesh, &crowd).await;
    begins_at(8).await;
    assert_eq!(all(tenant.audit("")).await.len(), 1);
}

#[tokio::test]
async fn each_change_is_one_event_that_says_who_made_it() {
    let tenant = Tenant::new().await;
    let token = tenant.create_key("", "ci", <_>::default()).await.unwrap().token;
    let ci = tenant.with_token(token).unwrap();
    let watch = tenant.watch_audit("");
    tenant.sandbox("box").await;
    let preview = Preview { sandbox: "box".into(), port: 80, ..Default::default() };
    for _ in 0..2 {
        ci.with_request_id("once").set_secret("token", "first").await.unwrap();
        ci.apply_policy(CODER).await.unwrap();
        ci.apply_policy(CODER.replace("pypi", "pipy")).await.unwrap_err();
        ci.with_request_id("web").create_preview("web", preview.clone()).await.unwrap();
    }
    ci.set_secret("token", "second").await.unwrap();
    ci.apply_policy("name: coder").await.unwrap();
    tenant.delete_preview("web").await.unwrap();
    tenant.delete_policy("coder").await.unwrap();
    tenant.delete_secret("token").await.unwrap();
    tenant.mesh.admin().delete_key(&format!("tenants/{}/keys/ci", tenant.id)).await.unwrap();

    let expected = [
        "admin create keys/default 0",
        "keys/default create keys/ci 0",
        "keys/ci create secrets/token 0",
        "keys/ci create policies/coder 1",
        "keys/ci create previews/web 0",
        "keys/ci rotate secrets/token 0",
        "keys/ci update policies/coder 2",
        "keys/default delete previews/web 0",
        "keys/default delete policies/coder 2",
        "keys/default delete secrets/token 0",
        "admin delete keys/ci 0",
    ];
    let events = all(tenant.audit("")).await;
    let line = |event: &AuditEvent| {
        let target = event.target.strip_prefix(&format!("tenants/{}/", tenant.id)).unwrap();
        format!("{} {} {target} {}", event.actor, event.action, event.policy_version)
    };
    assert_eq!(Vec::from_iter(events.iter().map(line)), expected);
    assert_eq!(in_time("every change", all(watch.take(events.len()).boxed())).await, events);
}
