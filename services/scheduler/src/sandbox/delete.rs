//! Deleting. It replaces any other plan, so that a sandbox stuck in any state can go.

use berth_api::{
    Reason,
    mesh::v1::{DetachVolumeRequest, EnsureStoppedRequest},
};
use berth_service::uid::TenantUid;
use berth_store::{Attempt, Request, Result};

use crate::{
    Scheduler,
    store::sandboxes::{self, Plan, Sandbox, State},
};

impl Scheduler {
    pub async fn delete(
        &self,
        tenant: TenantUid,
        id: &str,
        with_volume: bool,
        request: &Request,
    ) -> Result<()> {
        let commit = async {
            let (sandbox, lock) = self.find_locked(tenant, id).await?;
            // What an earlier delete promised still holds.
            let promised =
                matches!(sandbox.plan.as_deref(), Some(Plan::Delete { with_volume: true }));
            let plan = Plan::Delete { with_volume: with_volume || promised };
            Ok((self.commit(&sandbox, &plan, None, request).await?, lock))
        };
        let (sandbox, lock) = match request.once(&self.database, commit).await? {
            Attempt::First(first) => first,
            Attempt::Repeat(_) => match self.find_locked(tenant, id).await {
                Ok(found) if found.0.state == State::Deleting => found,
                Err(error) if error.reason() != Reason::NotFound => return Err(error),
                // It is gone, and its name may be another sandbox's by now.
                _ => return Ok(()),
            },
        };
        self.advance(sandbox, &lock).await.map(drop)
    }

    /// The volume is freed only after the host has ended the processes that wrote it.
    pub(super) async fn finish_delete(&self, sandbox: &Sandbox, with_volume: bool) -> Result<()> {
        self.halt(sandbox, EnsureStoppedRequest { remove: true, ..Default::default() }).await?;
        let detach = DetachVolumeRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            volume_uid: sandbox.volume_uid.into(),
            sandbox_uid: sandbox.uid.into(),
            delete: with_volume,
        };
        self.mesh.volumes().detach_volume(detach).await?;
        sandboxes::delete(&self.database.pool, sandbox.uid).await
    }
}
