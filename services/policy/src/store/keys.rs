use berth_api::{Fault, common::v1::Quota, limits, name::Kind};
use berth_service::uid::{KeyUid, SandboxUid, TenantUid};
use berth_store::{Labels, Page, Proto, Result, unique};
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

use crate::token;

#[derive(Debug, FromRow)]
pub struct Key {
    pub uid: KeyUid,
    pub id: String,
    pub labels: Labels,
    pub create_time: OffsetDateTime,
    #[sqlx(flatten)]
    pub limits: Limits,
}

#[derive(Debug, Default, FromRow)]
pub struct Limits {
    pub read_only: bool,
    pub expire_time: Option<OffsetDateTime>,
    pub sandbox_id: Option<String>,
    pub sandbox_uid: Option<SandboxUid>,
}

/// Whose a token is.
#[derive(FromRow)]
pub struct Owner {
    pub tenant_uid: TenantUid,
    pub tenant_id: String,
    pub quota: Proto<Quota>,
    #[sqlx(flatten)]
    pub key: Key,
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

pub async fn count(connection: &mut PgConnection, tenant: TenantUid) -> Result<i64> {
    let counted = query_scalar("SELECT count(*) FROM keys WHERE tenant_uid = $1");
    Ok(counted.bind(tenant).fetch_one(connection).await?)
}

pub async fn owner_of(pool: &PgPool, token_hash: &[u8]) -> Result<Option<Owner>> {
    let owner = query_as(
        "SELECT keys.*, tenants.id AS tenant_id, quota FROM tokens
         JOIN keys ON keys.uid = key_uid JOIN tenants ON tenants.uid = tenant_uid
         WHERE sha256 = $1 AND state <> 'deleting' AND coalesce(expire_time > now(), true)",
    );
    Ok(owner.bind(token_hash).fetch_optional(pool).await?)
}

pub async fn insert(
    connection: &mut PgConnection,
    uid: KeyUid,
    tenant: TenantUid,
    id: &str,
    labels: &limits::Labels,
    limits: &Limits,
) -> Result<()> {
    query(
        "INSERT INTO keys (uid, tenant_uid, id, labels, read_only, expire_time, sandbox_id, sandbox_uid)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
    )
    .bind(uid)
    .bind(tenant)
    .bind(id)
    .bind(Json(labels))
    .bind(limits.read_only)
    .bind(limits.expire_time)
    .bind(&limits.sandbox_id)
    .bind(limits.sandbox_uid)
    .execute(connection)
    .await
    .map_err(unique(Kind::Key, id))?;
    Ok(())
}

/// Returns false if the key has all that it may.
pub async fn add_token(pool: &PgPool, key: KeyUid, hash: token::Hash) -> Result<bool> {
    let added = query(
        "INSERT INTO tokens (sha256, key_uid)
         SELECT $1, $2 WHERE (SELECT count(*) FROM tokens WHERE key_uid = $2) < $3",
    );
    Ok(added.bind(hash).bind(key).bind(token::REPEATS).execute(pool).await?.rows_affected() > 0)
}

pub async fn delete(connection: &mut PgConnection, tenant: TenantUid, id: &str) -> Result<()> {
    let deleted = query("DELETE FROM keys WHERE tenant_uid = $1 AND id = $2");
    match deleted.bind(tenant).bind(id).execute(connection).await?.rows_affected() {
        0 => Err(Fault::not_found(Kind::Key, id).into()),
        _ => Ok(()),
    }
}

/// A key is listed for an hour after it has expired, to explain why its token is refused.
pub async fn prune(pool: &PgPool) -> Result<()> {
    query("DELETE FROM keys WHERE expire_time < now() - interval '1 hour'").execute(pool).await?;
    Ok(())
}

pub async fn token_hashes(pool: &PgPool, key: KeyUid) -> Result<Vec<Vec<u8>>> {
    let found = query_scalar("SELECT sha256 FROM tokens WHERE key_uid = $1");
    Ok(found.bind(key).fetch_all(pool).await?)
}

/// For a key from another region.
pub async fn add_tokens(connection: &mut PgConnection, key: &Key, hashes: &[&[u8]]) -> Result<()> {
    let added = query(
        "WITH dated AS (UPDATE keys SET create_time = $3 WHERE uid = $1)
         INSERT INTO tokens (key_uid, sha256) SELECT $1, unnest($2::bytea[])",
    );
    added.bind(key.uid).bind(hashes).bind(key.create_time).execute(connection).await?;
    Ok(())
}
