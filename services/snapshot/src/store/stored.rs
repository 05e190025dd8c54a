//! What is in the bucket, or on its way there.

use berth_api::mesh::v1::{self as mesh, Source, files::Owner};
use berth_service::uid::{TenantUid, VolumeUid};
use berth_store::{Proto, Result};
use sqlx::{FromRow, PgConnection, PgExecutor, PgPool, query, query_as, query_scalar};
use time::OffsetDateTime;
use uuid::Uuid;

use super::snapshots::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "stored_kind", rename_all = "lowercase")]
pub enum Kind {
    Image,
    Snapshot,
    Point,
}

impl Kind {
    /// To a host, a point is a snapshot.
    pub fn owner(self, uid: Uuid) -> Owner {
        match self {
            Self::Image => Owner::ImageUid(uid.into()),
            Self::Snapshot | Self::Point => Owner::SnapshotUid(uid.into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "stored_state", rename_all = "lowercase")]
pub enum Stage {
    Pending,
    Durable,
    /// Nothing needs it, and nothing can come to.
    Dropped,
    /// The bucket says so too.
    Marked,
}

#[derive(Clone, Debug, FromRow)]
pub struct Stored {
    pub uid: Uuid,
    pub tenant_uid: TenantUid,
    pub kind: Kind,
    pub id: Option<String>,
    pub state: Stage,
    pub retired: bool,
    pub host: String,
    pub volume_uid: Option<VolumeUid>,
    pub source: Proto<Source>,
    pub start_time: OffsetDateTime,
    pub end_time: Option<OffsetDateTime>,
    pub retried: bool,
    pub trees: Option<Proto<mesh::Stored>>,
    pub damaged: bool,
    pub failures: i32,
    pub error_reason: String,
    pub error: String,
}

#[derive(Debug, FromRow)]
pub struct Progress {
    pub uid: Uuid,
    pub state: Stage,
    pub uploading: bool,
    #[sqlx(try_from = "i64")]
    pub read_bytes: u64,
    #[sqlx(try_from = "i64")]
    pub sent_bytes: u64,
    pub durable_time: Option<OffsetDateTime>,
    pub error: String,
}

pub async fn get(executor: impl PgExecutor<'_>, uid: Uuid) -> Result<Option<Stored>> {
    Ok(query_as("SELECT * FROM stored WHERE uid = $1").bind(uid).fetch_optional(executor).await?)
}

pub async fn progress(pool: &PgPool, uids: &[Uuid]) -> Result<Vec<Progress>> {
    let found = query_as(
        "SELECT uid, state, attempt IS NOT NULL AS uploading, durable_time, error,
             greatest(uploads.read_bytes, stored.read_bytes) AS read_bytes,
             greatest(uploads.sent_bytes, stored.sent_bytes) AS sent_bytes
         FROM stored LEFT JOIN uploads USING (uid) WHERE uid = ANY($1)",
    );
    Ok(found.bind(uids).fetch_all(pool).await?)
}

/// Some images and named snapshots that have no row here yet.
pub async fn unenrolled(pool: &PgPool) -> Result<Vec<Uuid>> {
    let found = query_scalar(
        "(SELECT uid FROM images WHERE state = 'ready' AND NOT enrolled ORDER BY uid LIMIT 100)
         UNION ALL
         (SELECT uid FROM snapshots WHERE state = 'ready' AND NOT enrolled ORDER BY uid LIMIT 100)",
    );
    Ok(found.fetch_all(pool).await?)
}

/// Does nothing unless its host has its files. The update orders this with their collection, so
/// that `retire` finds the new row. Unless it is `whole`, only its workspace is stored.
pub async fn enroll_snapshot(pool: &PgPool, snapshot: &Snapshot, whole: bool) -> Result<()> {
    let enrolled = query(
        "WITH new AS (UPDATE snapshots SET enrolled = true
             WHERE uid = $1 AND NOT enrolled AND state IN ('ready', 'deleted') RETURNING *)
         INSERT INTO stored
             (uid, tenant_uid, kind, id, host, volume_uid, source, start_time, end_time, retried)
         SELECT uid, tenant_uid, 'snapshot', id, $2, $3, coalesce($4, source),
             create_time, end_time, retried
         FROM new",
    );
    let source = &snapshot.source.0;
    let volume = VolumeUid::parse(&source.volume_uid)?;
    let workspace = (!whole).then(|| Proto(source.clone().without_sandbox()));
    enrolled
        .bind(snapshot.uid)
        .bind(&source.host)
        .bind(volume)
        .bind(workspace)
        .execute(pool)
        .await?;
    Ok(())
}

/// As `enroll_snapshot`. An image that was deleted during its import has no digest.
pub async fn enroll_image(pool: &PgPool, uid: Uuid) -> Result<()> {
    let enrolled = query(
        "WITH new AS (UPDATE images SET enrolled = true
             WHERE uid = $1 AND NOT enrolled
                 AND (state = 'ready' OR state = 'deleted' AND digest <> '') RETURNING *)
         INSERT INTO stored (uid, tenant_uid, kind, id, host, source, start_time)
         SELECT uid, tenant_uid, 'image', id, host, '', create_time FROM new",
    );
    enrolled.bind(uid).execute(pool).await?;
    Ok(())
}

