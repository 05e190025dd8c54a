use berth_service::uid::TenantUid;
use berth_store::Result;
use sqlx::{FromRow, PgPool, query, query_as};

#[derive(FromRow)]
pub struct Placed {
    #[sqlx(try_from = "i64")]
    pub storage_limit_bytes: u64,
    pub host: Option<String>,
}

pub async fn get(pool: &PgPool, uid: TenantUid) -> Result<Option<Placed>> {
    Ok(query_as("SELECT * FROM tenants WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn set_limit(pool: &PgPool, uid: TenantUid, storage_limit_bytes: u64) -> Result<Placed> {
    let set = query_as(
        "INSERT INTO tenants (uid, storage_limit_bytes) VALUES ($1, $2)
         ON CONFLICT (uid) DO UPDATE SET storage_limit_bytes = $2 RETURNING *",
    );
    Ok(set.bind(uid).bind(storage_limit_bytes.cast_signed()).fetch_one(pool).await?)
}

pub async fn set_host(pool: &PgPool, uid: TenantUid, host: &str) -> Result<()> {
    query("UPDATE tenants SET host = $2 WHERE uid = $1").bind(uid).bind(host).execute(pool).await?;
    Ok(())
}

pub async fn delete(pool: &PgPool, uid: TenantUid) -> Result<()> {
    query("DELETE FROM tenants WHERE uid = $1").bind(uid).execute(pool).await?;
    Ok(())
}
