use berth_service::uid::TenantUid;
use berth_store::Result;
use sqlx::{FromRow, PgPool, query, query_as};

#[derive(FromRow)]
pub struct Vault {
    pub tenant_uid: TenantUid,
    pub wrapped_key: Vec<u8>,
    pub root_certificate: Vec<u8>,
    pub sealed_root_key: Vec<u8>,
}

pub async fn get(pool: &PgPool, tenant: TenantUid) -> Result<Option<Vault>> {
    let found = query_as("SELECT * FROM vaults WHERE tenant_uid = $1");
    Ok(found.bind(tenant).fetch_optional(pool).await?)
}

pub async fn after(pool: &PgPool, tenant: TenantUid) -> Result<Vec<Vault>> {
    let page = query_as("SELECT * FROM vaults WHERE tenant_uid > $1 ORDER BY tenant_uid LIMIT 100");
    Ok(page.bind(tenant).fetch_all(pool).await?)
}

/// Does nothing if the tenant has one, or is deleted.
pub async fn offer(pool: &PgPool, vault: &Vault) -> Result<()> {
    query(
        "INSERT INTO vaults (tenant_uid, wrapped_key, root_certificate, sealed_root_key)
         SELECT uid, $2, $3, $4 FROM tenants WHERE uid = $1 AND state <> 'deleting' FOR SHARE
         ON CONFLICT DO NOTHING",
    )
    .bind(vault.tenant_uid)
    .bind(&vault.wrapped_key)
    .bind(&vault.root_certificate)
    .bind(&vault.sealed_root_key)
    .execute(pool)
    .await?;
    Ok(())
}

pub async fn rewrap(pool: &PgPool, tenant: TenantUid, wrapped_key: &[u8]) -> Result<()> {
    let updated = query("UPDATE vaults SET wrapped_key = $2 WHERE tenant_uid = $1");
    updated.bind(tenant).bind(wrapped_key).execute(pool).await?;
    Ok(())
}
