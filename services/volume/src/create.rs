//! Making and forking volumes. A fork of a volume goes through an automatic snapshot, whose uid is
//! chosen here, so that a repeat finds the same one.

use berth_api::{
    Fault, Reason,
    limits::{self, GIB, Labels, MIB, TIB},
    mesh::v1::Source,
    name::Kind,
};
use berth_service::uid::{self, SnapshotUid, TenantUid, VolumeUid};
use berth_store::{Attempt, Request, Result};

use crate::{
    Volumes,
    store::{self, Kin, NewVolume, State, Volume},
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

pub fn kin(volume: &str, lineages: &[String]) -> Result<Kin, Fault> {
    Ok(Kin { volume: VolumeUid::parse_optional(volume)?, lineages: uid::parse_all(lineages)? })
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
            self.check_not_abroad(tenant, id).await?;
            let (source_snapshot, source) = self.locate(tenant, &origin).await?;
            let new = NewVolume {
                uid: VolumeUid::generate(),
                tenant,
                id,
                labels,
                size_bytes: size(size_bytes, source.volume_size_bytes)?,
                host: self.mesh.place_near(tenant, &source.host).await?,
                writer: None,
                source_snapshot,
                kin: match source_snapshot {
                    Some(_) => kin(&source.volume_uid, &source.lineages())?,
                    None => Kin::default(),
                },
                capture: matches!(origin, Origin::Volume(_)).then_some(source),
            };
            let lock = self.database.lock(new.uid).await?;
            let mut transaction = self.database.begin(request, new.uid).await?;
            let volume = store::insert(&mut *transaction, new).await?;
            transaction.commit().await?;
            Ok((volume, lock))
        };
        let attempt = match request.once(&self.database, commit).await {
            // What an earlier attempt left may have yet to be deleted.
            Err(clash) if clash.reason() == Reason::AlreadyExists => {
                return Err(match store::find(&self.database.pool, tenant, id).await {
                    Ok(found) if found.state != State::Deleting => clash,
                    _ => {
                        Reason::Unavailable.because(format!("{clash}, and is being deleted")).into()
                    }
                });
            }
            attempt => attempt?,
        };
        let made = match attempt {
            Attempt::First((volume, lock)) => self.advance(volume, &lock).await?,
            Attempt::Repeat(uid) => {
                self.settle(uid.into(), &request.relock(&self.database, uid).await?).await?
            }
        };
        Ok(made.ok_or_else(|| Fault::not_found(Kind::Volume, id))?)
    }

    /// The snapshot that a new volume starts from, and what that is of.
    async fn locate(
        &self,
        tenant: TenantUid,
        origin: &Origin<'_>,
    ) -> Result<(Option<SnapshotUid>, Source)> {
        Ok(match *origin {
            Origin::Empty => {
                (None, Source { volume_size_bytes: DEFAULT_SIZE, ..Source::default() })
            }
            Origin::Volume(id) => {
                (Some(SnapshotUid::generate()), self.find_usable(tenant, id).await?.source())
            }
            Origin::Snapshot(id) => {
                let found = self.mesh.describe_snapshot(tenant, id).await?;
                (Some(found.uid), found.source)
            }
        })
    }
}
