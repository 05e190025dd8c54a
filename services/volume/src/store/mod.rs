//! All the SQL. Whoever changes a row holds its lock, unless the function says otherwise.

pub mod copies;
pub mod former_writers;
pub mod homes;
pub mod logs;
pub mod moves;
pub mod sessions;
pub mod steps;

use berth_api::{
    Fault,
    common::v1::Recovery,
    limits,
    mesh::v1::{RelocateVolumeRequest, RelocateVolumeResponse, Source},
    name::Kind,
    volume::v1::Promotion,
};
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid, or_empty};
use berth_store::{Labels, Page, Proto, Result, unique};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;
use uuid::Uuid;

use crate::error::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "volume_state", rename_all = "lowercase")]
pub enum State {
    Creating,
    Ready,
    Resizing,
    Deleting,
}

#[derive(Debug, FromRow)]
pub struct Volume {
    pub uid: VolumeUid,
    pub tenant_uid: TenantUid,
    pub id: String,
    pub labels: Labels,
    pub state: State,
    #[sqlx(try_from = "i64")]
    pub size_bytes: u64,
    pub host: String,
    pub writer_uid: Option<SandboxUid>,
    pub writer_id: Option<String>,
    #[sqlx(try_from = "i64")]
    pub generation: u64,
    pub source_snapshot_uid: Option<SnapshotUid>,
    pub capture: Option<Proto<Source>>,
    pub restored_snapshot_uid: Option<SnapshotUid>,
    pub lineage_uids: Vec<Uuid>,
    #[sqlx(try_from = "i64")]
    pub restores: u64,
    pub stranded: bool,
    #[sqlx(rename = "move")]
    pub moving: Option<Json<moves::Move>>,
    pub move_request: Option<Proto<RelocateVolumeRequest>>,
    pub move_answer: Option<Proto<RelocateVolumeResponse>>,
    pub last_recovery: Option<Proto<Recovery>>,
    pub copy_uid: Uuid,
    origin_uid: Option<Uuid>,
    pub term: i64,
    pub handed_uid: Option<Uuid>,
    pub promotion: Option<Proto<Promotion>>,
    pub leaving: Option<String>,
    pub create_time: OffsetDateTime,
    pub update_time: OffsetDateTime,
}

impl Volume {
    /// Whether it has files that can be read.
    pub fn check_usable(&self) -> Result<(), Fault> {
        match self.state {
            State::Ready | State::Resizing => Ok(()),
            State::Creating => Err(Fault::not_ready(Kind::Volume, &self.id, "being made")),
            State::Deleting => Err(Fault::not_ready(Kind::Volume, &self.id, "being deleted")),
        }
    }

    /// The same in every region that has been its home.
    pub fn origin(&self) -> Uuid {
        self.origin_uid.unwrap_or(self.uid.0)
    }

    pub fn source(&self) -> Source {
        Source {
            host: self.host.clone(),
            volume_uid: self.uid.into(),
            volume_id: self.id.clone(),
            volume_size_bytes: self.size_bytes,
            parent_uid: or_empty(self.restored_snapshot_uid.or(self.source_snapshot_uid)),
            generation: self.generation,
            writer_id: self.writer_id.clone().unwrap_or_default(),
            lineage_uids: self.lineage_uids.iter().map(Uuid::to_string).collect(),
            restores: self.restores,
            ..Source::default()
        }
    }
}

pub struct NewVolume<'a> {
    pub uid: VolumeUid,
    pub tenant: TenantUid,
    pub id: &'a str,
    pub labels: &'a limits::Labels,
    pub size_bytes: u64,
    pub host: String,
    pub writer: Option<&'a Writer>,
    pub source_snapshot: Option<SnapshotUid>,
    pub capture: Option<Source>,
    pub kin: Kin,
}

/// What a fork shares with its source.
#[derive(Default)]
pub struct Kin {
    pub volume: Option<VolumeUid>,
    pub lineages: Vec<Uuid>,
}

