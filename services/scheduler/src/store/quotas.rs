//! What a tenant may use, and what it uses.

use berth_api::common::v1::{Machine, Quota};
use berth_service::uid::TenantUid;
use berth_store::{Proto, Result};
use sqlx::{PgConnection, query_as, query_scalar};

use crate::quota::Usage;

/// Locks the tenant's row, which every change of a sandbox's state does anyway as it commits. Like
/// those, the transaction must wait for no other row after this.
pub async fn lock(connection: &mut PgConnection, tenant: TenantUid) -> Result<Option<Quota>> {
    let locked = query_scalar("SELECT quota FROM tenants WHERE uid = $1 FOR NO KEY UPDATE");
    let found: Option<Option<Proto<Quota>>> =
        locked.bind(tenant).fetch_optional(connection).await?;
    Ok(found.flatten().map(|quota| quota.0))
}

pub async fn count(connection: &mut PgConnection, tenant: TenantUid) -> Result<u64> {
    let counted = query_scalar("SELECT count(*) FROM sandboxes WHERE tenant_uid = $1");
    Ok(counted.bind(tenant).fetch_one(connection).await.map(i64::cast_unsigned)?)
}

/// The CPU and memory that count against the quota. An older scheduler does not note them.
pub async fn charged(connection: &mut PgConnection, tenant: TenantUid) -> Result<Usage> {
    let summed = query_as(
        "SELECT CASE WHEN micro_cpus IS NULL OR (micro_cpus = 0 AND state = 'running')
                 THEN machine END,
             count(*), coalesce(sum(micro_cpus), 0)::bigint, coalesce(sum(memory_bytes), 0)::bigint
         FROM sandboxes WHERE tenant_uid = $1 AND state NOT IN ('stopped', 'paused') GROUP BY 1",
    );
    let groups: Vec<(Option<Proto<Machine>>, i64, i64, i64)> =
        summed.bind(tenant).fetch_all(connection).await?;
    let each = groups.into_iter().map(|(unrecorded, count, cpus, memory)| match unrecorded {
        Some(machine) => Usage::of(&machine.0).times(count.cast_unsigned()),
        None => Usage {
            sandboxes: 0,
            micro_cpus: cpus.cast_unsigned(),
            memory_bytes: memory.cast_unsigned(),
        },
    });
    Ok(each.fold(Usage::default(), Usage::plus))
}
