use berth_api::{Fault, mesh::v1::Source, name::Kind, snapshot::v1 as api};
use berth_service::uid::{SnapshotUid, TenantUid};
use berth_store::{Labels, Page, Proto, Result, unique};
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;
use uuid::Uuid;

use super::holds;

#[derive(FromRow)]
pub struct Manifest {
    pub uid: Uuid,
    pub tenant_uid: TenantUid,
    pub id: String,
    pub labels: Labels,
    pub snapshot_uid: SnapshotUid,
    pub capture: Option<Proto<Source>>,
    pub manifest: Proto<api::Manifest>,
    pub ready: bool,
    pub create_time: OffsetDateTime,
}

pub async fn get(pool: &PgPool, uid: Uuid) -> Result<Option<Manifest>> {
    Ok(query_as("SELECT * FROM manifests WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Manifest> {
    let found = query_as("SELECT * FROM manifests WHERE tenant_uid = $1 AND id = $2 AND ready");
    let found = found.bind(tenant).bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Manifest, id))?)
}

pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Manifest>> {
    let listed = query_as(
        "SELECT * FROM manifests WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4 AND ready
         ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).bind(tenant).fetch_all(pool).await?)
}

pub async fn insert(connection: &mut PgConnection, new: &Manifest) -> Result<()> {
    query("INSERT INTO manifests VALUES ($1, $2, $3, $4, $5, $6, $7)")
        .bind(new.uid)
        .bind(new.tenant_uid)
        .bind(&new.id)
        .bind(&new.labels)
        .bind(new.snapshot_uid)
        .bind(&new.capture)
        .bind(&new.manifest)
        .execute(connection)
        .await
        .map_err(unique(Kind::Manifest, &new.id))?;
    Ok(())
}

pub async fn finish(pool: &PgPool, uid: Uuid, manifest: api::Manifest) -> Result<Manifest> {
    let set = query_as(
        "UPDATE manifests SET manifest = $2, capture = NULL, ready = true WHERE uid = $1 RETURNING *",
    );
    Ok(set.bind(uid).bind(Proto(manifest)).fetch_one(pool).await?)
}

pub async fn delete(connection: &mut PgConnection, uid: Uuid) -> Result<()> {
    query("DELETE FROM manifests WHERE uid = $1").bind(uid).execute(&mut *connection).await?;
    holds::release(connection, &[uid]).await
}

pub async fn unfinished(pool: &PgPool) -> Result<Vec<Uuid>> {
    Ok(query_scalar("SELECT uid FROM manifests WHERE NOT ready LIMIT 100").fetch_all(pool).await?)
}
