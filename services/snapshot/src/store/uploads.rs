//! Uploads that run. Each statement that has an `attempt` does nothing once that has lost its row.
//! Rows are locked in the order `tenants`, `uploads`, `stored`.

use std::time::Duration;

use berth_api::{
    Fault,
    mesh::v1::{self as mesh, Source},
};
use berth_service::{Metric, Reading, uid::TenantUid};
use berth_store::{Proto, Result};
use sqlx::{PgConnection, PgPool, query, query_as, query_scalar};
use uuid::Uuid;

use super::stored::Stored;

pub const LEASE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub struct Moved {
    pub read_bytes: u64,
    pub sent_bytes: u64,
}

/// What to upload next: one of each volume at a time, oldest first, with tenants taking turns.
/// What has failed goes last, so that it holds up nothing. It runs after every upload, so it steps
/// through the index from one volume's queue to the next, and reads only the front of each.
pub async fn due(pool: &PgPool, per_tenant: usize, most: usize) -> Result<Vec<Stored>> {
    let found = query_as(
        "WITH RECURSIVE running AS (
             SELECT stored.tenant_uid, coalesce(volume_uid, uid) AS queue
             FROM uploads JOIN stored USING (uid) WHERE kind <> 'point'),
         waiting AS NOT MATERIALIZED (
             SELECT *, coalesce(volume_uid, uid) AS queue FROM stored
             WHERE state = 'pending' AND NOT retired AND kind <> 'point'),
         queues AS (
             (SELECT queue FROM waiting ORDER BY queue LIMIT 1)
             UNION ALL
             SELECT next.queue FROM queues, LATERAL (
                 SELECT queue FROM waiting WHERE queue > queues.queue ORDER BY queue LIMIT 1) AS next),
         firsts AS (
             SELECT first.* FROM queues, LATERAL (
                 SELECT * FROM waiting WHERE queue = queues.queue AND try_time <= now()
                     AND (id IS NULL OR 'ready' = coalesce(
                         (SELECT state FROM snapshots WHERE uid = waiting.uid),
                         (SELECT state FROM images WHERE uid = waiting.uid)))
                 ORDER BY failures > 0, start_time LIMIT 1) AS first
             WHERE queues.queue NOT IN (SELECT queue FROM running)
                 AND NOT EXISTS (SELECT FROM tenants WHERE uid = first.tenant_uid AND destroyed)),
         turns AS (
             SELECT *, (SELECT count(*) FROM running WHERE tenant_uid = firsts.tenant_uid)
                 + row_number() OVER (PARTITION BY tenant_uid ORDER BY failures > 0, try_time) AS turn
             FROM firsts)
         SELECT * FROM turns WHERE turn <= $1 ORDER BY failures > 0, turn, try_time LIMIT $2",
    );
    Ok(found.bind(per_tenant as i64).bind(most as i64).fetch_all(pool).await?)
}

/// Returns the new attempt, unless another runs. The caller has the tenant's row.
pub async fn insert(
    connection: &mut PgConnection,
    tenant: TenantUid,
    uid: Uuid,
    bases: &[Uuid],
) -> Result<Option<Uuid>> {
    let inserted = query_scalar(
        "INSERT INTO uploads (uid, attempt, tenant_uid, bases, lease_time)
         VALUES ($1, $2, $3, $4, clock_timestamp() + $5) ON CONFLICT DO NOTHING RETURNING attempt",
    );
    let inserted = inserted.bind(uid).bind(Uuid::now_v7()).bind(tenant);
    Ok(inserted.bind(bases).bind(LEASE).fetch_optional(connection).await?)
}

/// False if it is to stop.
pub async fn renew(pool: &PgPool, attempt: Uuid, moved: Moved) -> Result<bool> {
    let renewed = query(
        "UPDATE uploads SET lease_time = now() + $2, read_bytes = $3, sent_bytes = $4
         WHERE attempt = $1 AND EXISTS (SELECT FROM stored WHERE uid = uploads.uid AND NOT retired)",
    );
    let renewed = renewed.bind(attempt).bind(LEASE).bind(moved.read_bytes.cast_signed());
    Ok(renewed.bind(moved.sent_bytes.cast_signed()).execute(pool).await?.rows_affected() > 0)
}

