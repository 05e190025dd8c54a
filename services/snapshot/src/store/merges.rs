//! Whoever changes a merge that is not done has its lock.

use berth_api::{
    mesh::v1::{RecordEventRequest, Source},
    snapshot::v1::MergeResponse,
};
use berth_service::uid::{TenantUid, VolumeUid};
use berth_store::{Proto, Result};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{
    holds,
    stored::{Kind, Stored},
};

#[derive(FromRow)]
pub struct Merge {
    pub uid: Uuid,
    pub tenant_uid: TenantUid,
    pub volume_uid: VolumeUid,
    pub target: Proto<Source>,
    pub from_uid: Uuid,
    pub response: Option<Proto<MergeResponse>>,
    pub record: Option<Proto<RecordEventRequest>>,
    pub done_time: Option<OffsetDateTime>,
}

pub async fn get(pool: &PgPool, uid: Uuid) -> Result<Option<Merge>> {
    Ok(query_as("SELECT * FROM merges WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn put(executor: impl PgExecutor<'_>, merge: &Merge) -> Result<()> {
    query(
        "INSERT INTO merges VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (uid) DO UPDATE SET target = $4, response = $6, record = $7",
    )
    .bind(merge.uid)
    .bind(merge.tenant_uid)
    .bind(merge.volume_uid)
    .bind(&merge.target)
    .bind(merge.from_uid)
    .bind(&merge.response)
    .bind(&merge.record)
    .execute(executor)
    .await?;
    Ok(())
}

/// A snapshot is then held only for its place in the lineage, so that deleting it still frees it.
pub async fn finish(pool: &PgPool, uid: Uuid) -> Result<()> {
    query(
        "WITH loosened AS (UPDATE holds SET keeps_files = false
             WHERE holder_uid = $1 AND EXISTS (SELECT FROM snapshots WHERE uid = target_uid))
         UPDATE merges SET done_time = now(), record = NULL WHERE uid = $1",
    )
    .bind(uid)
    .execute(pool)
    .await?;
    Ok(())
}

/// Has a volume's new line descend from the point that it went back to.
pub async fn record_recovery(
    connection: &mut PgConnection,
    point: &Stored,
    line: Source,
) -> Result<()> {
    let recorded = query(
        "WITH held AS (INSERT INTO holds (holder_uid, target_uid, keeps_files) VALUES ($1, $5, $6))
         INSERT INTO merges (uid, tenant_uid, volume_uid, target, from_uid, done_time)
         VALUES ($1, $2, $3, $4, $5, now())",
    );
    let recorded = recorded.bind(Uuid::now_v7()).bind(point.tenant_uid).bind(point.volume_uid);
    let recorded = recorded.bind(Proto(line)).bind(point.uid).bind(point.kind == Kind::Point);
    recorded.execute(connection).await?;
    Ok(())
}

pub async fn delete(connection: &mut PgConnection, uid: Uuid) -> Result<()> {
    query("DELETE FROM merges WHERE uid = $1").bind(uid).execute(&mut *connection).await?;
    holds::release(connection, &[uid]).await
}

/// Each merge into a volume that was done by `time`: its target, and what it was made from.
pub async fn into(
    pool: &PgPool,
    volume: VolumeUid,
    time: OffsetDateTime,
) -> Result<Vec<(Proto<Source>, Uuid)>> {
    let found =
        query_as("SELECT target, from_uid FROM merges WHERE volume_uid = $1 AND done_time <= $2");
    Ok(found.bind(volume).bind(time).fetch_all(pool).await?)
}

pub async fn unfinished(pool: &PgPool) -> Result<Vec<Uuid>> {
    Ok(query_scalar("SELECT uid FROM merges WHERE done_time IS NULL LIMIT 100")
        .fetch_all(pool)
        .await?)
}

pub async fn unfinished_into(pool: &PgPool, volume: VolumeUid) -> Result<Vec<Uuid>> {
    let found = query_scalar("SELECT uid FROM merges WHERE volume_uid = $1 AND done_time IS NULL");
    Ok(found.bind(volume).fetch_all(pool).await?)
}
