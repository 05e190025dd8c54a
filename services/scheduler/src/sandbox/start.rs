//! Starting. A sandbox that cannot start here or on another host is left stopped, with the cause as
//! its ending.

use berth_api::{
    Reason,
    mesh::v1::{
        AttachVolumeRequest, AttachVolumeResponse, EnsureRevivedRequest, EnsureRunningRequest,
        Files, NewVolume, RelocateVolumeRequest, files::Owner,
    },
    scheduler::v1::ending::Cause,
};
use berth_service::uid::{SnapshotUid, TenantUid};
use berth_store::{Error, Request, Result};

use super::ending;
use crate::{
    Scheduler,
    error::Refusal,
    placement::try_later,
    store::sandboxes::{self, Plan, Rest, Sandbox, State},
};

/// What a sandbox's processes come from.
#[derive(Clone, Copy)]
pub(super) enum Memory {
    Fresh,
    OfPause,
    Of(SnapshotUid),
}

impl Scheduler {
    /// Asks the host even about a sandbox that is said to run, whose ending may be on its way.
    pub async fn start(&self, tenant: TenantUid, id: &str, request: &Request) -> Result<Sandbox> {
        let decide = |now: &Sandbox| {
            Ok(match now.state {
                State::Paused => Some(Plan::Resume.into()),
                State::Running if now.is_cut_off() => None,
                _ => Some(Plan::Start.into()),
            })
        };
        self.change(tenant, id, request, decide).await
    }

    pub(super) async fn finish_start(
        &self,
        sandbox: &Sandbox,
        then: Option<Plan>,
        may_move: bool,
    ) -> Result<Sandbox> {
        let pool = &self.database.pool;
        let error = match (self.launch(sandbox, Memory::Fresh).await, then) {
            (Ok(()), None) => return sandboxes::arrive(pool, sandbox, State::Running, None).await,
            (Ok(()), Some(then)) => {
                return sandboxes::intend(pool, sandbox, sandbox.operation, &then, None).await;
            }
            (Err(error), _) if error.is_final() => error,
            (Err(error), _) => return Err(error),
        };
        // If the lock was lost, another attempt may have started it. A new revision lets only one count.
        let plan = sandbox.plan.clone().map_or(Plan::Start, |plan| plan.0);
        let sandbox = &sandboxes::intend(pool, sandbox, sandbox.operation, &plan, None).await?;
        self.halt(sandbox, Default::default()).await?;
        if may_move
            && let Some(moving) =
                self.go_elsewhere(sandbox, Rest::Stopped, Plan::Start, &error).await?
        {
            return Ok(moving);
        }
        let ending = ending(Cause::StartFailed, error.to_string());
        self.give_up(sandbox, State::Stopped, Some(ending)).await?;
        Err(error)
    }

    /// [`Self::launch`], after which the sandbox is `Running`.
    pub(super) async fn run(&self, sandbox: &Sandbox, memory: Memory) -> Result<Sandbox> {
        self.launch(sandbox, memory).await?;
        sandboxes::arrive(&self.database.pool, sandbox, State::Running, None).await
    }

    /// Takes the volume under a new generation and has the host run the sandbox.
    pub(super) async fn launch(&self, sandbox: &Sandbox, memory: Memory) -> Result<()> {
        let attached = self.attach(sandbox, None).await?;
        self.launch_attached(sandbox, attached, None, memory).await
    }

    /// A new sandbox says what to make its `root` from.
    pub(super) async fn launch_attached(
        &self,
        sandbox: &Sandbox,
        AttachVolumeResponse { generation, gate, .. }: AttachVolumeResponse,
        root: Option<Owner>,
        memory: Memory,
    ) -> Result<()> {
        let request = EnsureRunningRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            tenant_id: sandbox.tenant_id.clone(),
            sandbox_uid: sandbox.uid.into(),
            sandbox_id: sandbox.id.clone(),
            revision: sandbox.revision,
            machine: Some(sandbox.machine.0.clone()),
            volume_uid: sandbox.volume_uid.into(),
            volume_id: sandbox.volume_id.clone(),
            generation,
            gate,
            root_source: root.map(|owner| Files { owner: Some(owner) }),
        };
        let host = self.reachable(&sandbox.host).await?;
        // An older agent would not even see the runtime, the policy or the mounts.
        if host.traits.engine(sandbox.runtime()).is_none() {
            return Err(Refusal::NoRuntime(host.id, sandbox.runtime()).into());
        } else if !sandbox.machine.0.policy_uid.is_empty() && !host.traits.policies {
            return Err(Refusal::NoPolicies(host.id).into());
        } else if !sandbox.machine.0.mounts.is_empty() && host.traits.mount_drivers.is_empty() {
            return Err(Refusal::NoDrivers(host.id).into());
        }
        let mut host = self.agent_at(&host)?;
        let launched = match memory {
            Memory::Fresh => host.ensure_running(request).await,
            Memory::OfPause | Memory::Of(_) => {
                let snapshot_uid =
                    if let Memory::Of(uid) = memory { uid.into() } else { "".into() };
                host.ensure_revived(EnsureRevivedRequest { sandbox: Some(request), snapshot_uid })
                    .await
            }
        };
        launched.map(drop).map_err(|status| match Error::from(status) {
            Error::Fault(full) if full.reason == Reason::NoCapacity => try_later(full).into(),
            error => error,
        })
    }

    /// Gives the volume a new generation. A new sandbox has it brought from wherever it is: only
    /// once attached does it stay put.
    pub(super) async fn attach(
        &self,
        sandbox: &Sandbox,
        create: Option<NewVolume>,
    ) -> Result<AttachVolumeResponse> {
        let attach = AttachVolumeRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            volume_uid: sandbox.volume_uid.into(),
            volume_id: sandbox.volume_id.clone(),
            sandbox_uid: sandbox.uid.into(),
            sandbox_id: sandbox.id.clone(),
            create,
        };
        let mut volumes = self.mesh.volumes();
        let mut attached = volumes.attach_volume(attach.clone()).await?.into_inner();
        // An older volume service does not say, and moves nothing.
        let elsewhere = |host: &str| !host.is_empty() && host != sandbox.host;
        if elsewhere(&attached.host) && sandbox.state == State::Creating {
            let relocate = RelocateVolumeRequest {
                tenant_uid: sandbox.tenant_uid.into(),
                volume_uid: sandbox.volume_uid.into(),
                operation_uid: sandbox.operation.into(),
                host: sandbox.host.clone(),
                ..Default::default()
            };
            volumes.relocate_volume(relocate).await?;
            attached = volumes.attach_volume(attach).await?.into_inner();
        }
        if elsewhere(&attached.host) {
            // Whatever this host has of it is out of date.
            let problem = format!("volume \"{}\" is on another host", sandbox.volume_id);
            return Err(Reason::FilesMissing.because(problem).into());
        }
        Ok(attached)
    }
}