/// Keeps the host's result. From here on a collection spares it, and no try needs the host.
pub async fn save(
    pool: &PgPool,
    attempt: Uuid,
    trees: &mesh::Stored,
    source: &Proto<Source>,
    moved: Moved,
) -> Result<Option<Stored>> {
    let saved = query_as(
        "WITH live AS (SELECT uid FROM uploads WHERE attempt = $1 FOR UPDATE)
         UPDATE stored SET trees = $2, source = $3, read_bytes = $4, sent_bytes = $5
         WHERE uid IN (SELECT uid FROM live) AND state = 'pending' RETURNING *",
    );
    let saved = saved.bind(attempt).bind(Proto(trees.clone())).bind(source);
    let saved = saved.bind(moved.read_bytes.cast_signed()).bind(moved.sent_bytes.cast_signed());
    Ok(saved.fetch_optional(pool).await?)
}

/// Ends it well. A point is retired at once. The caller has the tenant's row.
pub async fn commit(connection: &mut PgConnection, attempt: Uuid) -> Result<Option<Stored>> {
    let committed = query_as(
        "WITH live AS (DELETE FROM uploads WHERE attempt = $1 RETURNING uid)
         UPDATE stored SET state = 'durable', durable_time = now(), error = '', error_reason = '',
             retired = (kind = 'point')
         WHERE uid IN (SELECT uid FROM live) AND state = 'pending' AND NOT retired RETURNING *",
    );
    Ok(committed.bind(attempt).fetch_optional(connection).await?)
}

/// Ends it badly. The next try is due in half a second, and then in twice as long, up to 8 seconds.
pub async fn fail(pool: &PgPool, attempt: Uuid, fault: &Fault) -> Result<()> {
    let failed = query(
        "WITH live AS (DELETE FROM uploads WHERE attempt = $1 RETURNING uid)
         UPDATE stored SET failures = failures + 1, error_reason = $2, error = left($3, 1000),
             try_time = now() + interval '0.5s' * 2 ^ least(failures, 4),
             retired = retired OR kind = 'point'
         WHERE uid IN (SELECT uid FROM live)",
    );
    // Postgres takes no NUL in a text.
    let message = fault.message.replace('\0', "");
    failed.bind(attempt).bind(fault.reason.as_str()).bind(message).execute(pool).await?;
    Ok(())
}

pub async fn expire(pool: &PgPool) -> Result<()> {
    query(
        "DELETE FROM uploads WHERE attempt IN (
             SELECT attempt FROM uploads WHERE lease_time < now() FOR UPDATE SKIP LOCKED)",
    )
    .execute(pool)
    .await?;
    Ok(())
}

pub async fn attempts(pool: &PgPool, tenant: TenantUid) -> Result<Vec<Uuid>> {
    let found = query_scalar("SELECT attempt FROM uploads WHERE tenant_uid = $1");
    Ok(found.bind(tenant).fetch_all(pool).await?)
}

pub async fn gauges(pool: PgPool) -> Result<Vec<Reading>> {
    const PENDING: Metric =
        Metric("uploads_pending", "Images and snapshots that are not durable yet");
    const LAG: Metric = Metric("upload_lag_seconds", "The age of the oldest of those");
    const DAMAGED: Metric =
        Metric("damaged", "Images, snapshots and points that a scrub found damaged");
    let counted = query_as(
        "SELECT count(*)::float8, coalesce(extract(epoch FROM now() - min(start_time)), 0)::float8,
             (SELECT count(*)::float8 FROM stored WHERE damaged AND state = 'durable')
         FROM stored WHERE state = 'pending' AND NOT retired AND id IS NOT NULL",
    );
    let (pending, lag, damaged) = counted.fetch_one(&pool).await?;
    Ok(vec![PENDING.is(pending), LAG.is(lag), DAMAGED.is(damaged)])
}
