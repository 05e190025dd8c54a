use berth_service::uid::TenantUid;
use berth_store::Result;
use sqlx::{PgExecutor, PgPool, query, query_scalar};
use uuid::Uuid;

use super::tenants;

pub async fn insert(executor: impl PgExecutor<'_>, holder: Uuid, target: Uuid) -> Result<()> {
    let held =
        query("INSERT INTO holds (holder_uid, target_uid) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    held.bind(holder).bind(target).execute(executor).await?;
    Ok(())
}

/// Keeps a snapshot's row, if it has one.
pub async fn insert_on_lineage(
    pool: &PgPool,
    tenant: TenantUid,
    holder: Uuid,
    target: Uuid,
) -> Result<()> {
    let held = query(
        "INSERT INTO holds (holder_uid, target_uid, keeps_files)
         SELECT $1, uid, false FROM snapshots WHERE uid = $2 AND tenant_uid = $3 ON CONFLICT DO NOTHING",
    );
    held.bind(holder).bind(target).bind(tenant).execute(pool).await?;
    Ok(())
}

/// Has their holds keep only a place in the lineage.
pub async fn loosen(pool: &PgPool, holders: &[Uuid]) -> Result<()> {
    let loosened = query("UPDATE holds SET keeps_files = false WHERE holder_uid = ANY($1)");
    loosened.bind(holders).execute(pool).await?;
    Ok(())
}

/// For good: [`prune`] drops what they take afterwards.
pub async fn release(executor: impl PgExecutor<'_>, holders: &[Uuid]) -> Result<()> {
    // In order, so that two replicas which release the same holders cannot deadlock.
    let released = query(
        "WITH noted AS (INSERT INTO former_holders (uid)
             SELECT unnest($1::uuid[]) ORDER BY 1 ON CONFLICT DO NOTHING)
         DELETE FROM holds WHERE holder_uid = ANY($1)",
    );
    released.bind(holders).execute(executor).await?;
    Ok(())
}

/// Drops the holds of released holders and deleted volumes, and forgets the holders that were
/// released longer ago than a call to take a hold lasts.
pub async fn prune(pool: &PgPool) -> Result<()> {
    query(
        "WITH expired AS (DELETE FROM former_holders WHERE release_time < now() - interval '1 hour')
         DELETE FROM holds WHERE holder_uid IN (SELECT uid FROM former_holders
             UNION ALL SELECT volume_uid FROM heads WHERE forget_time IS NOT NULL)",
    )
    .execute(pool)
    .await?;
    Ok(())
}

pub async fn keep_files(pool: &PgPool, target: impl Into<Uuid>) -> Result<bool> {
    let held =
        query_scalar("SELECT EXISTS (SELECT FROM holds WHERE target_uid = $1 AND keeps_files)");
    Ok(held.bind(target.into()).fetch_one(pool).await?)
}

/// Holds the stored bytes of a point, or of a head whose files are gone from its host. False if
/// there are none.
pub async fn insert_on_stored(
    pool: &PgPool,
    tenant: TenantUid,
    holder: Uuid,
    target: Uuid,
) -> Result<bool> {
    let (mut transaction, _) = tenants::lock(pool, tenant).await?;
    let held = query(
        "INSERT INTO holds (holder_uid, target_uid)
         SELECT $1, uid FROM stored WHERE uid = $2 AND tenant_uid = $3 AND state = 'durable'
             AND (kind = 'point' OR EXISTS (SELECT FROM heads WHERE snapshot_uid = $2)
                 OR EXISTS (SELECT FROM holds WHERE target_uid = $2 AND keeps_files))
         ON CONFLICT (holder_uid, target_uid) DO UPDATE SET keeps_files = true",
    );
    let held = held.bind(holder).bind(target).bind(tenant).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(held.rows_affected() > 0)
}

/// Whether anything descends from it.
pub async fn any(pool: &PgPool, target: impl Into<Uuid>) -> Result<bool> {
    let held = query_scalar("SELECT EXISTS (SELECT FROM holds WHERE target_uid = $1)");
    Ok(held.bind(target.into()).fetch_one(pool).await?)
}
