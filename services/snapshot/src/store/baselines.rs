use berth_api::volume::v1::Drift;
use berth_service::uid::VolumeUid;
use berth_store::{Proto, Result};
use sqlx::{FromRow, PgPool, query, query_as};
use uuid::Uuid;

#[derive(FromRow)]
pub struct Baseline {
    pub uid: Uuid,
    pub volume_uid: VolumeUid,
    #[sqlx(try_from = "i64")]
    pub restores: u64,
    pub point_uid: Uuid,
    pub handoff: String,
    pub digest: String,
    pub drift: Proto<Drift>,
}

pub async fn get(pool: &PgPool, volume: VolumeUid) -> Result<Option<Baseline>> {
    Ok(query_as("SELECT * FROM baselines WHERE volume_uid = $1")
        .bind(volume)
        .fetch_optional(pool)
        .await?)
}

/// Lets go of the point before it.
pub async fn put(pool: &PgPool, baseline: &Baseline) -> Result<()> {
    query(
        "WITH released AS (DELETE FROM holds WHERE holder_uid = $1 AND target_uid <> $4)
         INSERT INTO baselines VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (uid) DO UPDATE
         SET restores = $3, point_uid = $4, handoff = $5, digest = $6, drift = $7",
    )
    .bind(baseline.uid)
    .bind(baseline.volume_uid)
    .bind(baseline.restores.cast_signed())
    .bind(baseline.point_uid)
    .bind(&baseline.handoff)
    .bind(&baseline.digest)
    .bind(&baseline.drift)
    .execute(pool)
    .await?;
    Ok(())
}
