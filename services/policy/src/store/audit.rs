//! Whatever adds or removes events first takes their log's row, and moves its numbers with them.

use std::time::Duration;

use berth_api::{limits::MESSAGE_BYTES, policy::v1::AuditEvent};
use berth_service::uid::TenantUid;
use berth_store::{Proto, Result};
use prost::Message;
use sqlx::{PgConnection, PgPool, query, query_as, query_scalar};
use uuid::Uuid;

const EVENTS_PER_LOG: i64 = 10_000;
/// Over all of its sandboxes. Its changes are apart, so that no sandbox can push them out.
const EVENTS_PER_TENANT: i64 = 500_000;
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

pub struct Log {
    pub uid: Uuid,
    pub tenant_uid: TenantUid,
    pub sandbox_id: String,
}

impl Log {
    pub fn of_changes(tenant: TenantUid) -> Self {
        Self { uid: tenant.into(), tenant_uid: tenant, sandbox_id: String::new() }
    }
}

/// Some events, and the numbers that their log had at that instant.
pub struct Read {
    pub origin: i64,
    pub dropped: i64,
    pub last: i64,
    pub events: Vec<AuditEvent>,
}

/// Does nothing for a tenant that is deleted.
pub async fn append(
    connection: &mut PgConnection,
    log: &Log,
    events: Vec<AuditEvent>,
) -> Result<()> {
    let newest = &events[events.len().saturating_sub(EVENTS_PER_LOG as usize)..];
    let numbers: Option<(i64, i64)> = query_as(
        "WITH log AS (
             INSERT INTO audit_logs AS old (uid, tenant_uid, sandbox_id, last)
             SELECT $1, uid, $3, (extract(epoch FROM now()) * 1000000)::bigint + $4
             FROM tenants WHERE uid = $2 AND state <> 'deleting'
             ON CONFLICT (uid) DO UPDATE SET last = old.last + $4, update_time = now()
             RETURNING dropped, last
         ), added AS (
             INSERT INTO audit_events (log_uid, number, event)
             SELECT $1, last - cardinality($5) + position, event
             FROM log, unnest($5) WITH ORDINALITY AS new (event, position)
         )
         SELECT dropped, last FROM log",
    )
    .bind(log.uid)
    .bind(log.tenant_uid)
    .bind(&log.sandbox_id)
    .bind(events.len() as i64)
    .bind(Vec::from_iter(newest.iter().map(Message::encode_to_vec)))
    .fetch_optional(&mut *connection)
    .await?;
    match numbers {
        Some((dropped, last)) if last - dropped > EVENTS_PER_LOG => {
            drop_up_to(connection, log.uid, last - EVENTS_PER_LOG).await
        }
        _ => Ok(()),
    }
}

async fn drop_up_to(connection: &mut PgConnection, log: Uuid, number: i64) -> Result<()> {
    let dropped = query(
        "WITH log AS (
             UPDATE audit_logs SET dropped = $2 WHERE uid = $1 AND dropped < $2 RETURNING uid
         )
         DELETE FROM audit_events USING log WHERE log_uid = log.uid AND number <= $2",
    );
    dropped.bind(log).bind(number).execute(connection).await?;
    Ok(())
}

/// No more than fit in a message. `None` if there is no such log.
pub async fn read(
    pool: &PgPool,
    log: &Log,
    after: Option<i64>,
    most: usize,
) -> Result<Option<Read>> {
    let rows: Vec<(i64, i64, i64, Option<Proto<AuditEvent>>)> = query_as(
        "SELECT origin, dropped, last, event FROM audit_logs LEFT JOIN LATERAL (
             SELECT number, event, sum(octet_length(event)) OVER (ORDER BY number) AS bytes
             FROM audit_events WHERE log_uid = uid AND number > greatest($3, dropped)
             ORDER BY number LIMIT $4
         ) AS page ON bytes <= $5
         WHERE uid = $1 AND tenant_uid = $2 ORDER BY number",
    )
    .bind(log.uid)
    .bind(log.tenant_uid)
    .bind(after)
    .bind(most as i64)
    .bind(MESSAGE_BYTES as i64 / 2)
    .fetch_all(pool)
    .await?;
    let Some(&(origin, dropped, last, _)) = rows.first() else { return Ok(None) };
    let events = rows.into_iter().filter_map(|row| Some(row.3?.0)).collect();
    Ok(Some(Read { origin, dropped, last, events }))
}

/// Of the logs of sandboxes that had this id, the `preferred` one, or else the newest.
pub async fn named(
    pool: &PgPool,
    tenant: TenantUid,
    sandbox_id: &str,
    preferred: Option<Uuid>,
) -> Result<Option<Uuid>> {
    let found = query_scalar(
        "SELECT uid FROM audit_logs WHERE tenant_uid = $1 AND sandbox_id = $2
         ORDER BY uid = $3 DESC, uid DESC LIMIT 1",
    );
    Ok(found.bind(tenant).bind(sandbox_id).bind(preferred).fetch_optional(pool).await?)
}

/// Has the log exist, and send notices, for `time` and a margin.
pub async fn mark_awaited(pool: &PgPool, log: &Log, time: Duration) -> Result<()> {
    let marked = query(
        "INSERT INTO audit_logs (uid, tenant_uid, sandbox_id, awaited_until)
         SELECT $1, uid, $3, now() + 2 * $4 FROM tenants WHERE uid = $2
         ON CONFLICT (uid) DO UPDATE SET awaited_until = excluded.awaited_until",
    );
    marked
        .bind(log.uid)
        .bind(log.tenant_uid)
        .bind(&log.sandbox_id)
        .bind(time)
        .execute(pool)
        .await?;
    Ok(())
}

/// False if it has come before.
pub async fn note_batch(connection: &mut PgConnection, host: &str, uid: Uuid) -> Result<bool> {
    let noted =
        query("INSERT INTO audit_batches (host, uid) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    Ok(noted.bind(host).bind(uid).execute(connection).await?.rows_affected() > 0)
}

/// Drops what is too old, and of a tenant that has too much, the logs that were written longest ago.
pub async fn prune(pool: &PgPool) -> Result<()> {
    let excess: Vec<(Uuid, i64)> = query_as(
        "SELECT log_uid, max(number) FROM audit_events WHERE create_time < now() - $1 GROUP BY log_uid
         UNION ALL
         SELECT uid, least(last, dropped + total - $2) FROM (
             SELECT *, sum(last - dropped)
                 OVER (PARTITION BY tenant_uid ORDER BY update_time DESC, uid)::bigint AS total
             FROM audit_logs WHERE uid <> tenant_uid AND last > dropped
         ) AS ranked WHERE total > $2",
    )
    .bind(KEPT_FOR)
    .bind(EVENTS_PER_TENANT)
    .fetch_all(pool)
    .await?;
    let connection = &mut *pool.acquire().await?;
    for (log, number) in excess {
        drop_up_to(connection, log, number).await?;
    }
    // A log that was pushed out stays, to say how much it had.
    let spent = query(
        "DELETE FROM audit_logs WHERE uid IN (
             SELECT uid FROM audit_logs WHERE last = dropped AND awaited_until < now()
                 AND (last = origin OR update_time < now() - $1)
             FOR UPDATE SKIP LOCKED
         )",
    );
    spent.bind(KEPT_FOR).execute(&mut *connection).await?;
    let spent = query("DELETE FROM audit_batches WHERE create_time < now() - interval '1 day'");
    spent.execute(connection).await?;
    Ok(())
}