pub async fn insert_point(
    connection: &mut PgConnection,
    tenant: TenantUid,
    volume: VolumeUid,
    source: &Source,
) -> Result<Stored> {
    let inserted = query_as(
        "INSERT INTO stored (uid, tenant_uid, kind, host, volume_uid, source, start_time)
         VALUES ($1, $2, 'point', $3, $4, $5, now()) RETURNING *",
    );
    let inserted = inserted.bind(Uuid::now_v7()).bind(tenant).bind(&source.host).bind(volume);
    Ok(inserted.bind(Proto(source.clone())).fetch_one(connection).await?)
}

pub async fn record_point(pool: &PgPool, uid: Uuid, source: &Proto<Source>) -> Result<()> {
    let set = query("UPDATE stored SET source = $2, end_time = now() WHERE uid = $1");
    set.bind(uid).bind(source).execute(pool).await?;
    Ok(())
}

pub async fn set_damaged(pool: &PgPool, uid: Uuid, damaged: bool) -> Result<()> {
    let set = query("UPDATE stored SET damaged = $2 WHERE uid = $1 AND damaged <> $2");
    set.bind(uid).bind(damaged).execute(pool).await?;
    Ok(())
}

/// Also counts what has since been dropped, whose packs may still be there.
pub async fn any_damaged(connection: &mut PgConnection, tenant: TenantUid) -> Result<bool> {
    let found =
        query_scalar("SELECT EXISTS (SELECT FROM stored WHERE tenant_uid = $1 AND damaged)");
    Ok(found.bind(tenant).fetch_one(connection).await?)
}

/// Whether a host is capturing a named snapshot or unpacking an image.
pub async fn is_making(pool: &PgPool, host: &str) -> Result<bool> {
    let image =
        query_scalar("SELECT EXISTS (SELECT FROM images WHERE state = 'making' AND host = $1)");
    let sources =
        query_scalar("SELECT source FROM snapshots WHERE state = 'making' AND id IS NOT NULL");
    let sources: Vec<Proto<Source>> = sources.fetch_all(pool).await?;
    Ok(sources.iter().any(|source| source.0.host == host)
        || image.bind(host).fetch_one(pool).await?)
}

/// Has each later change come with a notice, and ends any pause between tries.
pub async fn mark_awaited(pool: &PgPool, uid: Uuid) -> Result<()> {
    let marked = query(
        "UPDATE stored SET awaited = true, try_time = now() WHERE uid = $1 AND state = 'pending'",
    );
    marked.bind(uid).execute(pool).await?;
    Ok(())
}

/// Some of a host's images and snapshots that are not durable, oldest first.
pub async fn pending_on(pool: &PgPool, host: &str, after: Uuid) -> Result<Vec<Stored>> {
    let found = query_as(
        "SELECT * FROM stored WHERE state = 'pending' AND NOT retired AND kind <> 'point'
             AND host = $1 AND uid > $2
             AND NOT EXISTS (SELECT FROM tenants WHERE uid = tenant_uid AND destroyed)
         ORDER BY uid LIMIT 100",
    );
    Ok(found.bind(host).bind(after).fetch_all(pool).await?)
}

/// Every tree that a collection must keep, and the uids of what it need not, as of one instant.
pub async fn roots(
    pool: &PgPool,
    tenant: TenantUid,
) -> Result<Vec<(Uuid, Option<Proto<mesh::Stored>>)>> {
    let found = query_as(
        "SELECT uid, CASE WHEN state <= 'durable' THEN trees END FROM stored
         WHERE tenant_uid = $1 AND trees IS NOT NULL",
    );
    Ok(found.bind(tenant).fetch_all(pool).await?)
}

pub async fn durable(pool: &PgPool, tenant: TenantUid) -> Result<Vec<Uuid>> {
    let found = query_scalar(
        "SELECT uid FROM stored WHERE tenant_uid = $1 AND state = 'durable' ORDER BY uid",
    );
    Ok(found.bind(tenant).fetch_all(pool).await?)
}
