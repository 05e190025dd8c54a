use berth_api::{Fault, Reason, limits, name::Kind, policy::v1 as api};
use berth_rules::{Egress, Problem, Scope};
use berth_service::uid::{PolicyUid, TenantUid};
use berth_store::{Labels, Page, Proto, Result, Transaction};
use prost::Message;
use sqlx::{FromRow, PgConnection, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;

pub const VERSIONS_KEPT: i64 = 20;

/// A policy, with the rules of one of its versions.
#[derive(FromRow)]
pub struct Version {
    pub uid: PolicyUid,
    pub id: String,
    pub labels: Labels,
    pub closing: bool,
    pub create_time: OffsetDateTime,
    pub update_time: OffsetDateTime,
    pub version: i64,
    pub version_time: OffsetDateTime,
    pub rules: Proto<api::Policy>,
}

impl Version {
    pub fn egress(&self) -> Result<Egress, Fault> {
        Egress::compile(&self.rules.0.egress).map_err(unreadable)
    }

    pub fn scope(&self) -> Result<Scope, Fault> {
        Scope::compile(&self.rules.0.scope.clone().unwrap_or_default()).map_err(unreadable)
    }
}

fn unreadable(problem: Problem) -> Fault {
    Reason::Internal.because(format!("a stored policy is not understood: {problem}"))
}

/// All that is read through it is from one instant.
pub async fn begin_reading(pool: &PgPool) -> Result<Transaction> {
    Ok(pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?)
}

pub async fn get(
    connection: &mut PgConnection,
    tenant: TenantUid,
    id: &str,
) -> Result<Option<Version>> {
    let found = query_as("SELECT * FROM current_policies WHERE tenant_uid = $1 AND id = $2");
    Ok(found.bind(tenant).bind(id).fetch_optional(connection).await?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Version> {
    let found = get(&mut *pool.acquire().await?, tenant, id).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Policy, id))?)
}

pub async fn current(
    connection: &mut PgConnection,
    tenant: TenantUid,
    uid: PolicyUid,
) -> Result<Version> {
    let found = query_as("SELECT * FROM current_policies WHERE tenant_uid = $1 AND uid = $2");
    let found = found.bind(tenant).bind(uid).fetch_optional(connection).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Policy, uid))?)
}

pub async fn earlier(pool: &PgPool, uid: PolicyUid, version: u64) -> Result<Option<Version>> {
    let found = query_as(
        "SELECT * FROM policies JOIN policy_versions ON policy_uid = uid
         WHERE uid = $1 AND version = $2",
    );
    Ok(found.bind(uid).bind(version.cast_signed()).fetch_optional(pool).await?)
}

/// Stops at twice the bytes at which a page ends.
pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Version>> {
    let listed = query_as(
        "SELECT * FROM (
             SELECT *, sum(octet_length(rules)) OVER (ORDER BY uid) AS bytes FROM current_policies
             WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4 ORDER BY uid LIMIT $3
         ) AS page WHERE bytes <= $5 ORDER BY uid",
    );
    Ok(page.bind(listed).bind(tenant).bind(limits::MESSAGE_BYTES as i64).fetch_all(pool).await?)
}

pub async fn count(connection: &mut PgConnection, tenant: TenantUid) -> Result<i64> {
    let counted = query_scalar("SELECT count(*) FROM policies WHERE tenant_uid = $1");
    Ok(counted.bind(tenant).fetch_one(connection).await?)
}

/// Makes `version` the current one. If it is already stored, only the labels change.
pub async fn put(
    connection: &mut PgConnection,
    tenant: TenantUid,
    (uid, id): (PolicyUid, &str),
    labels: &limits::Labels,
    version: i64,
    rules: &api::Policy,
) -> Result<Version> {
    query(
        "WITH policy AS (
             INSERT INTO policies (uid, tenant_uid, id, labels, current_version)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (uid) DO UPDATE
             SET labels = $4, current_version = $5, update_time = clock_timestamp()
         ), forgotten AS (
             DELETE FROM policy_versions WHERE policy_uid = $1 AND version <= $5 - $7
         )
         INSERT INTO policy_versions (policy_uid, version, rules) VALUES ($1, $5, $6)
         ON CONFLICT DO NOTHING",
    )
    .bind(uid)
    .bind(tenant)
    .bind(id)
    .bind(Json(labels))
    .bind(version)
    .bind(rules.encode_to_vec())
    .bind(VERSIONS_KEPT)
    .execute(&mut *connection)
    .await?;
    current(connection, tenant, uid).await
}

pub async fn is_closing(pool: &PgPool, uid: PolicyUid) -> Result<bool> {
    let found = query("SELECT FROM policies WHERE uid = $1 AND closing").bind(uid);
    Ok(found.fetch_optional(pool).await?.is_some())
}

pub async fn mark_closing(pool: &PgPool, uid: PolicyUid, closing: bool) -> Result<()> {
    let marked = query("UPDATE policies SET closing = $2 WHERE uid = $1");
    marked.bind(uid).bind(closing).execute(pool).await?;
    Ok(())
}

pub async fn delete(connection: &mut PgConnection, uid: PolicyUid, id: &str) -> Result<()> {
    let deleted = query("DELETE FROM policies WHERE uid = $1").bind(uid);
    match deleted.execute(connection).await?.rows_affected() {
        0 => Err(Fault::not_found(Kind::Policy, id).into()),
        _ => Ok(()),
    }
}
