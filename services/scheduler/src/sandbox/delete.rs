//! Deleting. It replaces any other plan, so that a sandbox stuck in any state can go. What a lost
//! host has of it is queued, and that host ends the run of a `Deleting` sandbox without thawing it.

use berth_api::{
    Reason,
    mesh::v1::{
        DetachVolumeRequest, DisownVolumeRequest, EnsureStoppedRequest,
        discard_files_request::Removal,
    },
};
use berth_service::uid::TenantUid;
use berth_store::{Attempt, Error, Request, Result};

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
            Ok((self.commit(sandbox, Some(plan.into()), request).await?, lock))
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

    /// The volume is freed only after the host has ended or frozen the processes that wrote it.
    /// Returns what its mounts could not store.
    pub(super) async fn finish_delete(
        &self,
        sandbox: &Sandbox,
        with_volume: bool,
    ) -> Result<Option<Error>> {
        // Read again now that the plan is committed, which a host that comes back later will see.
        let cut_off = sandbox.is_cut_off()
            && sandboxes::get(&self.database.pool, sandbox.uid)
                .await?
                .is_none_or(|now| now.is_cut_off());
        let unstored = if cut_off {
            let root = DisownVolumeRequest {
                tenant_uid: sandbox.tenant_uid.into(),
                volume_uid: sandbox.volume_uid.into(),
                generation: 0,
                sandbox_uid: sandbox.uid.into(),
            };
            self.discard(&sandbox.host, Removal::Disown(root)).await?;
            None
        } else {
            let remove = EnsureStoppedRequest { remove: true, ..Default::default() };
            self.unless_lost(&sandbox.host, self.halt(sandbox, remove)).await?;
            self.unless_lost(&sandbox.host, self.flush_mounts(sandbox)).await?
        };
        // This also removes a root that an unfinished move took to another host.
        let detach = DetachVolumeRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            volume_uid: sandbox.volume_uid.into(),
            sandbox_uid: sandbox.uid.into(),
            delete: with_volume,
        };
        self.mesh.volumes().detach_volume(detach).await?;
        sandboxes::delete(&self.database.pool, sandbox).await.map(|()| unstored)
    }
}
