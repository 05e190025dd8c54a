//! The changes to a sandbox's row that only moves make, and the locks on hosts that guard them.

use std::time::Duration;

use berth_api::common::v1::Recovery;
use berth_service::uid::SandboxUid;
use berth_store::{Proto, Result};
use sqlx::{PgConnection, PgPool, query, query_scalar};

use super::sandboxes::Sandbox;

/// Whether the sandbox is cut off from its files. If so, that stays true until the commit: a host
/// that comes back either was first, or sees what this transaction does.
pub async fn hold_cut_off(connection: &mut PgConnection, sandbox: &Sandbox) -> Result<bool> {
    let lost = query_scalar("SELECT lost FROM hosts WHERE id = $1 FOR SHARE").bind(&sandbox.host);
    Ok(lost.fetch_one(connection).await? || sandbox.stranded)
}

/// Whether the host takes work. If so, a cordon waits for the commit.
pub async fn hold_open(connection: &mut PgConnection, host: &str) -> Result<bool> {
    let open = query_scalar(
        "SELECT NOT (cordoned OR lost OR stranding) FROM hosts WHERE id = $1 FOR KEY SHARE",
    );
    Ok(open.bind(host).fetch_optional(connection).await?.unwrap_or(false))
}

/// Records that a sandbox's files went to the pool `pool_uid` of `host`. It is stranded if that pool
/// has gone since.
pub async fn set_host(
    connection: &mut PgConnection,
    uid: SandboxUid,
    host: &str,
    pool_uid: &str,
    recovery: Option<Recovery>,
) -> Result<()> {
    let gone = query_scalar("SELECT $2 NOT IN ('', pool_uid) FROM hosts WHERE id = $1 FOR SHARE");
    let gone: bool = gone.bind(host).bind(pool_uid).fetch_one(&mut *connection).await?;
    let set = query(
        "UPDATE sandboxes SET host = $2, lost_pool = $3, rescue_time = '-infinity',
             last_recovery = coalesce($4, last_recovery)
         WHERE uid = $1",
    );
    set.bind(uid)
        .bind(host)
        .bind(gone.then_some(pool_uid))
        .bind(recovery.map(Proto))
        .execute(connection)
        .await?;
    Ok(())
}

pub async fn mark_outdated(connection: &mut PgConnection, uid: SandboxUid) -> Result<()> {
    let marked = query("UPDATE sandboxes SET outdated = true WHERE uid = $1");
    marked.bind(uid).execute(connection).await?;
    Ok(())
}

pub async fn postpone_rescue(pool: &PgPool, uid: SandboxUid, delay: Duration) -> Result<()> {
    let set = query(
        "UPDATE sandboxes SET rescue_time = now() + make_interval(secs => $2) WHERE uid = $1",
    );
    set.bind(uid).bind(delay.as_secs_f64()).execute(pool).await?;
    Ok(())
}

/// A page of the sandboxes that are on a host, are on their way there or may yet go back to it, in
/// the order of their uids.
pub async fn on_host(
    pool: &PgPool,
    host: &str,
    after: Option<SandboxUid>,
) -> Result<Vec<SandboxUid>> {
    let listed = query_scalar(
        "SELECT uid FROM (
             SELECT uid FROM sandboxes WHERE host = $1
             UNION SELECT uid FROM sandboxes WHERE plan IS NOT NULL
                 AND $1 IN (plan #>> '{move,to}', plan #>> '{land,from}')
         ) AS held WHERE $2::uuid IS NULL OR uid > $2 ORDER BY uid LIMIT 1000",
    );
    Ok(listed.bind(host).bind(after).fetch_all(pool).await?)
}
