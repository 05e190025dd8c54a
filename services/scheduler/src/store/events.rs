//! Each tenant's log of events. Triggers write those that are changes to a sandbox's row: the
//! migration says how they are kept in order.

use std::time::Duration;

use berth_api::scheduler::v1::Ending;
use berth_service::uid::{SandboxUid, TenantUid};
use berth_store::{Proto, Result};
use sqlx::{FromRow, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;

use super::sandboxes::{Sandbox, State};

/// How many events are read, and so held in memory, at once.
pub const BATCH: usize = 128;
const KEPT: i64 = 100_000;
const KEPT_DAYS: i32 = 7;
const MESSAGE_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "event_kind", rename_all = "snake_case")]
pub enum Kind {
    StateChanged,
    Deleted,
    SnapshotTaken,
    SaveFailed,
}

#[derive(Debug, FromRow)]
pub struct Event {
    pub number: i64,
    pub time: OffsetDateTime,
    pub kind: Kind,
    pub sandbox_uid: SandboxUid,
    pub sandbox_id: String,
    pub state: State,
    pub ending: Option<Proto<Ending>>,
    pub snapshot_id: Option<String>,
    pub message: String,
}

pub async fn save_failed(pool: &PgPool, sandbox: &Sandbox, message: &str) -> Result<()> {
    record(pool, sandbox.uid, Kind::SaveFailed, None, message).await
}

pub async fn snapshot_taken(pool: &PgPool, sandbox: &Sandbox, snapshot_id: &str) -> Result<()> {
    record(pool, sandbox.uid, Kind::SnapshotTaken, Some(snapshot_id), "").await
}

/// Locks the row, so that the event has the state of the one before it, and none follows `Deleted`.
async fn record(
    pool: &PgPool,
    sandbox: SandboxUid,
    kind: Kind,
    snapshot_id: Option<&str>,
    message: &str,
) -> Result<()> {
    // It may quote a guest, and Postgres takes no NUL.
    let message = message[..message.floor_char_boundary(MESSAGE_BYTES)].replace('\0', "?");
    let recorded = query(
        "SELECT record_event(sandbox, $2, NULL, $3, $4)
         FROM (SELECT sandboxes AS sandbox FROM sandboxes WHERE uid = $1 FOR SHARE) AS locked",
    );
    recorded.bind(sandbox).bind(kind).bind(snapshot_id).bind(message).execute(pool).await?;
    Ok(())
}

/// The number of the tenant's latest event, kept or not. `None` once the tenant is forgotten.
pub async fn last(pool: &PgPool, tenant: TenantUid) -> Result<Option<i64>> {
    let last = query_scalar("SELECT last_event FROM tenants WHERE uid = $1");
    Ok(last.bind(tenant).fetch_optional(pool).await?)
}

/// Has each event come with a notice for at least `time`, or else be committed before this returns.
/// It asks for twice as long, so that most calls find nothing to write.
pub async fn mark_awaited(pool: &PgPool, tenant: TenantUid, time: Duration) -> Result<()> {
    let marked = query(
        "UPDATE tenants SET awaited_until = now() + 2 * make_interval(secs => $2)
         WHERE uid = $1 AND awaited_until < now() + make_interval(secs => $2)",
    );
    marked.bind(tenant).bind(time.as_secs_f64()).execute(pool).await?;
    Ok(())
}

/// The first events that are kept of those after `number`, for the tenant or for one `sandbox`.
pub async fn after(
    pool: &PgPool,
    tenant: TenantUid,
    sandbox: Option<SandboxUid>,
    number: i64,
) -> Result<Vec<Event>> {
    let read = query_as(
        "SELECT * FROM events
         WHERE tenant_uid = $1 AND ($2::uuid IS NULL OR sandbox_uid = $2) AND number > $3
         ORDER BY number LIMIT $4",
    );
    Ok(read.bind(tenant).bind(sandbox).bind(number).bind(BATCH as i64).fetch_all(pool).await?)
}

/// Deletes what is past retention. It always takes from the start of a log, so none has a hole
/// even if the clock was set back.
pub async fn trim(pool: PgPool) -> Result<()> {
    let expired = query_as(
        "SELECT tenant_uid, max(number) FROM events
         WHERE time < now() - make_interval(days => $1) GROUP BY tenant_uid
         UNION ALL SELECT uid, last_event - $2 FROM tenants WHERE last_event > $2
             AND (SELECT min(number) FROM events WHERE tenant_uid = uid) <= last_event - $2",
    );
    let expired: Vec<(TenantUid, i64)> =
        expired.bind(KEPT_DAYS).bind(KEPT).fetch_all(&pool).await?;
    // One at a time, since as a join it would read every tenant's log.
    for (tenant, number) in expired {
        let trimmed = query("DELETE FROM events WHERE tenant_uid = $1 AND number <= $2");
        trimmed.bind(tenant).bind(number).execute(&pool).await?;
    }
    Ok(())
}
