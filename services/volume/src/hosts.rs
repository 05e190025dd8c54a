//! What becomes of volumes whose host is lost or drained. One that a sandbox has moves with that
//! sandbox, so the scheduler decides. A free one moves off a lost host only when it is needed, since
//! that host may still come back with later files.

use berth_api::{
    Fault, Reason,
    mesh::v1::{HostAddress, RelocateVolumeRequest},
};
use berth_service::uid::{OperationUid, TenantUid, VolumeUid};
use berth_store::{Error, Result};
use futures::{StreamExt, stream};
use uuid::Uuid;

use crate::{
    Volumes,
    error::Refusal,
    store::{self, Volume, moves},
};

const MOVES_AT_ONCE: usize = 4;

/// Whether a volume's files are out of reach, given what the scheduler says of its `host`.
pub fn is_lost(volume: &Volume, host: Result<HostAddress, Fault>) -> Result<bool> {
    match host {
        Ok(_) => Ok(volume.stranded),
        Err(fault) if fault.reason == Reason::HostLost => Ok(true),
        Err(fault) => Err(fault.into()),
    }
}

impl Volumes {
    async fn is_lost(&self, volume: &Volume) -> Result<bool> {
        is_lost(volume, self.mesh.locate(&volume.host).await)
    }

    /// A volume whose files can be read on its host, which it gets first if need be.
    pub async fn find_usable(&self, tenant: TenantUid, id: &str) -> Result<Volume> {
        let volume = self.find(tenant, id).await?;
        volume.check_usable()?;
        self.check_staying(&volume)?;
        if !self.is_lost(&volume).await? {
            return Ok(volume);
        }
        match volume.writer_id {
            Some(sandbox_id) => {
                self.mesh.describe_sandbox(tenant, &sandbox_id).await?;
            }
            None => self.move_if_free(volume.uid, &volume.host, true).await?,
        }
        let volume = store::find(&self.database.pool, tenant, id).await?;
        if self.is_lost(&volume).await? { Err(Refusal::Overtaken.into()) } else { Ok(volume) }
    }

    /// For when its host has refused a call: one that it has left since it was `seen` has no say.
    pub async fn check_same_host(&self, seen: &Volume) -> Result<()> {
        let now = store::get(&self.database.pool, seen.uid).await?;
        let unmoved = now.is_some_and(|now| now.host == seen.host);
        Ok(unmoved.then_some(()).ok_or(Refusal::Overtaken)?)
    }

    /// A volume, for the host that holds it.
    pub async fn held_by(&self, host: &str, uid: VolumeUid) -> Result<Volume> {
        let found = store::get(&self.database.pool, uid).await?;
        Ok(found.filter(|it| it.host == host).ok_or_else(|| Refusal::OtherHost(host.into()))?)
    }

    /// Moves all that can move, and then fails if one could not.
    pub async fn drain(&self, host: &str) -> Result<()> {
        let (mut after, mut failure) = (VolumeUid(Uuid::nil()), None::<Error>);
        while let page = moves::free_on(&self.database.pool, host, after).await?
            && let Some(&last) = page.last()
        {
            let moving: Vec<_> =
                page.into_iter().map(|uid| self.move_if_free(uid, host, false)).collect();
            let outcomes: Vec<_> =
                stream::iter(moving).buffer_unordered(MOVES_AT_ONCE).collect().await;
            failure = failure.or(outcomes.into_iter().find_map(Result::err));
            after = last;
        }
        failure.map_or(Ok(()), Err)
    }

    /// Does nothing if the volume has been deleted, taken or moved from `host` meanwhile.
    async fn move_if_free(&self, uid: VolumeUid, host: &str, only_if_lost: bool) -> Result<()> {
        let lock = self.database.lock(uid).await?;
        let Some(volume) = store::get(&self.database.pool, uid).await? else { return Ok(()) };
        let volume = match volume.check_usable() {
            Ok(()) => Some(self.finish_move(volume, &lock).await?),
            Err(_) => self.advance(volume, &lock).await?,
        };
        let Some(volume) = volume.filter(|it| it.host == host && it.writer_uid.is_none()) else {
            return Ok(());
        };
        if only_if_lost && !self.is_lost(&volume).await? {
            return Ok(());
        }
        let id = volume.id.clone();
        let moved = async {
            let request = RelocateVolumeRequest {
                operation_uid: OperationUid::generate().into(),
                host: self.mesh.place_near(volume.tenant_uid, host).await?,
                ..Default::default()
            };
            self.relocate(volume, request, &lock).await
        };
        match moved.await {
            Err(Error::Fault(mut fault)) if fault.reason != Reason::HostLost => {
                fault.message = format!("volume \"{id}\" cannot leave host \"{host}\": {fault}");
                Err(fault.into())
            }
            moved => moved.map(drop),
        }
    }
}
