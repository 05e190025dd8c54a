//! A preview that has expired is kept for a while, only so that the gateway can say so.

use berth_api::{Fault, common::v1::Quota, name::Kind};
use berth_service::uid::{PreviewUid, SandboxUid, TenantUid};
use berth_store::{Labels, Page, Proto, Result, unique};
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;

use crate::token;

/// For one tenant.
const EXPIRED_KEPT: i64 = 1000;

#[derive(FromRow)]
pub struct Preview {
    pub uid: PreviewUid,
    pub id: String,
    pub labels: Labels,
    pub sandbox_id: String,
    pub sandbox_uid: SandboxUid,
    #[sqlx(try_from = "i32")]
    pub port: u16,
    pub create_time: OffsetDateTime,
    pub expire_time: OffsetDateTime,
}

/// Where a token leads.
#[derive(FromRow)]
pub struct Destination {
    pub tenant_uid: TenantUid,
    pub tenant_id: String,
    pub quota: Proto<Quota>,
    #[sqlx(flatten)]
    pub preview: Preview,
}

pub async fn get(pool: &PgPool, uid: PreviewUid) -> Result<Option<Preview>> {
    Ok(query_as("SELECT * FROM previews WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Preview> {
    let found = query_as(
        "SELECT * FROM previews WHERE tenant_uid = $1 AND id = $2 AND expire_time > now()",
    );
    let found = found.bind(tenant).bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Preview, id))?)
}

pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Preview>> {
    let listed = query_as(
        "SELECT * FROM previews
         WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4 AND expire_time > now()
         ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).bind(tenant).fetch_all(pool).await?)
}

pub async fn count(connection: &mut PgConnection, tenant: TenantUid) -> Result<i64> {
    let counted =
        query_scalar("SELECT count(*) FROM previews WHERE tenant_uid = $1 AND expire_time > now()");
    Ok(counted.bind(tenant).fetch_one(connection).await?)
}

pub async fn destination(pool: &PgPool, token_hash: &[u8]) -> Result<Option<Destination>> {
    let found = query_as(
        "SELECT previews.*, tenants.id AS tenant_id, quota FROM preview_tokens
         JOIN previews ON previews.uid = preview_uid JOIN tenants ON tenants.uid = tenant_uid
         WHERE sha256 = $1 AND state <> 'deleting'",
    );
    Ok(found.bind(token_hash).fetch_optional(pool).await?)
}

pub async fn insert(connection: &mut PgConnection, tenant: TenantUid, new: &Preview) -> Result<()> {
    let expired =
        query(
        "DELETE FROM previews WHERE tenant_uid = $1 AND expire_time <= now() AND (id = $2 OR uid IN (
             SELECT uid FROM previews WHERE tenant_uid = $1 AND expire_time <= now()
             ORDER BY expire_time DESC OFFSET $3
         ))");
    expired.bind(tenant).bind(&new.id).bind(EXPIRED_KEPT).execute(&mut *connection).await?;
    query(
        "INSERT INTO previews
             (uid, tenant_uid, id, labels, sandbox_id, sandbox_uid, port, create_time, expire_time)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
    )
    .bind(new.uid)
    .bind(tenant)
    .bind(&new.id)
    .bind(&new.labels)
    .bind(&new.sandbox_id)
    .bind(new.sandbox_uid)
    .bind(i32::from(new.port))
    .bind(new.create_time)
    .bind(new.expire_time)
    .execute(connection)
    .await
    .map_err(unique(Kind::Preview, &new.id))?;
    Ok(())
}

/// Returns false if the preview has all that it may.
pub async fn add_token(pool: &PgPool, preview: PreviewUid, hash: token::Hash) -> Result<bool> {
    let added = query(
        "INSERT INTO preview_tokens (sha256, preview_uid)
         SELECT $1, $2 WHERE (SELECT count(*) FROM preview_tokens WHERE preview_uid = $2) < $3",
    );
    Ok(added.bind(hash).bind(preview).bind(token::REPEATS).execute(pool).await?.rows_affected() > 0)
}

pub async fn delete(connection: &mut PgConnection, tenant: TenantUid, id: &str) -> Result<Preview> {
    let deleted = query_as(
        "DELETE FROM previews WHERE tenant_uid = $1 AND id = $2 AND expire_time > now() RETURNING *",
    );
    let deleted = deleted.bind(tenant).bind(id).fetch_optional(connection).await?;
    Ok(deleted.ok_or_else(|| Fault::not_found(Kind::Preview, id))?)
}

pub async fn prune(pool: &PgPool) -> Result<()> {
    query("DELETE FROM previews WHERE expire_time < now() - interval '1 day'")
        .execute(pool)
        .await?;
    Ok(())
}
