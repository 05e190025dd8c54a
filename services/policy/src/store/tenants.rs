use std::time::Duration;

use berth_api::{
    Fault,
    common::v1::{Quota, Residency, Runtime},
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
    pub residency: Proto<Residency>,
    pub residency_stamp: i64,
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

/// What an admin sets. Whatever is `None` stays as it is, or has its default.
#[derive(Default)]
pub struct Settings {
    pub labels: Option<limits::Labels>,
    pub storage_limit_bytes: Option<u64>,
    pub quota: Option<Quota>,
    pub runtime: Option<Runtime>,
    pub residency: Option<Residency>,
}

/// It has no storage until an `update`.
pub async fn insert(connection: &mut PgConnection, uid: TenantUid, id: &str) -> Result<()> {
    let inserted = query(
        "INSERT INTO tenants (uid, id, labels, storage_limit_bytes) VALUES ($1, $2, '{}', 0)",
    );
    inserted.bind(uid).bind(id).execute(connection).await.map_err(unique(Kind::Tenant, id))?;
    Ok(())
}

/// Returns nothing if it is deleted.
pub async fn update(
    connection: &mut PgConnection,
    uid: TenantUid,
    new: &Settings,
) -> Result<Option<TenantRow>> {
    let updated = query_as(
        "UPDATE tenants SET labels = coalesce($2, labels), update_time = now(),
             storage_limit_bytes = coalesce($3, storage_limit_bytes), quota = coalesce($4, quota),
             runtime = coalesce($5, runtime), residency = coalesce($6, residency),
             state = CASE WHEN num_nonnulls($3, $4, $5, $6) = 0 THEN state ELSE 'pending' END
         WHERE uid = $1 AND state <> 'deleting' RETURNING *",
    )
    .bind(uid)
    .bind(new.labels.as_ref().map(Json))
    .bind(new.storage_limit_bytes.map(u64::cast_signed))
    .bind(new.quota.map(Proto))
    .bind(new.runtime.map(i32::from))
    .bind(new.residency.clone().map(Proto));
    Ok(updated.fetch_optional(connection).await?)
}

pub async fn stamp_residency(
    connection: &mut PgConnection,
    uid: TenantUid,
    stamp: i64,
) -> Result<()> {
    let stamped = query("UPDATE tenants SET residency_stamp = $2 WHERE uid = $1");
    stamped.bind(uid).bind(stamp).execute(connection).await?;
    Ok(())
}

/// For a tenant that has left this region, and whose revocations no longer come here.
pub async fn shut_out(connection: &mut PgConnection, uid: TenantUid) -> Result<()> {
    for step in
        ["DELETE FROM keys WHERE tenant_uid = $1", "DELETE FROM secrets WHERE tenant_uid = $1"]
    {
        query(step).bind(uid).execute(&mut *connection).await?;
    }
    revise(connection, uid).await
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
    let mut transaction = pool.begin().await?;
    query("DELETE FROM tenants WHERE uid = $1").bind(uid).execute(&mut *transaction).await?;
    super::stamps::clear(&mut transaction, uid).await?;
    Ok(transaction.commit().await?)
}

/// Of all that are not being deleted.
pub async fn names(pool: &PgPool) -> Result<Vec<(TenantUid, String)>> {
    let found = query_as("SELECT uid, id FROM tenants WHERE state <> 'deleting' ORDER BY id");
    Ok(found.fetch_all(pool).await?)
}
