use std::time::Duration;

use berth_api::{
    Fault,
    common::v1::{Quota, Runtime},
    limits,
    name::Kind,
};
use berth_service::{Tenant, uid::TenantUid};
use berth_store::{Labels, Page, Proto, Result, unique};
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, sqlx::Type)]
#[sqlx(type_name = "tenant_state", rename_all = "lowercase")]
pub enum State {
    Pending,
    Active,
    Deleting,
}

#[derive(Debug, FromRow)]
pub struct TenantRow {
    pub uid: TenantUid,
    pub id: String,
    pub labels: Labels,
    #[sqlx(try_from = "i64")]
    pub storage_limit_bytes: u64,
    pub quota: Proto<Quota>,
    pub runtime: i32,
    pub state: State,
    pub create_time: OffsetDateTime,
    pub update_time: OffsetDateTime,
}

impl TenantRow {
    pub fn identity(&self) -> Tenant {
        Tenant::new(self.uid, &self.id)
    }
}

pub async fn get(pool: &PgPool, uid: TenantUid) -> Result<Option<TenantRow>> {
    Ok(query_as("SELECT * FROM tenants WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn find(pool: &PgPool, id: &str) -> Result<TenantRow> {
    let found = query_as("SELECT * FROM tenants WHERE id = $1 AND state <> 'deleting'").bind(id);
    Ok(found.fetch_optional(pool).await?.ok_or_else(|| Fault::not_found(Kind::Tenant, id))?)
}

pub async fn list(pool: &PgPool, page: &Page) -> Result<Vec<TenantRow>> {
    let listed = query_as(
        "SELECT * FROM tenants WHERE uid > $1 AND labels @> $2 AND state <> 'deleting'
         ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).fetch_all(pool).await?)
}

pub async fn unsettled(pool: &PgPool, deleted_for: Duration) -> Result<Vec<TenantUid>> {
    let stale = query_scalar(
        "SELECT uid FROM tenants WHERE state <> 'active'
         AND update_time < now() - CASE state WHEN 'deleting' THEN $1 ELSE interval '2s' END
         ORDER BY random() LIMIT 100",
    );
    Ok(stale.bind(deleted_for).fetch_all(pool).await?)
}

pub async fn insert(
    connection: &mut PgConnection,
    uid: TenantUid,
    id: &str,
    labels: &limits::Labels,
    storage_limit_bytes: u64,
    quota: Quota,
    runtime: Runtime,
) -> Result<()> {
    query(
        "INSERT INTO tenants (uid, id, labels, storage_limit_bytes, quota, runtime)
         VALUES ($1, $2, $3, $4, $5, $6)",
    )
    .bind(uid)
    .bind(id)
    .bind(Json(labels))
    .bind(storage_limit_bytes.cast_signed())
    .bind(Proto(quota))
    .bind(i32::from(runtime))
    .execute(connection)
    .await
    .map_err(unique(Kind::Tenant, id))?;
    Ok(())
}

pub async fn update(
    connection: &mut PgConnection,
    uid: TenantUid,
    labels: Option<&limits::Labels>,
    storage_limit_bytes: Option<u64>,
    quota: Option<Quota>,
    runtime: Option<Runtime>,
) -> Result<()> {
    query(
        "UPDATE tenants SET labels = coalesce($2, labels), update_time = now(),
             storage_limit_bytes = coalesce($3, storage_limit_bytes), quota = coalesce($4, quota),
             runtime = coalesce($5, runtime),
             state = CASE WHEN num_nonnulls($3, $4, $5) = 0 THEN state ELSE 'pending' END
         WHERE uid = $1 AND state <> 'deleting'",
    )
    .bind(uid)
    .bind(labels.map(Json))
    .bind(storage_limit_bytes.map(u64::cast_signed))
    .bind(quota.map(Proto))
    .bind(runtime.map(i32::from))
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn mark_active(pool: &PgPool, uid: TenantUid) -> Result<()> {
    let marked = query("UPDATE tenants SET state = 'active' WHERE uid = $1 AND state = 'pending'");
    marked.bind(uid).execute(pool).await?;
    Ok(())
}

/// Keeps others from its row until the transaction ends. False if it is deleted.
pub async fn hold(connection: &mut PgConnection, uid: TenantUid) -> Result<bool> {
    let held =
        query("SELECT FROM tenants WHERE uid = $1 AND state <> 'deleting' FOR NO KEY UPDATE");
    Ok(held.bind(uid).fetch_optional(connection).await?.is_some())
}

pub async fn revision(pool: &PgPool, uid: TenantUid) -> Result<Option<Uuid>> {
    let found = query_scalar("SELECT revision FROM tenants WHERE uid = $1");
    Ok(found.bind(uid).fetch_optional(pool).await?)
}

/// Has every replica read the tenant's grants again, once the transaction commits.
pub async fn revise(connection: &mut PgConnection, uid: TenantUid) -> Result<()> {
    let revised = query("UPDATE tenants SET revision = gen_random_uuid() WHERE uid = $1");
    revised.bind(uid).execute(connection).await?;
    Ok(())
}

/// Frees the tenant's id, ends its tokens and grants, and destroys its secrets with their key. Its
/// other rows go with its own.
pub async fn mark_deleting(connection: &mut PgConnection, uid: TenantUid) -> Result<()> {
    for step in [
        "UPDATE tenants SET state = 'deleting', update_time = now() WHERE uid = $1",
        "DELETE FROM policies WHERE tenant_uid = $1",
        "DELETE FROM vaults WHERE tenant_uid = $1",
    ] {
        query(step).bind(uid).execute(&mut *connection).await?;
    }
    revise(connection, uid).await
}

pub async fn delete(pool: &PgPool, uid: TenantUid) -> Result<()> {
    query("DELETE FROM tenants WHERE uid = $1").bind(uid).execute(pool).await?;
    Ok(())
}
