use berth_api::{
    Reason,
    common::v1::{Quota, Runtime},
};
use berth_service::uid::TenantUid;
use berth_store::{Proto, Result};
use sqlx::{PgConnection, PgExecutor, PgPool, query, query_scalar};

/// The first few hosts that the tenant came to, in that order. `None` if there is no such tenant.
pub async fn hosts(pool: &PgPool, uid: TenantUid) -> Result<Option<Vec<String>>> {
    let hosts = query_scalar(
        "SELECT ARRAY(
             SELECT host FROM tenant_hosts WHERE tenant_uid = $1 ORDER BY join_time, host LIMIT 16
         ) FROM tenants WHERE uid = $1",
    );
    Ok(hosts.bind(uid).fetch_optional(pool).await?)
}

/// Returns the hosts that must be told. The limit is committed first, so that a host which joins
/// meanwhile either reads it or is among them.
pub async fn set_limit(
    pool: &PgPool,
    uid: TenantUid,
    storage_limit_bytes: u64,
    quota: Option<Quota>,
    runtime: Runtime,
) -> Result<Vec<String>> {
    let set = query(
        "INSERT INTO tenants (uid, storage_limit_bytes, quota, runtime) VALUES ($1, $2, $3, $4)
         ON CONFLICT (uid) DO UPDATE SET storage_limit_bytes = $2, quota = $3, runtime = $4",
    );
    set.bind(uid)
        .bind(storage_limit_bytes.cast_signed())
        .bind(quota.map(Proto))
        .bind(i32::from(runtime))
        .execute(pool)
        .await?;
    let marked = query_scalar(
        "UPDATE tenant_hosts SET outdated = true WHERE tenant_uid = $1 RETURNING host",
    );
    Ok(marked.bind(uid).fetch_all(pool).await?)
}

/// The only one that the tenant may use, or none.
pub async fn runtime(executor: impl PgExecutor<'_>, uid: TenantUid) -> Result<Runtime> {
    let only = query_scalar("SELECT runtime FROM tenants WHERE uid = $1").bind(uid);
    let only: i32 = only.fetch_optional(executor).await?.unwrap_or_default();
    Ok(Runtime::try_from(only).map_err(|unknown| Reason::Internal.because(unknown))?)
}

/// Does nothing if there is no such tenant.
pub async fn join(pool: &PgPool, uid: TenantUid, host: &str) -> Result<()> {
    let joined = query(
        "INSERT INTO tenant_hosts (tenant_uid, host)
         SELECT uid, $2 FROM tenants WHERE uid = $1 FOR KEY SHARE ON CONFLICT DO NOTHING",
    );
    joined.bind(uid).bind(host).execute(pool).await?;
    Ok(())
}

/// Whether data or a sandbox of the tenant's was ever sent to the host.
pub async fn was_sent(pool: &PgPool, uid: TenantUid, host: &str) -> Result<bool> {
    let sent = query_scalar(
        "SELECT EXISTS (SELECT FROM tenant_hosts WHERE tenant_uid = $1 AND host = $2) OR EXISTS (
             SELECT FROM sandboxes WHERE tenant_uid = $1 AND $2 IN (host, plan #>> '{move,to}')
         )",
    );
    Ok(sent.bind(uid).bind(host).fetch_one(pool).await?)
}

/// Some of the tenants whose limit the host may lack.
pub async fn outdated(pool: &PgPool, host: &str) -> Result<Vec<TenantUid>> {
    let outdated = query_scalar(
        "SELECT tenant_uid FROM tenant_hosts WHERE host = $1 AND outdated
         ORDER BY random() LIMIT 100",
    );
    Ok(outdated.bind(host).fetch_all(pool).await?)
}

/// The limit to give a host, which counts as given at the commit. Until then nobody else gives it one.
pub async fn claim_limit(
    connection: &mut PgConnection,
    uid: TenantUid,
    host: &str,
) -> Result<Option<u64>> {
    let claimed =
        query("UPDATE tenant_hosts SET outdated = false WHERE tenant_uid = $1 AND host = $2");
    if claimed.bind(uid).bind(host).execute(&mut *connection).await?.rows_affected() == 0 {
        return Ok(None);
    }
    // A statement of its own, which sees what was committed while the other waited.
    let limit = query_scalar("SELECT storage_limit_bytes FROM tenants WHERE uid = $1");
    Ok(limit.bind(uid).fetch_optional(connection).await?.map(i64::cast_unsigned))
}

/// Returns the hosts that had it.
pub async fn delete(connection: &mut PgConnection, uid: TenantUid) -> Result<Vec<String>> {
    // So that no host joins between the next two.
    let locked = query("SELECT FROM tenants WHERE uid = $1 FOR UPDATE");
    locked.bind(uid).execute(&mut *connection).await?;
    let hosts = query_scalar("DELETE FROM tenant_hosts WHERE tenant_uid = $1 RETURNING host");
    let hosts = hosts.bind(uid).fetch_all(&mut *connection).await?;
    query("DELETE FROM tenants WHERE uid = $1").bind(uid).execute(connection).await?;
    Ok(hosts)
}
