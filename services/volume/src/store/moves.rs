//! Which host has a volume, and its way to another.

use berth_api::{
    mesh::v1::{RelocateVolumeRequest, RelocateVolumeResponse},
    volume::v1::{Event, event::Kind},
};
use berth_service::uid::{SnapshotUid, VolumeUid};
use berth_store::{Proto, Result};
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, query, query_as, query_scalar, types::Json};
use uuid::Uuid;

use super::Volume;
use crate::error::Refusal;

/// A move in progress. It is stored as JSON, so fields may be added and never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub from: String,
    pub to: String,
    pub point: SnapshotUid,
    /// Names the hold on the point.
    pub holder: Uuid,
    /// The volume's first generation on its new host. It gets it also if the move is undone.
    pub generation: u64,
}

/// Gives the move a generation above any that the volume has had, if it has had no other since.
pub async fn begin(
    pool: &PgPool,
    seen: &Volume,
    point: SnapshotUid,
    request: RelocateVolumeRequest,
    answer: RelocateVolumeResponse,
) -> Result<Volume> {
    let epoch: i64 = query_scalar("SELECT epoch::bigint << 32 FROM epoch").fetch_one(pool).await?;
    let generation = seen.generation.max(epoch.cast_unsigned()) + 1;
    let (from, to) = (seen.host.clone(), request.host.clone());
    let begun = query_as(
        "UPDATE volumes SET move = $3, move_request = $4, move_answer = $5
         WHERE uid = $1 AND generation = $2 AND move IS NULL RETURNING *",
    );
    let begun = begun.bind(seen.uid).bind(seen.generation.cast_signed());
    let begun = begun.bind(Json(Move { from, to, point, holder: Uuid::now_v7(), generation }));
    let begun = begun.bind(Proto(request)).bind(Proto(answer));
    Ok(begun.fetch_optional(pool).await?.ok_or(Refusal::Overtaken)?)
}

pub async fn commit(pool: &PgPool, seen: &Volume, plan: &Move) -> Result<Volume> {
    let recovery = seen.move_answer.as_ref().and_then(|answer| answer.0.recovery.clone());
    let moved = query_as(
        "UPDATE volumes SET generation = $2, host = $3, lost_pool = NULL,
             last_recovery = coalesce($4, last_recovery), restores = restores + ($4 IS NOT NULL)::int,
             update_time = now()
         WHERE uid = $1 AND generation < $2 RETURNING *",
    );
    let moved = moved.bind(seen.uid).bind(plan.generation.cast_signed()).bind(&plan.to);
    let mut transaction = pool.begin().await?;
    let moved = moved.bind(recovery.clone().map(Proto)).fetch_optional(&mut *transaction).await?;
    let moved = moved.ok_or(Refusal::Overtaken)?;
    if let Some(recovery) = recovery {
        let point = recovery.point.unwrap_or_default().time.unwrap_or_default();
        let text = "its host was lost, and it went back to a durable point";
        let gap = Event::new(Uuid::now_v7(), Kind::Gap, text).with("point", point);
        super::logs::append(&mut *transaction, seen.uid, &[gap]).await?;
    }
    transaction.commit().await?;
    Ok(moved)
}

pub async fn undo(pool: &PgPool, uid: VolumeUid, plan: &Move) -> Result<Volume> {
    let undone = query_as(
        "UPDATE volumes SET generation = $2, move_answer = NULL
         WHERE uid = $1 AND generation < $2 RETURNING *",
    );
    let undone = undone.bind(uid).bind(plan.generation.cast_signed());
    Ok(undone.fetch_optional(pool).await?.ok_or(Refusal::Overtaken)?)
}

pub async fn end(pool: &PgPool, uid: VolumeUid, plan: &Move) -> Result<Volume> {
    let ended = query_as("UPDATE volumes SET move = NULL WHERE uid = $1 AND move = $2 RETURNING *");
    Ok(ended.bind(uid).bind(Json(plan)).fetch_optional(pool).await?.ok_or(Refusal::Overtaken)?)
}

pub async fn unfinished(pool: &PgPool) -> Result<Vec<VolumeUid>> {
    let found =
        query_scalar("SELECT uid FROM volumes WHERE move IS NOT NULL ORDER BY random() LIMIT 100");
    Ok(found.fetch_all(pool).await?)
}

/// The next of a host's volumes that no sandbox has.
pub async fn free_on(pool: &PgPool, host: &str, after: VolumeUid) -> Result<Vec<VolumeUid>> {
    let found = query_scalar(
        "SELECT uid FROM volumes WHERE host = $1 AND writer_uid IS NULL AND uid > $2
         ORDER BY uid LIMIT 100",
    );
    Ok(found.bind(host).bind(after).fetch_all(pool).await?)
}

pub async fn count_on(pool: &PgPool, host: &str) -> Result<u64> {
    let count = query_scalar::<_, i64>("SELECT count(*) FROM volumes WHERE host = $1");
    Ok(count.bind(host).fetch_one(pool).await?.cast_unsigned())
}

/// Needs no lock: the host takes no work until this has returned. One that is still being made will
/// be made in the new pool.
pub async fn strand(pool: &PgPool, host: &str, lost: &str, present: &str) -> Result<()> {
    let set = query(
        "UPDATE volumes SET lost_pool = nullif(coalesce(lost_pool, $2), $3)
         WHERE host = $1 AND state <> 'creating'",
    );
    set.bind(host).bind(lost).bind(present).execute(pool).await?;
    Ok(())
}
