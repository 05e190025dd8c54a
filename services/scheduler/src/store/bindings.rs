//! Who has which policy or mount. Nothing here takes a lock.

use berth_service::uid::{MountUid, PolicyUid, SandboxUid, TenantUid};
use berth_store::Result;
use sqlx::{PgPool, query_as, query_scalar};

use super::state::Binding;

/// A few of the sandboxes that have a policy, or would go back to it if their update failed.
pub async fn bound(pool: &PgPool, tenant: TenantUid, policy: PolicyUid) -> Result<Vec<String>> {
    let bound = query_scalar(
        "SELECT id FROM sandboxes WHERE tenant_uid = $1 AND policy_uid = $2 AND state <> 'deleting'
         UNION SELECT id FROM sandboxes WHERE tenant_uid = $1 AND plan IS NOT NULL
             AND plan #>> '{rebind,previous,uid}' = $2::text
         ORDER BY id LIMIT 10",
    );
    Ok(bound.bind(tenant).bind(policy).fetch_all(pool).await?)
}

/// A few of the sandboxes that have a mount.
pub async fn mounting(pool: &PgPool, tenant: TenantUid, mount: MountUid) -> Result<Vec<String>> {
    let found = query_scalar(
        "SELECT id FROM sandboxes WHERE tenant_uid = $1 AND $2::text = ANY(mount_uids)
             AND state <> 'deleting'
         ORDER BY id LIMIT 10",
    );
    Ok(found.bind(tenant).bind(mount).fetch_all(pool).await?)
}

/// What a deleted sandbox had in the end, unless that is what it always had.
pub async fn last(
    pool: &PgPool,
    tenant: TenantUid,
    sandbox: SandboxUid,
) -> Result<Option<Binding>> {
    let last = query_as(
        "SELECT policy_id, policy_uid FROM last_bindings WHERE tenant_uid = $1 AND sandbox_uid = $2",
    );
    let last = last.bind(tenant).bind(sandbox).fetch_optional(pool).await?;
    Ok(last.map(|(id, uid)| Binding { id, uid }))
}
