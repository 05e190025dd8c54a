//! Restoring. The files are put back while the sandbox is `Restoring`, and it runs again only after
//! it has left that state: so a repeat can never wipe out a later write.

use berth_api::{
    common::v1::Machine,
    mesh::v1::{DescribeSnapshotRequest, EnsureStoppedRequest, RecordRestoreRequest, Source},
    scheduler::v1::ending::Cause,
};
use berth_service::uid::{OperationUid, SnapshotUid, TenantUid};
use berth_store::{Request, Result};

use super::ending;
use crate::{
    Scheduler,
    store::sandboxes::{self, Plan, Sandbox, State},
};

impl Scheduler {
    /// Returns the sandbox, and whether its root was put back too.
    pub async fn restore(
        &self,
        tenant: TenantUid,
        id: &str,
        snapshot_id: &str,
        request: &Request,
    ) -> Result<(Sandbox, bool)> {
        // Its failure waits for `decide`, since a repeat must succeed even if the snapshot is gone.
        let found = self.describe_snapshot(tenant, snapshot_id).await;
        let with_root = found.as_ref().is_ok_and(|(_, source)| source.machine.is_some());
        let decide = |now: &Sandbox| {
            let (snapshot, source) = found?;
            Ok((Plan::Restore { snapshot, was_running: now.state == State::Running }, Some(source)))
        };
        Ok((self.change(tenant, id, request, decide).await?, with_root))
    }

    pub(super) async fn finish_restore(
        &self,
        sandbox: &Sandbox,
        snapshot: SnapshotUid,
        was_running: bool,
    ) -> Result<Sandbox> {
        match self.roll_back(sandbox, snapshot).await {
            Err(error) if error.is_final() => {
                // The host replaces nothing unless it can replace all, so the files are as before.
                if was_running {
                    self.finish_start(&self.abandon(sandbox, &Plan::Start).await?).await?;
                } else {
                    let stop = Plan::Stop { was_running };
                    self.finish_stop(&self.abandon(sandbox, &stop).await?, was_running).await?;
                }
                return Err(error);
            }
            rolled_back => rolled_back?,
        }

        let mut transaction = self.database.pool.begin().await?;
        if let Some(saved) = sandbox.source.clone().and_then(|source| source.0.machine) {
            // The root is the snapshot's now, and so is its image. The limits stay.
            let own = sandbox.machine.0.clone();
            let machine =
                Machine { runtime: own.runtime, resources: own.resources, env: own.env, ..saved };
            sandboxes::set_machine(&mut transaction, sandbox.uid, machine).await?;
        }
        let ending = was_running.then(|| ending(Cause::Requested, "a caller restored it"));
        let mut restored =
            sandboxes::arrive(&mut *transaction, sandbox, State::Stopped, ending).await?;
        if was_running {
            // An operation of its own: if the start fails, the restore must stay on record as done.
            let start = OperationUid::generate();
            restored = sandboxes::intend(&mut transaction, &restored, start, &Plan::Start).await?;
        }
        transaction.commit().await?;
        if was_running { self.finish_start(&restored).await } else { Ok(restored) }
    }

    async fn roll_back(&self, sandbox: &Sandbox, snapshot: SnapshotUid) -> Result<()> {
        self.hold(sandbox, snapshot, None).await?;
        let restore_snapshot_uid = snapshot.into();
        self.halt(sandbox, EnsureStoppedRequest { restore_snapshot_uid, ..Default::default() })
            .await?;
        let note = RecordRestoreRequest {
            volume_uid: sandbox.volume_uid.into(),
            snapshot_uid: snapshot.into(),
        };
        self.mesh.volumes().record_restore(note).await?;
        Ok(())
    }

    pub(super) async fn describe_snapshot(
        &self,
        tenant: TenantUid,
        id: &str,
    ) -> Result<(SnapshotUid, Source)> {
        let request = DescribeSnapshotRequest { tenant_uid: tenant.into(), snapshot_id: id.into() };
        let found = self.mesh.snapshots().describe_snapshot(request).await?.into_inner();
        Ok((SnapshotUid::parse(&found.snapshot_uid)?, found.source.unwrap_or_default()))
    }
}
