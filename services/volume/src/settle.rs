//! Brings a volume out of a transitional state. Every step is safe to repeat, so whoever has the
//! lock next carries on from wherever a crash stopped.

use berth_api::{
    mesh::v1::{
        EnsureVolumeRequest, ForgetHeadRequest, ReleaseHoldsRequest, ResizeVolumeRequest,
        TakeHoldRequest, files::Owner,
    },
    volume::v1::{Event, event::Kind},
};
use berth_service::uid::{TenantUid, VolumeUid, or_empty};
use berth_store::{Lock, Request, Result, hold_failed};
use uuid::Uuid;

use crate::{
    Volumes,
    store::{self, State, Volume, logs},
};

impl Volumes {
    /// Returns the volume, ready, unless it is gone.
    pub async fn settle(&self, uid: VolumeUid, lock: &Lock) -> Result<Option<Volume>> {
        match store::get(&self.database.pool, uid).await? {
            Some(volume) => self.advance(volume, lock).await,
            None => Ok(None),
        }
    }

    /// `settle`, for a row that was read or written under `lock`.
    pub async fn advance(&self, volume: Volume, lock: &Lock) -> Result<Option<Volume>> {
        let volume = self.finish_move(volume, lock).await?;
        match volume.state {
            State::Ready => return Ok(Some(volume)),
            State::Deleting => return self.remove(&volume).await.map(|()| None),
            State::Resizing => self.resize(&volume).await?,
            State::Creating => match self.make(&volume).await {
                Err(error) if error.is_final() => {
                    self.undo(&volume).await?;
                    return Err(error);
                }
                Ok(()) if volume.source_snapshot_uid.is_some() => {
                    let text = format!("forked as {}", volume.id);
                    let event = Event::new(volume.uid, Kind::Fork, text).with("volume", &volume.id);
                    return logs::branch(&self.database.pool, &volume, event).await.map(Some);
                }
                made => made?,
            },
        }
        store::set_state(&self.database.pool, &volume, State::Ready).await.map(Some)
    }

    async fn make(&self, volume: &Volume) -> Result<()> {
        if let Some(snapshot) = volume.source_snapshot_uid {
            let hold = TakeHoldRequest {
                tenant_uid: volume.tenant_uid.into(),
                holder_uid: volume.uid.into(),
                target_uid: snapshot.into(),
                capture: volume.capture.clone().map(|source| source.0),
                lineage_only: false,
            };
            let captures = hold.capture.is_some();
            self.mesh.snapshots().take_hold(hold).await.map_err(hold_failed(captures))?;
        }
        let request = EnsureVolumeRequest {
            tenant_uid: volume.tenant_uid.into(),
            volume_uid: volume.uid.into(),
            size_bytes: volume.size_bytes,
            snapshot_uid: or_empty(volume.source_snapshot_uid),
            root_follows: volume.writer_uid.is_some(),
        };
        self.mesh.host(&volume.host).await?.ensure_volume(request).await?;
        Ok(())
    }

    async fn undo(&self, volume: &Volume) -> Result<()> {
        let mut transaction = self.database.pool.begin().await?;
        Request::forget(&mut transaction, volume.uid).await?;
        store::set_state(&mut *transaction, volume, State::Deleting).await?;
        transaction.commit().await?;
        self.remove(volume).await
    }

    async fn resize(&self, volume: &Volume) -> Result<()> {
        let request = ResizeVolumeRequest {
            tenant_uid: volume.tenant_uid.into(),
            volume_uid: volume.uid.into(),
            size_bytes: volume.size_bytes,
        };
        self.mesh.host(&volume.host).await?.resize_volume(request).await?;
        Ok(())
    }

    pub async fn forget_head(&self, tenant: TenantUid, volume: Uuid) -> Result<()> {
        let head = ForgetHeadRequest { tenant_uid: tenant.into(), volume_uid: volume.into() };
        Ok(self.mesh.snapshots().forget_head(head).await.map(drop)?)
    }

    async fn remove(&self, volume: &Volume) -> Result<()> {
        let files = Owner::VolumeUid(volume.uid.into());
        self.mesh.remove_files(&volume.host, volume.tenant_uid, files).await?;
        self.forget_head(volume.tenant_uid, volume.uid.0).await?;
        if volume.source_snapshot_uid.or(volume.restored_snapshot_uid).is_some() {
            let holds =
                ReleaseHoldsRequest { holder_uids: vec![volume.uid.into()], keep_lineage: false };
            self.mesh.snapshots().release_holds(holds).await?;
        }
        store::delete(&self.database.pool, volume.uid).await
    }
}
