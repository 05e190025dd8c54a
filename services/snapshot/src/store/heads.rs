//! Each volume's last durable point. Whoever changes one has its tenant's row.

use berth_service::uid::{TenantUid, VolumeUid};
use berth_store::Result;
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;
use uuid::Uuid;

use super::stored::Stored;

#[derive(Debug, FromRow)]
pub struct Head {
    pub point_time: OffsetDateTime,
    #[sqlx(flatten)]
    pub stored: Stored,
}

pub async fn of(executor: impl PgExecutor<'_>, volumes: &[Uuid]) -> Result<Vec<Head>> {
    let found = query_as(
        "SELECT point_time, stored.* FROM heads JOIN stored ON uid = snapshot_uid
         WHERE heads.volume_uid = ANY($1)",
    );
    Ok(found.bind(volumes).fetch_all(executor).await?)
}

pub async fn is_head(executor: impl PgExecutor<'_>, uid: Uuid) -> Result<bool> {
    let found = query_scalar("SELECT EXISTS (SELECT FROM heads WHERE snapshot_uid = $1)");
    Ok(found.bind(uid).fetch_one(executor).await?)
}

/// False if the volume is deleted, or has moved since `generation`.
pub async fn admits(
    connection: &mut PgConnection,
    volume: VolumeUid,
    generation: u64,
) -> Result<bool> {
    let open = query_scalar(
        "SELECT NOT EXISTS (SELECT FROM heads
             WHERE volume_uid = $1 AND (fence > $2 OR forget_time IS NOT NULL))",
    );
    Ok(open.bind(volume).bind(generation.cast_signed()).fetch_one(connection).await?)
}

/// `stored` is later than the present head, so it has all that was written before either began.
pub async fn advance(connection: &mut PgConnection, stored: &Stored) -> Result<()> {
    let moved = query(
        "INSERT INTO heads (volume_uid, tenant_uid, snapshot_uid, point_time) VALUES ($1, $2, $3, $4)
         ON CONFLICT (volume_uid) DO UPDATE
             SET snapshot_uid = $3, point_time = greatest(heads.point_time, $4)",
    );
    let moved = moved.bind(stored.volume_uid).bind(stored.tenant_uid).bind(stored.uid);
    moved.bind(stored.start_time).execute(connection).await?;
    Ok(())
}

pub async fn fence(connection: &mut PgConnection, stored: &Stored, generation: u64) -> Result<()> {
    let fenced = query(
        "INSERT INTO heads (volume_uid, tenant_uid, snapshot_uid, point_time, fence)
         VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (volume_uid) DO UPDATE SET snapshot_uid = $3, fence = $5,
             point_time = CASE WHEN heads.snapshot_uid = $3 THEN heads.point_time ELSE $4 END",
    );
    let fenced = fenced.bind(stored.volume_uid).bind(stored.tenant_uid).bind(stored.uid);
    fenced.bind(stored.start_time).bind(generation.cast_signed()).execute(connection).await?;
    Ok(())
}

pub async fn forget(
    connection: &mut PgConnection,
    tenant: TenantUid,
    volume: VolumeUid,
) -> Result<()> {
    let forgotten = query(
        "INSERT INTO heads (volume_uid, tenant_uid, forget_time) VALUES ($1, $2, now())
         ON CONFLICT (volume_uid) DO UPDATE SET snapshot_uid = NULL, forget_time = now()
             WHERE heads.tenant_uid = $2",
    );
    forgotten.bind(volume).bind(tenant).execute(connection).await?;
    Ok(())
}

/// Lets go of what the sessions of deleted volumes held. Once no snapshot of such a volume is left for
/// anything to descend from, it lets go of the merges into it, and of the files of those from it.
pub async fn release_forgotten(executor: impl PgExecutor<'_>) -> Result<()> {
    query(
        "WITH forgotten AS (SELECT volume_uid FROM heads WHERE forget_time IS NOT NULL),
         extinct AS (SELECT volume_uid FROM forgotten WHERE NOT EXISTS (SELECT FROM stored
             WHERE volume_uid = forgotten.volume_uid AND kind = 'snapshot' AND state <= 'durable')),
         merged AS (DELETE FROM merges
             WHERE done_time IS NOT NULL AND volume_uid IN (TABLE extinct) RETURNING uid),
         loosened AS (UPDATE holds SET keeps_files = false FROM merges, stored
             WHERE keeps_files AND holder_uid = merges.uid AND done_time IS NOT NULL
                 AND merges.volume_uid NOT IN (TABLE extinct)
                 AND stored.uid = target_uid AND state <= 'durable' AND stored.volume_uid IN (TABLE extinct)),
         seen AS (DELETE FROM baselines WHERE volume_uid IN (TABLE forgotten) RETURNING uid)
         DELETE FROM holds WHERE holder_uid IN (TABLE merged UNION ALL TABLE seen)",
    )
    .execute(executor)
    .await?;
    Ok(())
}

/// Drops the rows of volumes that were deleted longer ago than any call lasts, and that have
/// nothing left to upload or to let go of.
pub async fn prune(pool: &PgPool) -> Result<()> {
    query(
        "DELETE FROM heads WHERE forget_time < now() - interval '2 days'
         AND NOT EXISTS (SELECT FROM stored WHERE volume_uid = heads.volume_uid AND state <= 'durable')
         AND NOT EXISTS (SELECT FROM snapshots WHERE tenant_uid = heads.tenant_uid
             AND state = 'ready' AND NOT enrolled AND end_time IS NOT NULL)",
    )
    .execute(pool)
    .await?;
    Ok(())
}
