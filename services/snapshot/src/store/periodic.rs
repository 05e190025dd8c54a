//! A sandbox's periodic snapshots. Deleting one needs no lock, since its files stay while held.

use std::time::Duration;

use berth_service::uid::{SandboxUid, SnapshotUid};
use berth_store::Result;
use sqlx::{PgConnection, PgPool, query, query_as};

use super::snapshots::Snapshot;

/// Makes a new snapshot one of `sandbox`'s.
pub async fn enroll(
    connection: &mut PgConnection,
    uid: SnapshotUid,
    sandbox: SandboxUid,
    mark: &str,
) -> Result<()> {
    let set = query("UPDATE snapshots SET periodic_of = $2, mark = $3 WHERE uid = $1");
    set.bind(uid).bind(sandbox).bind(mark).execute(connection).await?;
    Ok(())
}

/// The newest that still has its name. It may not be captured yet.
pub async fn newest(pool: &PgPool, sandbox: SandboxUid) -> Result<Option<Snapshot>> {
    let found = query_as(
        "SELECT * FROM snapshots WHERE periodic_of = $1 AND state <= 'ready'
         ORDER BY create_time DESC LIMIT 1",
    );
    Ok(found.bind(sandbox).fetch_optional(pool).await?)
}

/// Deletes all but the newest `count` that are captured.
pub async fn keep_count(pool: &PgPool, sandbox: SandboxUid, count: u32) -> Result<()> {
    let deleted = query(
        "UPDATE snapshots SET state = 'deleted' WHERE state = 'ready' AND uid IN (
             SELECT uid FROM snapshots WHERE periodic_of = $1 AND state = 'ready'
             ORDER BY create_time DESC OFFSET $2)",
    );
    deleted.bind(sandbox).bind(i64::from(count)).execute(pool).await?;
    Ok(())
}

/// Says at what age `expire` is to delete them. That holds once the sandbox is gone, too.
pub async fn keep_age(pool: &PgPool, sandbox: SandboxUid, age: Option<Duration>) -> Result<()> {
    let set = query(
        "UPDATE snapshots SET expire_time = create_time + make_interval(secs => $2)
         WHERE periodic_of = $1 AND state <= 'ready'
             AND expire_time IS DISTINCT FROM create_time + make_interval(secs => $2)",
    );
    set.bind(sandbox).bind(age.map(|age| age.as_secs_f64())).execute(pool).await?;
    Ok(())
}

/// Deletes those past their age, except each sandbox's newest.
pub async fn expire(pool: &PgPool) -> Result<()> {
    query(
        "UPDATE snapshots SET state = 'deleted' WHERE uid IN (
             SELECT uid FROM snapshots AS old WHERE state = 'ready' AND expire_time < now()
             AND EXISTS (SELECT FROM snapshots WHERE periodic_of = old.periodic_of
                 AND state = 'ready' AND create_time > old.create_time)
             LIMIT 500 FOR UPDATE SKIP LOCKED)",
    )
    .execute(pool)
    .await?;
    Ok(())
}
