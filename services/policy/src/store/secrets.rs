use berth_api::{Fault, limits, name::Kind};
use berth_rules::Egress;
use berth_service::uid::{SecretUid, TenantUid};
use berth_store::{Labels, Page, Result};
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

#[derive(FromRow)]
pub struct Secret {
    pub uid: SecretUid,
    pub id: String,
    pub labels: Labels,
    pub version: i64,
    pub create_time: OffsetDateTime,
    pub update_time: OffsetDateTime,
}

#[derive(FromRow)]
pub struct Sealed {
    pub uid: SecretUid,
    pub id: String,
    pub version: i64,
    pub sealed_value: Vec<u8>,
}

pub async fn get(
    connection: &mut PgConnection,
    tenant: TenantUid,
    id: &str,
) -> Result<Option<Secret>> {
    let found = query_as("SELECT * FROM secrets WHERE tenant_uid = $1 AND id = $2");
    Ok(found.bind(tenant).bind(id).fetch_optional(connection).await?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Secret> {
    let found = get(&mut *pool.acquire().await?, tenant, id).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Secret, id))?)
}

pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Secret>> {
    let listed = query_as(
        "SELECT uid, id, labels, version, create_time, update_time FROM secrets
         WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4 ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).bind(tenant).fetch_all(pool).await?)
}

/// Those that `egress` names, and that exist.
pub async fn sealed(
    connection: &mut PgConnection,
    tenant: TenantUid,
    egress: &Egress,
) -> Result<Vec<Sealed>> {
    sealed_by_id(connection, tenant, &Vec::from_iter(egress.secrets().map(|(_, id)| id))).await
}

pub async fn sealed_by_id(
    connection: &mut PgConnection,
    tenant: TenantUid,
    ids: &[&str],
) -> Result<Vec<Sealed>> {
    let found = query_as("SELECT * FROM secrets WHERE tenant_uid = $1 AND id = ANY($2)");
    Ok(found.bind(tenant).bind(ids).fetch_all(connection).await?)
}

pub async fn count(connection: &mut PgConnection, tenant: TenantUid) -> Result<i64> {
    let counted = query_scalar("SELECT count(*) FROM secrets WHERE tenant_uid = $1");
    Ok(counted.bind(tenant).fetch_one(connection).await?)
}

pub async fn put(
    connection: &mut PgConnection,
    tenant: TenantUid,
    secret: &Sealed,
    labels: Option<&limits::Labels>,
) -> Result<Secret> {
    let stored = query_as(
        "INSERT INTO secrets AS old (uid, tenant_uid, id, labels, version, sealed_value)
         VALUES ($1, $2, $3, coalesce($4, '{}'), $5, $6)
         ON CONFLICT (uid) DO UPDATE SET labels = coalesce($4, old.labels), version = $5,
             sealed_value = $6, update_time = clock_timestamp()
         RETURNING *",
    );
    let stored = stored.bind(secret.uid).bind(tenant).bind(&secret.id).bind(labels.map(Json));
    Ok(stored.bind(secret.version).bind(&secret.sealed_value).fetch_one(connection).await?)
}

pub async fn delete(connection: &mut PgConnection, tenant: TenantUid, id: &str) -> Result<()> {
    let deleted = query("DELETE FROM secrets WHERE tenant_uid = $1 AND id = $2");
    match deleted.bind(tenant).bind(id).execute(connection).await?.rows_affected() {
        0 => Err(Fault::not_found(Kind::Secret, id).into()),
        _ => Ok(()),
    }
}
