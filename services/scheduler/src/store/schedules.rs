//! When each sandbox's next periodic snapshot is due. Nothing here needs the sandbox's lock, or
//! changes its etag.

use std::time::Duration;

use berth_service::uid::{SandboxUid, TenantUid};
use berth_store::Result;
use sqlx::{PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;

/// Tenants take turns, so that one with many sandboxes does not starve the others.
pub async fn due(pool: &PgPool) -> Result<Vec<(SandboxUid, TenantUid)>> {
    let due = query_as(
        "SELECT uid, tenant_uid FROM sandboxes
         WHERE snapshot_time <= now() AND state IN ('running', 'paused')
         ORDER BY row_number() OVER (PARTITION BY tenant_uid ORDER BY snapshot_time), snapshot_time
         LIMIT 100",
    );
    Ok(due.fetch_all(pool).await?)
}

/// When the sandbox fell due, if it still is.
pub async fn due_since(pool: &PgPool, uid: SandboxUid) -> Result<Option<OffsetDateTime>> {
    let due = query_scalar(
        "SELECT snapshot_time FROM sandboxes
         WHERE uid = $1 AND snapshot_time <= now() AND state IN ('running', 'paused')",
    );
    Ok(due.bind(uid).fetch_optional(pool).await?)
}

/// Makes it due `delay` from now, or never, unless an update has set another time than `seen`.
pub async fn postpone(
    pool: &PgPool,
    uid: SandboxUid,
    seen: OffsetDateTime,
    delay: Option<Duration>,
) -> Result<()> {
    let set = query(
        "UPDATE sandboxes SET snapshot_time = now() + make_interval(secs => $3)
         WHERE uid = $1 AND snapshot_time = $2",
    );
    set.bind(uid).bind(seen).bind(delay.map(|delay| delay.as_secs_f64())).execute(pool).await?;
    Ok(())
}
