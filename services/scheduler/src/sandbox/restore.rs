//! Restoring. Files alone are put back while the sandbox is `Restoring`, and it runs again only after
//! it has left that state: so a repeat can never wipe out a later write. With memory the host does
//! all in one step, and knows a repeat by its revision.

use berth_api::{
    Fault, Reason,
    common::v1::{Machine, Resources},
    mesh::v1::{EnsureStoppedRequest, RecordRestoreRequest, Source},
    scheduler::v1::{Carried, Part, ending::Cause},
};
use berth_service::{
    Captured,
    uid::{OperationUid, SnapshotUid, TenantUid},
};
use berth_store::{Proto, Request, Result};

use super::{ENDED_MEANWHILE, Intent, ending, start::Memory};
use crate::{
    Scheduler,
    error::Refusal,
    store::sandboxes::{self, Binding, Plan, Rest, Sandbox, State},
};

impl Scheduler {
    /// A snapshot that is not `found` fails no repeat.
    pub async fn restore(
        &self,
        tenant: TenantUid,
        id: &str,
        found: Result<Captured, Fault>,
        files_only: bool,
        request: &Request,
    ) -> Result<Sandbox> {
        let decide = |now: &Sandbox| {
            let Captured { uid: snapshot, mut source, .. } = found?;
            let (saved, own) =
                (source.machine.as_ref().map(|it| it.runtime().or_gvisor()), now.runtime());
            if let Some(saved) = saved.filter(|&saved| saved != own) {
                return Err(Refusal::OtherRuntime { saved, own }.into());
            }
            source.with_memory &= !files_only;
            let carried = match source.machine {
                Some(_) if !source.with_memory => Carried::copying(&[Part::Workspace, Part::Root]),
                _ => Carried::all_of(&source),
            };
            let (was_running, was_paused) = (now.has_processes(), now.state == State::Paused);
            let plan = Plan::Restore { snapshot, was_running, was_paused };
            Ok(Some(Intent { snapshot: Some((source, carried)), ..plan.into() }))
        };
        self.change(tenant, id, request, decide).await
    }

    pub(super) async fn finish_restore(
        &self,
        sandbox: &Sandbox,
        snapshot: SnapshotUid,
        before: Rest,
        may_move: bool,
    ) -> Result<Sandbox> {
        let source = sandbox.source.clone().map(|source| source.0).unwrap_or_default();
        let (with_memory, lineage_uids) = (source.with_memory, source.lineages());
        let machine = Proto(machine_after(&sandbox.machine.0, source));
        let restored = Sandbox { machine, ..sandbox.clone() };
        let crashed = match self.roll_back(&restored, snapshot, with_memory).await {
            // It was restored, and ended as its processes were let go.
            Err(error) if error.reason() == Reason::SandboxNotRunning => true,
            Err(error) if error.is_final() => {
                // The host replaces nothing unless it can replace all, so all is as before.
                if let Some(plan) = sandbox.plan.clone().filter(|_| may_move && with_memory)
                    && let Some(moving) = self.go_elsewhere(sandbox, before, plan.0, &error).await?
                {
                    return Ok(moving);
                }
                match before {
                    Rest::Running => {
                        let starting = self.abandon(sandbox, &Plan::Start).await?;
                        self.finish_start(&starting, None, false).await?
                    }
                    _ => self.give_up(sandbox, before.into(), None).await?,
                };
                return Err(error);
            }
            rolled_back => rolled_back.map(|()| false)?,
        };
        let note = RecordRestoreRequest {
            volume_uid: sandbox.volume_uid.into(),
            snapshot_uid: snapshot.into(),
            operation_uid: sandbox.operation.into(),
            lineage_uids,
        };
        self.mesh.volumes().record_restore(note).await?;

        let mut transaction = self.database.pool.begin().await?;
        sandboxes::set_machine(&mut transaction, sandbox.uid, &restored.machine.0).await?;
        let ending = match crashed {
            true => Some(ending(Cause::Crashed, ENDED_MEANWHILE)),
            false => {
                (before != Rest::Stopped).then(|| ending(Cause::Requested, "a caller restored it"))
            }
        };
        let restored = if with_memory || before == Rest::Stopped {
            let state = if with_memory && !crashed { State::Running } else { State::Stopped };
            sandboxes::arrive(&mut *transaction, &restored, state, ending).await?
        } else {
            // An operation of its own: if the start fails, the restore must stay on record as done.
            let start = OperationUid::generate();
            sandboxes::intend(&mut *transaction, &restored, start, &Plan::Start, ending).await?
        };
        transaction.commit().await?;
        if crashed && restored.plan.is_none() {
            Err(Refusal::stopped(&restored).into())
        } else {
            Ok(restored)
        }
    }

    async fn roll_back(
        &self,
        sandbox: &Sandbox,
        snapshot: SnapshotUid,
        memory: bool,
    ) -> Result<()> {
        self.hold(sandbox, snapshot, None).await?;
        if memory {
            return self.launch(sandbox, Memory::Of(snapshot)).await;
        }
        let restore_snapshot_uid = snapshot.into();
        self.halt(sandbox, EnsureStoppedRequest { restore_snapshot_uid, ..Default::default() })
            .await
    }
}

/// The image goes with the root. Limits and variables are part of saved memory, and go with that.
/// The policy goes with neither.
pub(super) fn machine_after(own: &Machine, source: Source) -> Machine {
    let own = own.clone();
    let Some(saved) = source.machine else { return own };
    if !source.with_memory {
        let Machine { image_id, image_digest, image_config, .. } = saved;
        return Machine { image_id, image_digest, image_config, ..own };
    }
    let disk_bytes = own.resources.unwrap_or_default().disk_bytes;
    let resources = saved.resources.map(|saved| Resources { disk_bytes, ..saved });
    let saved = Binding::of(&own).onto(saved);
    Machine { resources, lifecycle: own.lifecycle, host_labels: own.host_labels, ..saved }
}
