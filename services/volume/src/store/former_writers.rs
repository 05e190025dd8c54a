//! Sandboxes that were detached lately. A trigger on `volumes` refuses them as writers. Nothing here
//! needs a volume's lock.

use berth_service::uid::SandboxUid;
use berth_store::Result;
use sqlx::{PgPool, query};

/// Once this returns, each attach of `writer` has either committed or will be refused.
pub async fn insert(pool: &PgPool, writer: SandboxUid) -> Result<()> {
    let noted = query(
        "INSERT INTO former_writers (uid) SELECT $1::uuid FROM lock_writer($1::uuid)
         ON CONFLICT DO NOTHING",
    );
    noted.bind(writer).execute(pool).await?;
    Ok(())
}

/// Forgets those that were detached longer ago than a call to attach lasts.
pub async fn prune(pool: PgPool) -> Result<()> {
    let expired = query("DELETE FROM former_writers WHERE detach_time < now() - interval '1 hour'");
    expired.execute(&pool).await?;
    Ok(())
}
