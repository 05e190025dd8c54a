//! What other regions send. An arrival is an upload with no row in `stored` until its commit.

use berth_api::{
    limits::Labels,
    mesh::v1::{self as mesh, ImageReplica, Source},
    name,
};
use berth_service::uid::{SnapshotUid, TenantUid, VolumeUid};
use berth_store::{Proto, Result, unique};
use sqlx::{PgConnection, PgExecutor, PgPool, query, query_as, query_scalar, types::Json};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{
    stored::{Kind, Stored},
    uploads::LEASE,
};

pub struct Replica {
    pub tenant: TenantUid,
    /// For a head, that of its volume's copy.
    pub uid: Uuid,
    pub id: String,
    pub labels: Labels,
    pub time: OffsetDateTime,
    pub trees: mesh::Stored,
    pub of: Original,
}

pub enum Original {
    Image(ImageReplica),
    Snapshot(Source),
    Head(Source),
}

impl Replica {
    pub fn source(&self) -> Option<&Source> {
        match &self.of {
            Original::Image(_) => None,
            Original::Snapshot(source) | Original::Head(source) => Some(source),
        }
    }

    pub fn volume(&self) -> Result<Option<VolumeUid>> {
        Ok(self.source().map(|source| VolumeUid::parse(&source.volume_uid)).transpose()?)
    }
}

/// Whether another image or snapshot has its name.
pub async fn clashes(
    connection: &mut PgConnection,
    replica: &Replica,
) -> Result<Option<name::Kind>> {
    let (kind, found) = match replica.of {
        Original::Head(_) => return Ok(None),
        Original::Image(_) => (
            name::Kind::Image,
            query("SELECT FROM images WHERE tenant_uid = $1 AND id = $2 AND state <= 'ready'"),
        ),
        Original::Snapshot(_) => (
            name::Kind::Snapshot,
            query("SELECT FROM snapshots WHERE tenant_uid = $1 AND id = $2 AND state <= 'ready'"),
        ),
    };
    let found = found.bind(replica.tenant).bind(&replica.id).fetch_optional(connection);
    Ok(found.await?.map(|_| kind))
}

/// The latest that is durable of its volume's.
pub async fn base(
    connection: &mut PgConnection,
    replica: &Replica,
) -> Result<Option<(Uuid, Proto<mesh::Stored>)>> {
    let found = query_as(
        "SELECT uid, trees FROM stored
         WHERE tenant_uid = $1 AND volume_uid = $2 AND state = 'durable' AND NOT damaged
         ORDER BY start_time DESC LIMIT 1",
    );
    Ok(found.bind(replica.tenant).bind(replica.volume()?).fetch_optional(connection).await?)
}

/// The attempt's tenant, unless it has ended.
pub async fn renew(pool: &PgPool, attempt: Uuid) -> Result<Option<TenantUid>> {
    let renewed = query_scalar(
        "UPDATE uploads SET lease_time = now() + $2 WHERE attempt = $1 RETURNING tenant_uid",
    );
    Ok(renewed.bind(attempt).bind(LEASE).fetch_optional(pool).await?)
}

/// False if it had ended.
pub async fn end(executor: impl PgExecutor<'_>, attempt: Uuid, replica: &Replica) -> Result<bool> {
    let ended = query("DELETE FROM uploads WHERE (attempt, uid, tenant_uid) = ($1, $2, $3)");
    let ended = ended.bind(attempt).bind(replica.uid).bind(replica.tenant);
    Ok(ended.execute(executor).await?.rows_affected() > 0)
}

/// A head's row gets the uid `point`. The caller has the tenant's row.
pub async fn insert(
    connection: &mut PgConnection,
    point: Uuid,
    replica: &Replica,
) -> Result<Stored> {
    let Replica { tenant, id, labels, time, .. } = replica;
    let (uid, kind) = match &replica.of {
        Original::Head(_) => (point, Kind::Point),
        Original::Image(image) => {
            let inserted = query(
                "INSERT INTO images (uid, tenant_uid, id, labels, create_time, digest, config,
                     size_bytes, state, host, enrolled)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 'ready', '', true)",
            );
            let inserted = inserted.bind(replica.uid).bind(tenant).bind(id).bind(Json(labels));
            let inserted = inserted.bind(time).bind(&image.digest);
            let inserted = inserted.bind(Proto(image.config.clone().unwrap_or_default()));
            let inserted = inserted.bind(image.size_bytes.cast_signed()).execute(&mut *connection);
            inserted.await.map_err(unique(name::Kind::Image, id))?;
            (replica.uid, Kind::Image)
        }
        Original::Snapshot(source) => {
            let inserted = query(
                "INSERT INTO snapshots (uid, tenant_uid, id, labels, create_time, end_time, source,
                     parent_uid, state, enrolled)
                 VALUES ($1, $2, $3, $4, $5, $5, $6, $7, 'ready', true)",
            );
            let inserted = inserted.bind(replica.uid).bind(tenant).bind(id).bind(Json(labels));
            let inserted = inserted.bind(time).bind(Proto(source.clone()));
            let inserted = inserted.bind(SnapshotUid::parse_optional(&source.parent_uid)?);
            inserted.execute(&mut *connection).await.map_err(unique(name::Kind::Snapshot, id))?;
            (replica.uid, Kind::Snapshot)
        }
    };
    let stored = query_as(
        "INSERT INTO stored (uid, tenant_uid, kind, id, volume_uid, source, trees, start_time, end_time,
             retired, state, host, durable_time)
         VALUES ($1, $2, $3, nullif($4, ''), $5, $6, $7, $8, $8, $4 = '', 'durable', '', now())
         RETURNING *",
    );
    let stored = stored.bind(uid).bind(tenant).bind(kind).bind(id).bind(replica.volume()?);
    let stored = stored.bind(Proto(replica.source().cloned().unwrap_or_default()));
    let trees = Proto(mesh::Stored { uid: uid.into(), ..replica.trees.clone() });
    Ok(stored.bind(trees).bind(time).fetch_one(connection).await?)
}
