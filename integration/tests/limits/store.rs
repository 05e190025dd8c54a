//! How long the object store, its uploads and its collections are waited for.

use std::{sync::Arc, time::Duration};

use berth_api::limits::MIB;
use futures::StreamExt;
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;

use super::{
    Capped,
    times::{MINUTE, SECOND, lasts},
};
use crate::{
    harness::{Mesh, NO_TIMER, Setting, Tenant, eventually, noise, patience, sql},
    images::fixture::Tar,
};

pub const PATIENT: Setting = ("BERTH_OBJECT_STORE_TIMEOUT", "1h");
/// With these, S3's SDK looks nowhere for a key or a region.
pub const UNREAD_KEY: [Setting; 5] = [
    ("AWS_ACCESS_KEY_ID", "unread"),
    ("AWS_SECRET_ACCESS_KEY", "unread"),
    ("AWS_SESSION_TOKEN", ""),
    ("AWS_REGION", "us-east-1"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];

/// A mesh whose object store takes every request and answers none.
pub async fn with_silent_store(timer: Setting<'_>) -> Arc<Mesh> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(TcpListenerStream::new(listener).collect::<Vec<_>>());
    let store = [
        timer,
        PATIENT,
        ("BERTH_OBJECT_STORE", "s3://silent"),
        ("BERTH_OBJECT_STORE_ENDPOINT", &format!("http://{address}")),
    ];
    Mesh::with(&[&store[..], &UNREAD_KEY].concat())
}

/// Imports an image of one file.
pub async fn import(tenant: &Tenant, id: &str, data: impl AsRef<[u8]>) {
    tenant.import(id, Tar::new().file("file", data).finish()).await.unwrap();
}

/// Stands in for an upload that has begun. Returns its attempt.
pub async fn begin_upload(tenant: &Tenant) -> String {
    let row = format!(
        "INSERT INTO snapshot.uploads (uid, attempt, tenant_uid, bases, lease_time)
         VALUES (gen_random_uuid(), gen_random_uuid(), '{}', '{{}}', 'infinity') RETURNING attempt",
        tenant.uid
    );
    sql(&tenant.mesh, &row).await
}

#[tokio::test]
#[ignore = "slow: it waits for ten seconds"]
async fn deleting_a_tenant_gives_the_store_ten_seconds() {
    let tenant = Capped::on(&with_silent_store(NO_TIMER).await).await;
    let delete = async { tenant.mesh.admin().delete_tenant(&tenant.id, true).await.unwrap() };
    lasts("a deletion", 10 * SECOND, delete).await;
}

#[tokio::test]
#[ignore = "slow: it waits for ten seconds"]
async fn an_upload_is_taken_over_ten_seconds_after_its_replica_last_spoke() {
    let mesh = with_silent_store(NO_TIMER).await;
    let _tenant = Capped::on(&mesh).await;
    let fresh = "SELECT attempt, lease_time FROM snapshot.uploads
                 WHERE lease_time - clock_timestamp() BETWEEN '9.5s' AND '10s'";
    let mut row = String::new();
    eventually("the image's upload has a lease of ten seconds", async || {
        row = sql(&mesh, fresh).await;
        !row.is_empty()
    })
    .await;
    mesh.crash("snapshot").await;

    let (attempt, end) = row.split_once('|').unwrap();
    let next = format!("SELECT now() > '{end}' FROM snapshot.uploads WHERE attempt <> '{attempt}'");
    eventually("it is taken over", async || {
        let found = sql(&mesh, &next).await;
        assert_ne!(found, "f", "it was taken over before {end}");
        found == "t"
    })
    .await;
}

#[tokio::test]
#[ignore = "slow: it waits for ten minutes"]
async fn a_collection_skips_a_tenant_whose_upload_outlasts_ten_minutes() {
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.await_image("busybox").await;
    begin_upload(&tenant).await;
    let collect = async {
        let skipped = tenant.mesh.admin().collect_garbage(false, "").await.unwrap().skipped;
        let [only] = &skipped[..] else { panic!("{skipped:?}") };
        assert!(only.tenant_uid == tenant.uid && only.message.contains("an upload"), "{only:?}");
    };
    lasts("a collection", 10 * MINUTE, collect).await;
}

#[tokio::test]
async fn nothing_is_deduplicated_for_fifteen_minutes_after_a_collection_has_failed() {
    let (tenant, data) = (Capped::new().await, noise(1, MIB));
    let is_stored_anew = async |id: &str| {
        let before = tenant.stored_bytes();
        import(&tenant, id, &data).await;
        tenant.await_image(id).await;
        tenant.stored_bytes() >= before + MIB
    };
    tenant.await_image("busybox").await;
    assert!(is_stored_anew("first").await);

    // Once the other's has lapsed, this tenant's has been looked at too.
    let other = Capped::new().await;
    other.await_image("busybox").await;
    let failed = async |who: &Tenant, ago: Duration| {
        let row = format!(
            "UPDATE snapshot.tenants SET collector = uid, lease_time = now() - interval '{}s'
             WHERE uid = '{}'",
            ago.as_secs(),
            who.uid
        );
        sql(&tenant.mesh, &row).await;
    };
    let lapses = async |who: &Tenant| {
        failed(who, 15 * MINUTE).await;
        let left = format!("SELECT collector FROM snapshot.tenants WHERE uid = '{}'", who.uid);
        eventually("it is over", async || sql(&tenant.mesh, &left).await.is_empty()).await;
    };
    failed(&tenant, 15 * MINUTE - patience()).await;
    lapses(&other).await;
    assert!(is_stored_anew("within").await);
    lapses(&tenant).await;
    assert!(!is_stored_anew("past").await);
}