pub struct Writer {
    pub uid: SandboxUid,
    pub id: String,
}

pub async fn get(pool: &PgPool, uid: VolumeUid) -> Result<Option<Volume>> {
    Ok(query_as("SELECT * FROM volumes WHERE uid = $1").bind(uid).fetch_optional(pool).await?)
}

pub async fn find(pool: &PgPool, tenant: TenantUid, id: &str) -> Result<Volume> {
    let found = query_as("SELECT * FROM volumes WHERE tenant_uid = $1 AND id = $2");
    let found = found.bind(tenant).bind(id).fetch_optional(pool).await?;
    Ok(found.ok_or_else(|| Fault::not_found(Kind::Volume, id))?)
}

pub async fn list(pool: &PgPool, tenant: TenantUid, page: &Page) -> Result<Vec<Volume>> {
    let listed = query_as(
        "SELECT * FROM volumes WHERE uid > $1 AND labels @> $2 AND tenant_uid = $4
         ORDER BY uid LIMIT $3",
    );
    Ok(page.bind(listed).bind(tenant).fetch_all(pool).await?)
}

pub async fn unsettled(pool: &PgPool) -> Result<Vec<VolumeUid>> {
    let stale = query_scalar(
        "SELECT uid FROM volumes WHERE state <> 'ready' AND update_time < now() - interval '2s'
         ORDER BY random() LIMIT 100",
    );
    Ok(stale.fetch_all(pool).await?)
}

/// With a writer it has its first generation, as after [`attach`].
pub async fn insert(executor: impl PgExecutor<'_>, new: NewVolume<'_>) -> Result<Volume> {
    query_as(
        "INSERT INTO volumes (uid, tenant_uid, id, labels, size_bytes, host, writer_uid, writer_id,
             source_snapshot_uid, holding, capture, source_volume_uid, lineage_uids, generation)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9 IS NOT NULL, $10, $11, $12,
             CASE WHEN $7 IS NULL THEN 0 ELSE (SELECT epoch::bigint << 32 FROM epoch) + 1 END)
         RETURNING *",
    )
    .bind(new.uid)
    .bind(new.tenant)
    .bind(new.id)
    .bind(Json(new.labels))
    .bind(new.size_bytes.cast_signed())
    .bind(new.host)
    .bind(new.writer.map(|writer| writer.uid))
    .bind(new.writer.map(|writer| &writer.id))
    .bind(new.source_snapshot)
    .bind(new.capture.map(Proto))
    .bind(new.kin.volume)
    .bind(new.kin.lineages)
    .fetch_one(executor)
    .await
    .map_err(unique(Kind::Volume, new.id))
}

/// Refuses if another has changed the state since it was `seen`. The volume's lock does not rule that
/// out, since a restart of Postgres frees it without telling its holder.
pub async fn set_state(
    executor: impl PgExecutor<'_>,
    seen: &Volume,
    state: State,
) -> Result<Volume> {
    let changed = query_as(
        "UPDATE volumes SET state = $2, capture = NULL, update_time = now()
         WHERE uid = $1 AND state = $3 RETURNING *",
    );
    let changed = changed.bind(seen.uid).bind(state).bind(seen.state);
    Ok(changed.fetch_optional(executor).await?.ok_or(Refusal::Overtaken)?)
}

pub async fn update(
    connection: &mut PgConnection,
    uid: VolumeUid,
    labels: Option<&limits::Labels>,
    size_bytes: Option<u64>,
) -> Result<()> {
    query(
        "UPDATE volumes SET labels = coalesce($2, labels), size_bytes = coalesce($3, size_bytes),
             state = CASE WHEN $3 IS NULL THEN state ELSE 'resizing' END, update_time = now()
         WHERE uid = $1",
    )
    .bind(uid)
    .bind(labels.map(Json))
    .bind(size_bytes.map(u64::cast_signed))
    .execute(connection)
    .await?;
    Ok(())
}

