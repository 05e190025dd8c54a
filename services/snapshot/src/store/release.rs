//! Letting go of stored bytes, and of the copies on hosts.

use std::time::Duration;

use berth_service::uid::TenantUid;
use berth_store::Result;
use sqlx::{FromRow, PgExecutor, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{stored::Kind, tenants};

/// Ends a query of `stored`, for the rows that nothing needs. Any hold keeps an automatic snapshot, which
/// is its forks' common ancestor. A point that was stored and not committed stays until its volume has a later
/// one, since in a database that is restored from a backup it may be the last.
macro_rules! unneeded {
    ($start:literal, $end:literal) => {
        concat!(
            $start,
            " retired AND state <= 'durable'
             AND NOT EXISTS (SELECT FROM heads WHERE snapshot_uid = stored.uid)
             AND NOT EXISTS (SELECT FROM holds WHERE target_uid = stored.uid
                   AND (keeps_files OR kind = 'snapshot' AND id IS NULL AND state = 'durable'))
             AND NOT EXISTS (SELECT FROM uploads WHERE uploads.tenant_uid = stored.tenant_uid
                 AND (uploads.uid = stored.uid OR stored.uid = ANY(bases)))
             AND (kind <> 'point' OR state = 'durable' OR trees IS NULL OR EXISTS (SELECT FROM heads
                 WHERE heads.volume_uid = stored.volume_uid
                     AND (forget_time IS NOT NULL OR point_time >= start_time)))
             AND (durable_time IS NULL OR durable_time <= now() - $1) ",
            $end
        )
    };
}

#[derive(Debug, FromRow)]
pub struct Copy {
    pub uid: Uuid,
    pub host: String,
    pub tenant_uid: TenantUid,
    pub kind: Kind,
    pub update_time: OffsetDateTime,
}

pub async fn retire(pool: &PgPool, uid: impl Into<Uuid>) -> Result<()> {
    let retired = query("UPDATE stored SET retired = true WHERE uid = $1 AND NOT retired");
    retired.bind(uid.into()).execute(pool).await?;
    Ok(())
}

/// A point begins with its upload, so one that has none was cut off.
pub async fn retire_abandoned_points(pool: &PgPool) -> Result<()> {
    query(
        "UPDATE stored SET retired = true WHERE state = 'pending' AND kind = 'point'
         AND NOT retired AND NOT EXISTS (SELECT FROM uploads WHERE uploads.uid = stored.uid)",
    )
    .execute(pool)
    .await?;
    Ok(())
}

/// A tenant's images and snapshots that are deleted, and are not retired yet.
pub async fn deleted(pool: &PgPool, tenant: TenantUid) -> Result<Vec<(Uuid, Kind)>> {
    let found = query_as(
        "SELECT uid, kind FROM stored WHERE tenant_uid = $1 AND NOT retired AND kind <> 'point'
             AND NOT (id IS NULL AND state = 'pending'
                 AND EXISTS (SELECT FROM holds WHERE target_uid = stored.uid))
         AND NOT EXISTS (SELECT FROM snapshots WHERE uid = stored.uid AND state = 'ready')
         AND NOT EXISTS (SELECT FROM images WHERE uid = stored.uid AND state = 'ready')",
    );
    Ok(found.bind(tenant).fetch_all(pool).await?)
}

/// Some tenants for which `drop_unneeded` has work.
pub async fn tenants_with_unneeded(pool: &PgPool, age: Duration) -> Result<Vec<TenantUid>> {
    let found =
        query_scalar(unneeded!("SELECT DISTINCT tenant_uid FROM stored WHERE", "LIMIT 500"));
    Ok(found.bind(age).fetch_all(pool).await?)
}

/// Spares what has been durable for less than `age`.
pub async fn drop_unneeded(pool: &PgPool, tenant: TenantUid, age: Duration) -> Result<()> {
    let (mut transaction, _) = tenants::lock(pool, tenant).await?;
    // With no trees it has no record, and needs no marker.
    let dropped = query(unneeded!(
        "UPDATE stored SET mark_time = now(),
             state = CASE WHEN trees IS NULL THEN 'marked' ELSE 'dropped' END::stored_state WHERE",
        "AND tenant_uid = $2"
    ));
    dropped.bind(age).bind(tenant).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

/// Some that need a deletion marker, by tenant.
pub async fn dropped(pool: &PgPool) -> Result<Vec<(TenantUid, Vec<Uuid>)>> {
    let found = query_as(
        "SELECT tenant_uid, array_agg(uid) FROM (
             SELECT tenant_uid, uid FROM stored WHERE retired AND state = 'dropped'
             ORDER BY random() LIMIT 1000) AS some_dropped
         GROUP BY tenant_uid",
    );
    Ok(found.fetch_all(pool).await?)
}

pub async fn dropped_of(pool: &PgPool, tenant: TenantUid) -> Result<Vec<Uuid>> {
    let found = query_scalar("SELECT uid FROM stored WHERE tenant_uid = $1 AND state = 'dropped'");
    Ok(found.bind(tenant).fetch_all(pool).await?)
}

pub async fn record_marker(pool: &PgPool, uid: Uuid) -> Result<()> {
    let marked = query(
        "UPDATE stored SET state = 'marked', mark_time = now() WHERE uid = $1 AND state = 'dropped'",
    );
    marked.bind(uid).execute(pool).await?;
    Ok(())
}

/// A row stays for an hour after its marker, so that a collection knows a record that landed late. That
/// of a point stays while a merge has its place in the lineage from it.
pub async fn prune(pool: &PgPool) -> Result<()> {
    query(
        "DELETE FROM stored WHERE state = 'marked' AND mark_time < now() - interval '1h'
         AND NOT EXISTS (SELECT FROM copies WHERE copies.uid = stored.uid)
             AND NOT EXISTS (SELECT FROM holds WHERE target_uid = stored.uid AND kind = 'point')",
    )
    .execute(pool)
    .await?;
    Ok(())
}

pub async fn add_copy(
    executor: impl PgExecutor<'_>,
    tenant: TenantUid,
    uid: Uuid,
    host: &str,
) -> Result<()> {
    let added = query(
        "INSERT INTO copies (uid, host, tenant_uid) VALUES ($1, $2, $3)
         ON CONFLICT (uid, host) DO UPDATE SET update_time = now()",
    );
    added.bind(uid).bind(host).bind(tenant).execute(executor).await?;
    Ok(())
}

/// Some copies of what is retired and not held.
pub async fn needless_copies(pool: &PgPool) -> Result<Vec<Copy>> {
    let found = query_as(
        "SELECT copies.*, kind FROM copies JOIN stored USING (uid) WHERE retired
         AND NOT EXISTS (SELECT FROM holds WHERE target_uid = uid AND keeps_files)
         ORDER BY random() LIMIT 500",
    );
    Ok(found.fetch_all(pool).await?)
}

/// Keeps the row if the host has asked for the files again since `as_of`.
pub async fn delete_copy(
    pool: &PgPool,
    uid: Uuid,
    host: &str,
    as_of: OffsetDateTime,
) -> Result<()> {
    let deleted = query("DELETE FROM copies WHERE uid = $1 AND host = $2 AND update_time <= $3");
    deleted.bind(uid).bind(host).bind(as_of).execute(pool).await?;
    Ok(())
}
