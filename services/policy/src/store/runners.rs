//! Which hosts have lately run a sandbox, since its last events come after it has moved or gone.

use std::time::Duration;

use berth_store::Result;
use sqlx::{PgPool, query, query_scalar};

use crate::binding::Claim;

pub const LATELY: Duration = Duration::from_hours(1);

/// Only for a claim that the scheduler has just confirmed.
pub async fn note(pool: &PgPool, claim: &Claim, sandbox_id: &str) -> Result<()> {
    query(
        "INSERT INTO runners (sandbox_uid, host, tenant_uid, sandbox_id)
         SELECT $1, $2, uid, $4 FROM tenants WHERE uid = $3
         ON CONFLICT (sandbox_uid, host) DO UPDATE SET seen_time = now()
         WHERE runners.seen_time < now() - interval '30s'",
    )
    .bind(claim.sandbox)
    .bind(&claim.host)
    .bind(claim.tenant)
    .bind(sandbox_id)
    .execute(pool)
    .await?;
    Ok(())
}

/// The sandbox's id, if the claim was confirmed `within` this time.
pub async fn seen(pool: &PgPool, claim: &Claim, within: Duration) -> Result<Option<String>> {
    let found = query_scalar(
        "SELECT sandbox_id FROM runners
         WHERE sandbox_uid = $1 AND host = $2 AND tenant_uid = $3 AND seen_time > now() - $4",
    );
    let found = found.bind(claim.sandbox).bind(&claim.host).bind(claim.tenant).bind(within);
    Ok(found.fetch_optional(pool).await?)
}

pub async fn prune(pool: &PgPool) -> Result<()> {
    query("DELETE FROM runners WHERE seen_time < now() - $1").bind(LATELY).execute(pool).await?;
    Ok(())
}