/// Takes the volume and raises its generation in one statement, which is the fence even without
/// the lock. Returns the generation, or nothing if another sandbox has the volume.
pub async fn attach(pool: &PgPool, uid: VolumeUid, writer: &Writer) -> Result<Option<u64>> {
    // A new generation is above all those of earlier epochs.
    let attached = query_scalar(
        "UPDATE volumes SET writer_uid = $2, writer_id = $3, update_time = now(),
             generation = greatest(generation, (SELECT epoch::bigint << 32 FROM epoch)) + 1
         WHERE uid = $1 AND coalesce(writer_uid, $2) = $2 RETURNING generation",
    );
    let generation = attached.bind(uid).bind(writer.uid).bind(&writer.id).fetch_optional(pool);
    Ok(generation.await?.map(i64::cast_unsigned))
}

/// Whether `writer` still has the volume, which then stays so until the transaction ends. The volume's
/// lock does not show that, since a restart of Postgres frees it without telling its holder.
pub async fn keep_writer(
    connection: &mut PgConnection,
    uid: VolumeUid,
    writer: SandboxUid,
) -> Result<bool> {
    let kept = query("SELECT FROM volumes WHERE uid = $1 AND writer_uid = $2 FOR NO KEY UPDATE");
    Ok(kept.bind(uid).bind(writer).fetch_optional(connection).await?.is_some())
}

pub async fn detach(connection: &mut PgConnection, uid: VolumeUid) -> Result<()> {
    let freed = query(
        "UPDATE volumes SET writer_uid = NULL, writer_id = NULL, update_time = now() WHERE uid = $1",
    );
    freed.bind(uid).execute(connection).await?;
    Ok(())
}

/// Needs no lock: only the volume's writer calls it.
pub async fn record_restore(
    connection: &mut PgConnection,
    uid: VolumeUid,
    snapshot: SnapshotUid,
) -> Result<()> {
    let noted = query(
        "UPDATE volumes SET restored_snapshot_uid = $2, restores = restores + 1, update_time = now()
         WHERE uid = $1",
    );
    noted.bind(uid).bind(snapshot).execute(connection).await?;
    Ok(())
}

/// Has it share more ledgers, and keeps its own first. Needs no lock.
pub async fn join_lineages(
    connection: &mut PgConnection,
    uid: VolumeUid,
    lineages: &[Uuid],
) -> Result<()> {
    let joined = query(
        "UPDATE volumes SET lineage_uids = coalesce(nullif(lineage_uids, '{}'), ARRAY[uid])
             || ARRAY(SELECT unnest($2::uuid[]) EXCEPT SELECT unnest(lineage_uids || uid))
         WHERE uid = $1 AND NOT $2 <@ (lineage_uids || uid)",
    );
    joined.bind(uid).bind(lineages).execute(connection).await?;
    Ok(())
}

/// Volumes that are made, and so no longer need their source's bytes.
pub async fn needlessly_holding(pool: &PgPool) -> Result<Vec<VolumeUid>> {
    let made =
        query_scalar("SELECT uid FROM volumes WHERE holding AND state <> 'creating' LIMIT 1000");
    Ok(made.fetch_all(pool).await?)
}

/// Needs no lock: nothing sets `holding` again.
pub async fn mark_released(pool: &PgPool, uids: &[VolumeUid]) -> Result<()> {
    query("UPDATE volumes SET holding = false WHERE uid = ANY($1)")
        .bind(uids)
        .execute(pool)
        .await?;
    Ok(())
}

pub async fn delete(pool: &PgPool, uid: VolumeUid) -> Result<()> {
    query("DELETE FROM volumes WHERE uid = $1").bind(uid).execute(pool).await?;
    Ok(())
}

/// Has each later change of its state come with a notice. Needs no lock.
pub async fn mark_awaited(pool: &PgPool, uid: VolumeUid) -> Result<()> {
    let marked = query("UPDATE volumes SET awaited = true WHERE uid = $1 AND NOT awaited");
    marked.bind(uid).execute(pool).await?;
    Ok(())
}
