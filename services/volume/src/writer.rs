//! A volume has one writer: the sandbox that it was attached to, until that sandbox is deleted.
//! The scheduler owns these operations, and repeats them after a crash.
//!
//! An attach may land after its sandbox's detach, from a replica that hung or lost its lock. It is
//! refused, so a detach is for good: only a sandbox that is being deleted may ask for one.

use berth_api::{
    Fault,
    limits::Labels,
    mesh::v1::{DisownVolumeRequest, Gate, discard_files_request::Removal},
    name::Kind,
};
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid};
use berth_store::Result;

use crate::{
    Volumes,
    create::{self, DEFAULT_SIZE},
    error::Refusal,
    session,
    store::{self, Kin, NewVolume, State, Volume, Writer, former_writers, sessions},
};

/// A volume to make for its writer.
pub struct Provision {
    pub host: String,
    pub size_bytes: u64,
    pub snapshot: Option<SnapshotUid>,
    pub kin: Kin,
}

/// What a writer needs in order to run.
pub struct Attached {
    pub generation: u64,
    pub host: String,
    pub gate: Option<Gate>,
}

impl Volumes {
    pub async fn attach(
        &self,
        tenant: TenantUid,
        uid: VolumeUid,
        id: &str,
        writer: &Writer,
        provision: Option<Provision>,
    ) -> Result<Attached> {
        let (pool, gone) = (&self.database.pool, || Fault::not_found(Kind::Volume, id));
        let lock = self.database.lock(uid).await?;
        let volume = match (self.get_owned(tenant, uid).await?, provision) {
            (Some(volume), _) => volume,
            (None, None) => return Err(gone().into()),
            (None, Some(provision)) => {
                self.check_not_abroad(tenant, id).await?;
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
                    kin: provision.kin,
                };
                let volume = store::insert(pool, new).await?;
                // It has its generation already, and can have had no session.
                let Volume { generation, host, .. } =
                    self.advance(volume, &lock).await?.ok_or_else(gone)?;
                return Ok(Attached { generation, host, gate: None });
            }
        };
        let volume = self.advance(volume, &lock).await?.ok_or_else(gone)?;
        self.check_staying(&volume)?;
        let in_use =
            Refusal::InUse { volume: volume.id, writer: volume.writer_id.unwrap_or_default() };
        let generation = store::attach(pool, uid, writer).await?.ok_or(in_use)?;
        let gate = sessions::get(pool, uid).await?.map(|session| session.gate());
        Ok(Attached { generation, host: volume.host, gate })
    }

    /// Bars `writer` from attaching again. Leaves the volume alone unless `writer` has it.
    pub async fn detach(
        &self,
        tenant: TenantUid,
        uid: VolumeUid,
        writer: SandboxUid,
        delete: bool,
    ) -> Result<()> {
        // First, so that the read below sees every attach that is not refused.
        former_writers::insert(&self.database.pool, writer).await?;
        let lock = self.database.lock(uid).await?;
        let found = self.get_owned(tenant, uid).await?;
        let Some(volume) = found.filter(|volume| volume.writer_uid == Some(writer)) else {
            return Ok(());
        };
        // A move that its sandbox's deletion cut off may have taken the root along.
        let volume = self.finish_move(volume, &lock).await?;
        let last_move = volume.move_request.as_ref();
        if last_move.is_some_and(|request| request.0.sandbox_uid == writer.to_string()) {
            let root = DisownVolumeRequest {
                tenant_uid: tenant.into(),
                volume_uid: uid.into(),
                generation: 0,
                sandbox_uid: writer.into(),
            };
            self.mesh.discard(&volume.host, Removal::Disown(root)).await?;
        }
        let mut transaction = self.database.pool.begin().await?;
        if !store::keep_writer(&mut transaction, uid, writer).await? {
            return Ok(());
        }
        if !delete {
            store::detach(&mut transaction, uid).await?;
            session::abandon(&mut transaction, uid, "its sandbox was deleted").await?;
            return Ok(transaction.commit().await?);
        }
        let volume = store::set_state(&mut *transaction, &volume, State::Deleting).await?;
        transaction.commit().await?;
        self.advance(volume, &lock).await.map(drop)
    }

    pub async fn get_owned(&self, tenant: TenantUid, uid: VolumeUid) -> Result<Option<Volume>> {
        Ok(store::get(&self.database.pool, uid).await?.filter(|volume| volume.tenant_uid == tenant))
    }
}
