use berth_api::{
    Fault, common::v1::ImageConfig, limits, mesh::v1::UnpackImageResponse, name::Kind,
};
use berth_service::uid::{ImageUid, TenantUid};
use berth_store::{Labels, Page, Proto, Result, unique};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

use super::State;

#[derive(Debug, FromRow)]
pub struct Image {
    pub uid: ImageUid,
    pub tenant_uid: TenantUid,
    pub id: String,
    pub labels: Labels,
    pub state: State,
    pub host: String,
    pub digest: String,
    pub config: Proto<ImageConfig>,
    #[sqlx(try_from = "i64")]
    pub size_bytes: u64,
    pub create_time: OffsetDateTime,
}

pub async fn get(pool: &PgPool, uid: ImageUid) -> Result<Option<Image>> {
    Ok(query_as("SELECT * FROM images WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Image> {
    let found =
        query_as("SELECT * FROM images WHERE tenant_uid = $1 AND id = $2 AND state <= 'ready'");
    let found = found.bind(tenant).bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Image, id))?)
}

pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Image>> {
    let listed = query_as(
        "SELECT * FROM images WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4
             AND state <= 'ready'
         ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).bind(tenant).fetch_all(pool).await?)
}

/// Images that are not ready and that nothing holds. An import that still runs has its lock.
pub async fn unsettled(pool: &PgPool) -> Result<Vec<ImageUid>> {
    let stale = query_scalar(
        "SELECT uid FROM images WHERE state <> 'ready'
         AND NOT EXISTS (SELECT FROM holds WHERE target_uid = uid) ORDER BY random() LIMIT 100",
    );
    Ok(stale.fetch_all(pool).await?)
}

pub async fn insert(
    connection: &mut PgConnection,
    uid: ImageUid,
    tenant: TenantUid,
    id: &str,
    labels: &limits::Labels,
    host: &str,
) -> Result<()> {
    query("INSERT INTO images (uid, tenant_uid, id, labels, host) VALUES ($1, $2, $3, $4, $5)")
        .bind(uid)
        .bind(tenant)
        .bind(id)
        .bind(Json(labels))
        .bind(host)
        .execute(connection)
        .await
        .map_err(unique(Kind::Image, id))?;
    Ok(())
}

/// Returns nothing if the image was deleted during its import.
pub async fn mark_ready(
    pool: &PgPool,
    uid: ImageUid,
    unpacked: UnpackImageResponse,
) -> Result<Option<Image>> {
    let ready = query_as(
        "UPDATE images SET state = 'ready', digest = $2, config = $3, size_bytes = $4
         WHERE uid = $1 AND state = 'making' RETURNING *",
    )
    .bind(uid)
    .bind(unpacked.digest)
    .bind(Proto(unpacked.config.unwrap_or_default()))
    .bind(unpacked.size_bytes.cast_signed());
    Ok(ready.fetch_optional(pool).await?)
}

/// States only move forward.
pub async fn advance(executor: impl PgExecutor<'_>, uid: ImageUid, state: State) -> Result<()> {
    let changed = query("UPDATE images SET state = $2 WHERE uid = $1 AND state < $2");
    changed.bind(uid).bind(state).execute(executor).await?;
    Ok(())
}

pub async fn delete(pool: &PgPool, uid: ImageUid) -> Result<()> {
    query("DELETE FROM images WHERE uid = $1").bind(uid).execute(pool).await?;
    Ok(())
}
