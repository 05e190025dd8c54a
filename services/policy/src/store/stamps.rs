//! Which region's change to a thing is the later. Triggers stamp all but the tenant itself.

use berth_service::uid::TenantUid;
use berth_store::Result;
use sqlx::{PgConnection, PgExecutor, PgPool, query, query_scalar};

pub const TENANT: &str = "tenant";
/// The stamp of a deleted tenant. No clock reaches it.
pub const FOR_GOOD: i64 = i64::MAX - (1 << 32);

/// One thing of a tenant's.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub tenant: TenantUid,
    pub kind: &'a str,
    pub id: &'a str,
}

impl Subject<'static> {
    pub fn tenant(tenant: TenantUid) -> Self {
        Self { tenant, kind: TENANT, id: "" }
    }
}

pub async fn get(executor: impl PgExecutor<'_>, of: Subject<'_>) -> Result<Option<i64>> {
    let found =
        query_scalar("SELECT stamp FROM stamps WHERE (tenant_uid, kind, subject) = ($1, $2, $3)");
    Ok(found.bind(of.tenant).bind(of.kind).bind(of.id).fetch_optional(executor).await?)
}

pub async fn set(connection: &mut PgConnection, of: Subject<'_>, stamp: i64) -> Result<()> {
    let set = query(
        "INSERT INTO stamps VALUES ($1, $2, $3, $4)
         ON CONFLICT (tenant_uid, kind, subject) DO UPDATE SET stamp = $4",
    );
    set.bind(of.tenant).bind(of.kind).bind(of.id).bind(stamp).execute(connection).await?;
    Ok(())
}

/// Notes a change that was made here, and posts it.
pub async fn renew(connection: &mut PgConnection, of: Subject<'_>) -> Result<()> {
    let renewed = query("SELECT stamp($1, $2, $3, false)");
    renewed.bind(of.tenant).bind(of.kind).bind(of.id).execute(connection).await?;
    Ok(())
}

/// All but the tenant's own.
pub async fn clear(connection: &mut PgConnection, tenant: TenantUid) -> Result<()> {
    let cleared = query("DELETE FROM stamps WHERE tenant_uid = $1 AND kind <> 'tenant'");
    cleared.bind(tenant).execute(connection).await?;
    Ok(())
}

/// Keys come and go by the thousand, so a revocation that every region has is forgotten in the end.
pub async fn prune(pool: &PgPool) -> Result<()> {
    query(
        "DELETE FROM stamps WHERE kind = 'key'
             AND stamp < (extract(epoch FROM now() - interval '90 days') * 1000000000)::bigint
             AND NOT EXISTS (SELECT FROM keys WHERE tenant_uid = stamps.tenant_uid AND id = subject)
             AND NOT EXISTS (SELECT FROM outbox WHERE tenant_uid = stamps.tenant_uid)",
    )
    .execute(pool)
    .await?;
    Ok(())
}
