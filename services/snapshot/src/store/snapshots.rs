use std::time::Instant;

use berth_api::{Fault, limits, mesh::v1::Source, name::Kind};
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid};
use berth_store::{Labels, Page, Proto, Result, unique};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

use super::State;

#[derive(Debug, FromRow)]
pub struct Snapshot {
    pub uid: SnapshotUid,
    pub tenant_uid: TenantUid,
    /// An automatic snapshot has none.
    pub id: Option<String>,
    pub labels: Labels,
    pub state: State,
    pub source: Proto<Source>,
    /// For a periodic snapshot: its sandbox, and the host's mark from just before the capture.
    pub periodic_of: Option<SandboxUid>,
    pub mark: Option<String>,
    pub create_time: OffsetDateTime,
    /// When its host answered, on a mesh with an object store.
    pub end_time: Option<OffsetDateTime>,
    /// This call inserted it, so its host has not been asked before.
    #[sqlx(skip)]
    pub fresh: bool,
}

pub async fn get(pool: &PgPool, uid: SnapshotUid) -> Result<Option<Snapshot>> {
    Ok(query_as("SELECT * FROM snapshots WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Snapshot> {
    let found =
        query_as("SELECT * FROM snapshots WHERE tenant_uid = $1 AND id = $2 AND state <= 'ready'");
    let found = found.bind(tenant).bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Snapshot, id))?)
}

pub async fn list(
    pool: &PgPool,
    tenant: TenantUid,
    show_deleted: bool,
    page: &Page,
) -> Result<Vec<Snapshot>> {
    let listed = query_as(
        "SELECT * FROM snapshots WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4
             AND ($5 OR id IS NOT NULL AND state <= 'ready')
         ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).bind(tenant).bind(show_deleted).fetch_all(pool).await?)
}

/// Snapshots whose capture was cut off, and deleted ones whose files nothing holds.
pub async fn unsettled(pool: &PgPool) -> Result<Vec<SnapshotUid>> {
    let stale = query_scalar(
        "SELECT uid FROM snapshots
         WHERE state = 'making' AND create_time < now() - interval '2s'
            OR state IN ('deleted', 'collecting')
               AND NOT EXISTS (SELECT FROM holds WHERE target_uid = uid AND keeps_files)
         ORDER BY random() LIMIT 500",
    );
    Ok(stale.fetch_all(pool).await?)
}

pub async fn insert(
    connection: &mut PgConnection,
    uid: SnapshotUid,
    tenant: TenantUid,
    id: Option<&str>,
    labels: &limits::Labels,
    source: Source,
) -> Result<Snapshot> {
    query_as(
        "INSERT INTO snapshots (uid, tenant_uid, id, labels, parent_uid, source)
         VALUES ($1, $2, $3, $4, $5, $6) RETURNING *",
    )
    .bind(uid)
    .bind(tenant)
    .bind(id)
    .bind(Json(labels))
    .bind(SnapshotUid::parse_optional(&source.parent_uid)?)
    .bind(Proto(source))
    .fetch_one(connection)
    .await
    .map(|snapshot| Snapshot { fresh: true, ..snapshot })
    .map_err(unique(Kind::Snapshot, id.unwrap_or_default()))
}

/// States only move forward.
pub async fn advance(executor: impl PgExecutor<'_>, uid: SnapshotUid, state: State) -> Result<()> {
    let changed = query("UPDATE snapshots SET state = $2 WHERE uid = $1 AND state < $2");
    changed.bind(uid).bind(state).execute(executor).await?;
    Ok(())
}

/// False unless it was still `Making`.
pub async fn abandon(connection: &mut PgConnection, uid: SnapshotUid) -> Result<bool> {
    let changed =
        query("UPDATE snapshots SET state = 'collecting' WHERE uid = $1 AND state = 'making'");
    Ok(changed.bind(uid).execute(connection).await?.rows_affected() > 0)
}

/// Advances to `state`, with the `source` that the capture completed. Only one that has the time at which
/// its host `answered` can become a head. False if another has undone it meanwhile.
pub async fn record_capture(
    pool: &PgPool,
    snapshot: &Snapshot,
    state: State,
    answered: Option<Instant>,
) -> Result<bool> {
    let set = query(
        "UPDATE snapshots SET state = greatest(state, $2), source = $3, retried = $4,
             end_time = now() - make_interval(secs => $5)
         WHERE uid = $1 AND state < 'collecting'",
    );
    let set = set.bind(snapshot.uid).bind(state).bind(&snapshot.source);
    // The time is the database's, so waiting for a connection must count as time gone by.
    let mut connection = pool.acquire().await?;
    let since = answered.map(|time| time.elapsed().as_secs_f64());
    let set = set.bind(!snapshot.fresh).bind(since).execute(&mut *connection).await?;
    Ok(set.rows_affected() > 0)
}

/// Has each later change of its state come with a notice. Needs no lock.
pub async fn mark_awaited(pool: &PgPool, uid: SnapshotUid) -> Result<()> {
    let marked = query("UPDATE snapshots SET awaited = true WHERE uid = $1 AND NOT awaited");
    marked.bind(uid).execute(pool).await?;
    Ok(())
}

/// Forgets the collected snapshots that nothing descends from. They take no new hold, so this needs
/// no lock.
pub async fn prune(pool: &PgPool) -> Result<()> {
    query(
        "DELETE FROM snapshots AS old WHERE state = 'collected'
         AND NOT EXISTS (SELECT FROM holds WHERE target_uid = old.uid)
         AND NOT EXISTS (SELECT FROM snapshots WHERE parent_uid = old.uid)",
    )
    .execute(pool)
    .await?;
    Ok(())
}
