//! A volume has one writer: the sandbox that it was attached to, until that sandbox is deleted.
//! The scheduler owns these operations, and repeats them after a crash.

use berth_api::{Fault, limits::Labels, name::Kind};
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid};
use berth_store::Result;

use crate::{
    Volumes,
    create::{self, DEFAULT_SIZE},
    error::Refusal,
    store::{self, NewVolume, State, Volume, Writer},
};

/// A volume to make for its writer.
pub struct Provision {
    pub host: String,
    pub size_bytes: u64,
    pub snapshot: Option<SnapshotUid>,
}

impl Volumes {
    /// Returns the writer's generation.
    pub async fn attach(
        &self,
        tenant: TenantUid,
        uid: VolumeUid,
        id: &str,
        writer: &Writer,
        provision: Option<Provision>,
    ) -> Result<u64> {
        let (pool, gone) = (&self.database.pool, || Fault::not_found(Kind::Volume, id));
        let lock = self.database.lock(uid).await?;
        let volume = match (self.get_owned(tenant, uid).await?, provision) {
            (Some(volume), _) => volume,
            (None, None) => return Err(gone().into()),
            (None, Some(provision)) => {
                let new = NewVolume {
                    uid,
                    tenant,
                    id,
                    labels: &Labels::new(),
                    size_bytes: create::size(provision.size_bytes, DEFAULT_SIZE)?,
                    host: provision.host,
                    writer: Some(writer),
                    source_snapshot: provision.snapshot,
                    capture: None,
                };
                store::insert(pool, new).await?
            }
        };
        let volume = self.advance(volume, &lock).await?.ok_or_else(gone)?;
        let in_use =
            Refusal::InUse { volume: volume.id, writer: volume.writer_id.unwrap_or_default() };
        Ok(store::attach(pool, uid, writer).await?.ok_or(in_use)?)
    }

    /// Does nothing unless `writer` has the volume.
    pub async fn detach(
        &self,
        tenant: TenantUid,
        uid: VolumeUid,
        writer: SandboxUid,
        delete: bool,
    ) -> Result<()> {
        let lock = self.database.lock(uid).await?;
        if self.get_owned(tenant, uid).await?.is_none_or(|volume| volume.writer_uid != Some(writer))
        {
            return Ok(());
        }
        if !delete {
            return store::detach(&self.database.pool, uid).await;
        }
        let volume = store::set_state(&self.database.pool, uid, State::Deleting).await?;
        self.advance(volume, &lock).await.map(drop)
    }

    async fn get_owned(&self, tenant: TenantUid, uid: VolumeUid) -> Result<Option<Volume>> {
        Ok(store::get(&self.database.pool, uid).await?.filter(|volume| volume.tenant_uid == tenant))
    }
}
