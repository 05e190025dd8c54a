use berth_api::{Fault, limits, name::Kind};
use berth_service::{
    Tenant,
    uid::{KeyUid, TenantUid},
};
use berth_store::{Labels, Page, Result, unique};
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

use crate::token;

#[derive(Debug, FromRow)]
pub struct Key {
    pub uid: KeyUid,
    pub id: String,
    pub labels: Labels,
    pub create_time: OffsetDateTime,
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Key> {
    let found = query_as("SELECT * FROM keys WHERE tenant_uid = $1 AND id = $2");
    let found = found.bind(tenant).bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Key, id))?)
}

pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Key>> {
    let listed = query_as(
        "SELECT * FROM keys WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4
         ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).bind(tenant).fetch_all(pool).await?)
}

pub async fn count(pool: &PgPool, tenant: TenantUid) -> Result<i64> {
    let counted = query_scalar("SELECT count(*) FROM keys WHERE tenant_uid = $1");
    Ok(counted.bind(tenant).fetch_one(pool).await?)
}

pub async fn owner_of(pool: &PgPool, token_hash: &[u8]) -> Result<Option<Tenant>> {
    let owner = query_as(
        "SELECT tenants.uid, tenants.id FROM tokens
         JOIN keys ON keys.uid = key_uid JOIN tenants ON tenants.uid = tenant_uid
         WHERE sha256 = $1 AND state <> 'deleting'",
    );
    Ok(owner.bind(token_hash).fetch_optional(pool).await?.map(|(uid, id)| Tenant { uid, id }))
}

pub async fn insert(
    connection: &mut PgConnection,
    uid: KeyUid,
    tenant: TenantUid,
    id: &str,
    labels: &limits::Labels,
) -> Result<()> {
    query("INSERT INTO keys (uid, tenant_uid, id, labels) VALUES ($1, $2, $3, $4)")
        .bind(uid)
        .bind(tenant)
        .bind(id)
        .bind(Json(labels))
        .execute(connection)
        .await
        .map_err(unique(Kind::Key, id))?;
    Ok(())
}

/// Returns false if the key already has `most`.
pub async fn add_token(pool: &PgPool, key: KeyUid, hash: token::Hash, most: i64) -> Result<bool> {
    let added = query(
        "INSERT INTO tokens (sha256, key_uid)
         SELECT $1, $2 WHERE (SELECT count(*) FROM tokens WHERE key_uid = $2) < $3",
    );
    Ok(added.bind(hash).bind(key).bind(most).execute(pool).await?.rows_affected() > 0)
}

pub async fn delete(connection: &mut PgConnection, uid: KeyUid) -> Result<()> {
    query("DELETE FROM keys WHERE uid = $1").bind(uid).execute(connection).await?;
    Ok(())
}
