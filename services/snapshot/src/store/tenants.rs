//! Each tenant's part of the bucket.
//!
//! Its row is locked by every transaction that pins stored bytes (as a base, a head or a hold) and
//! by the one that drops them. None of those calls anything but Postgres.

use std::time::Duration;

use berth_service::uid::TenantUid;
use berth_store::{Result, Transaction};
use sqlx::{FromRow, PgPool, query, query_as, query_scalar};
use uuid::Uuid;

#[derive(Debug, FromRow)]
pub struct Tenant {
    #[sqlx(try_from = "i64")]
    pub epoch: u64,
    pub collector: Option<Uuid>,
    pub destroyed: bool,
}

/// Begins a transaction that has the tenant's row, which is made if need be.
pub async fn lock(pool: &PgPool, uid: TenantUid) -> Result<(Transaction, Tenant)> {
    let mut transaction = pool.begin().await?;
    let locked = query_as(
        "INSERT INTO tenants (uid) VALUES ($1)
         ON CONFLICT (uid) DO UPDATE SET epoch = tenants.epoch RETURNING *",
    );
    let tenant = locked.bind(uid).fetch_one(&mut *transaction).await?;
    Ok((transaction, tenant))
}

pub async fn get(pool: &PgPool, uid: TenantUid) -> Result<Option<Tenant>> {
    Ok(query_as("SELECT * FROM tenants WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn all(pool: &PgPool) -> Result<Vec<TenantUid>> {
    Ok(query_scalar("SELECT uid FROM tenants ORDER BY uid").fetch_all(pool).await?)
}

/// Ends its uploads, refuses new ones, and forgets all that it has stored.
pub async fn destroy(pool: &PgPool, uid: TenantUid) -> Result<()> {
    let (mut transaction, _) = lock(pool, uid).await?;
    for statement in [
        "UPDATE tenants SET destroyed = true, collector = NULL WHERE uid = $1",
        "DELETE FROM uploads WHERE tenant_uid = $1",
        "DELETE FROM heads WHERE tenant_uid = $1",
        "DELETE FROM copies WHERE tenant_uid = $1",
        "DELETE FROM stored WHERE tenant_uid = $1",
    ] {
        query(statement).bind(uid).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}

/// False while another collection has its lease.
pub async fn begin_collection(
    pool: &PgPool,
    uid: TenantUid,
    collector: Uuid,
    lease: Duration,
) -> Result<bool> {
    let begun = query(
        "UPDATE tenants SET collector = $2, lease_time = now() + $3, epoch = epoch + 1
         WHERE uid = $1 AND (collector IS NULL OR lease_time <= now())",
    );
    Ok(begun.bind(uid).bind(collector).bind(lease).execute(pool).await?.rows_affected() > 0)
}

pub async fn renew_collection(
    pool: &PgPool,
    uid: TenantUid,
    collector: Uuid,
    lease: Duration,
) -> Result<bool> {
    let renewed =
        query("UPDATE tenants SET lease_time = now() + $3 WHERE uid = $1 AND collector = $2");
    Ok(renewed.bind(uid).bind(collector).bind(lease).execute(pool).await?.rows_affected() > 0)
}

pub async fn end_collection(pool: &PgPool, uid: TenantUid, collector: Uuid) -> Result<()> {
    let ended = query(
        "UPDATE tenants SET collector = NULL, epoch = epoch + 1 WHERE uid = $1 AND collector = $2",
    );
    ended.bind(uid).bind(collector).execute(pool).await?;
    Ok(())
}

/// Ends the collections whose leases lapsed more than `ago`.
pub async fn end_lapsed_collections(pool: &PgPool, ago: Duration) -> Result<()> {
    let ended = query(
        "UPDATE tenants SET collector = NULL, epoch = epoch + 1
         WHERE collector IS NOT NULL AND lease_time < now() - $1",
    );
    ended.bind(ago).execute(pool).await?;
    Ok(())
}
