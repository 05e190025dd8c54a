//! Making and forking volumes. A fork of a volume goes through an automatic snapshot, whose uid is
//! chosen here, so that a repeat finds the same one.

use berth_api::{
    Fault,
    limits::{self, GIB, Labels, MIB, TIB},
    mesh::v1::{DescribeSnapshotRequest, PlaceDataRequest, Source},
    name::Kind,
};
use berth_service::uid::{SnapshotUid, TenantUid, VolumeUid, or_empty};
use berth_store::{Attempt, Request, Result};

use crate::{
    Volumes,
    store::{self, NewVolume, State, Volume},
};

pub const DEFAULT_SIZE: u64 = 10 * GIB;

pub enum Origin<'a> {
    Empty,
    Volume(&'a str),
    Snapshot(&'a str),
}

pub fn size(bytes: u64, default: u64) -> Result<u64, Fault> {
    limits::size("size_bytes", bytes, default, MIB..=64 * TIB)
}

impl Volumes {
    pub async fn create(
        &self,
        tenant: TenantUid,
        id: &str,
        labels: &Labels,
        size_bytes: u64,
        origin: Origin<'_>,
        request: &Request,
    ) -> Result<Volume> {
        let commit = async {
            let (source_snapshot, source) = self.locate(tenant, &origin).await?;
            let new = NewVolume {
                uid: VolumeUid::generate(),
                tenant,
                id,
                labels,
                size_bytes: size(size_bytes, source.volume_size_bytes)?,
                host: source.host.clone(),
                writer: None,
                source_snapshot,
                capture: matches!(origin, Origin::Volume(_)).then_some(source),
            };
            let lock = self.database.lock(new.uid).await?;
            let mut transaction = self.database.begin(request, new.uid).await?;
            let volume = store::insert(&mut *transaction, new).await?;
            transaction.commit().await?;
            Ok((volume, lock))
        };
        let made = match request.once(&self.database, commit).await? {
            Attempt::First((volume, lock)) => self.advance(volume, &lock).await?,
            Attempt::Repeat(uid) => {
                self.settle(uid.into(), &self.database.lock(uid).await?).await?
            }
        };
        Ok(made.ok_or_else(|| Fault::not_found(Kind::Volume, id))?)
    }

    /// A volume whose files can be read.
    pub async fn find_usable(&self, tenant: TenantUid, id: &str) -> Result<Volume> {
        let volume = store::find(&self.database.pool, tenant, id).await?;
        match volume.state {
            State::Ready | State::Resizing => Ok(volume),
            State::Creating => Err(Fault::not_ready(Kind::Volume, id, "being made").into()),
            State::Deleting => Err(Fault::not_ready(Kind::Volume, id, "being deleted").into()),
        }
    }

    pub async fn describe(&self, tenant: TenantUid, id: &str) -> Result<Source> {
        let volume = self.find_usable(tenant, id).await?;
        Ok(Source {
            host: volume.host,
            volume_uid: volume.uid.into(),
            volume_id: volume.id,
            volume_size_bytes: volume.size_bytes,
            parent_uid: or_empty(volume.restored_snapshot_uid.or(volume.source_snapshot_uid)),
            ..Source::default()
        })
    }

    /// The snapshot that a new volume starts from, with its host and default size.
    async fn locate(
        &self,
        tenant: TenantUid,
        origin: &Origin<'_>,
    ) -> Result<(Option<SnapshotUid>, Source)> {
        let tenant_uid = tenant.into();
        Ok(match *origin {
            Origin::Empty => {
                let placed =
                    self.mesh.scheduler().place_data(PlaceDataRequest { tenant_uid }).await?;
                let host = placed.into_inner().host;
                (None, Source { host, volume_size_bytes: DEFAULT_SIZE, ..Source::default() })
            }
            Origin::Volume(id) => (Some(SnapshotUid::generate()), self.describe(tenant, id).await?),
            Origin::Snapshot(id) => {
                let request = DescribeSnapshotRequest { tenant_uid, snapshot_id: id.into() };
                let found = self.mesh.snapshots().describe_snapshot(request).await?.into_inner();
                (Some(SnapshotUid::parse(&found.snapshot_uid)?), found.source.unwrap_or_default())
            }
        })
    }
}
