use berth_api::{Fault, limits, name::Kind};
use berth_service::uid::HostUid;
use berth_store::{Labels, Page, Result};
use sqlx::{FromRow, PgPool, query, query_as, types::Json};
use time::OffsetDateTime;

#[derive(Debug, FromRow)]
pub struct Host {
    pub uid: HostUid,
    pub id: String,
    pub labels: Labels,
    pub address: String,
    #[sqlx(try_from = "i32")]
    pub cpus: u32,
    #[sqlx(try_from = "i64")]
    pub memory_bytes: u64,
    pub runtime_version: String,
    pub create_time: OffsetDateTime,
}

#[derive(FromRow)]
pub struct Load {
    #[sqlx(flatten)]
    pub host: Host,
    #[sqlx(try_from = "i64")]
    pub tenants: u64,
}

pub struct Registration {
    pub id: String,
    pub labels: limits::Labels,
    pub address: String,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub runtime_version: String,
}

pub async fn find(pool: &PgPool, id: &str) -> Result<Host> {
    let found = query_as("SELECT * FROM hosts WHERE id = $1").bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Host, id))?)
}

pub async fn list(pool: &PgPool, page: &Page) -> Result<Vec<Host>> {
    let listed =
        query_as("SELECT * FROM hosts WHERE uid > $1 AND labels @> $2 ORDER BY uid LIMIT $3");
    Ok(page.bind(listed).fetch_all(pool).await?)
}

pub async fn with_tenant_counts(pool: &PgPool) -> Result<Vec<Load>> {
    let counted = query_as(
        "SELECT *, (SELECT count(*) FROM tenants WHERE host = hosts.id) AS tenants FROM hosts
         ORDER BY id",
    );
    Ok(counted.fetch_all(pool).await?)
}

pub async fn register(pool: &PgPool, host: &Registration) -> Result<()> {
    query(
        "INSERT INTO hosts (uid, id, labels, address, cpus, memory_bytes, runtime_version)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (id) DO UPDATE
         SET labels = $3, address = $4, cpus = $5, memory_bytes = $6, runtime_version = $7",
    )
    .bind(HostUid::generate())
    .bind(&host.id)
    .bind(Json(&host.labels))
    .bind(&host.address)
    .bind(host.cpus.cast_signed())
    .bind(host.memory_bytes.cast_signed())
    .bind(&host.runtime_version)
    .execute(pool)
    .await?;
    Ok(())
}
