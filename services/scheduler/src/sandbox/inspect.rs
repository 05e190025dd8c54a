//! What the rest of the mesh asks about a sandbox. One in transition is waited for, and one that is
//! cut off is recovered, so that callers see only the running, the paused and the stopped.

use berth_api::{
    common::v1::Runtime,
    mesh::v1::{InspectVolumeRequest, Source, TakePointRequest, route_sandbox_request::IfPaused},
};
use berth_service::uid::TenantUid;
use berth_store::Result;

use crate::{
    Scheduler,
    error::Refusal,
    placement::Candidate,
    store::{
        hosts::Host,
        sandboxes::{self, Plan, Sandbox, State},
    },
};

impl Scheduler {
    /// The host that runs a sandbox.
    pub async fn route(&self, tenant: TenantUid, id: &str, if_paused: IfPaused) -> Result<Host> {
        let needs_host = |sandbox: &Sandbox| match sandbox.state {
            State::Paused => if_paused != IfPaused::Refuse,
            state => state == State::Running,
        };
        let sandbox = match if_paused {
            IfPaused::Wake => match self.find_settled(tenant, id).await? {
                (paused, lock) if paused.state == State::Paused && paused.is_cut_off() => {
                    self.recover(paused, Some(Plan::Resume), &lock).await?
                }
                (paused, lock) if paused.state == State::Paused => {
                    self.carry_out(&paused, Plan::Resume, &lock).await?
                }
                (running, lock) if needs_host(&running) => {
                    self.recover(running, None, &lock).await?
                }
                (sandbox, _) => sandbox,
            },
            _ => self.find_stable(tenant, id, needs_host).await?,
        };
        match sandbox.state {
            _ if needs_host(&sandbox) => self.reachable(&sandbox.host).await,
            State::Paused => Err(Refusal::Paused(sandbox.id).into()),
            _ => Err(Refusal::stopped(&sandbox).into()),
        }
    }

    pub async fn describe(&self, tenant: TenantUid, id: &str) -> Result<Source> {
        self.source_of(&self.find_stable(tenant, id, |_| true).await?).await
    }

    /// [`Self::describe`], for work that nobody waits for: that is no reason to go back to a point.
    pub async fn describe_in_place(&self, tenant: TenantUid, id: &str) -> Result<Source> {
        match self.find_stable(tenant, id, |_| false).await? {
            sandbox if sandbox.is_cut_off() => Err(Refusal::HostLost(sandbox.host).into()),
            sandbox => self.source_of(&sandbox).await,
        }
    }

    /// Returns once a sandbox that was just stopped or paused is durable. It keeps the lock, so that
    /// the point is of the sandbox as it was left, or later.
    pub async fn make_durable(&self, left: &Sandbox) -> Result<Sandbox> {
        let _slot = self.awaited_points.take(left.tenant_uid).await;
        let (sandbox, lock) = self.find_settled(left.tenant_uid, &left.id).await?;
        if sandbox.uid != left.uid {
            return Err(Refusal::Vanished(sandbox.id).into());
        }
        // Going back to an older point is not what was asked for.
        if sandbox.is_cut_off() {
            return Err(Refusal::HostLost(sandbox.host).into());
        }
        self.take_point(&sandbox).await?;
        drop(lock);
        Ok(sandbox)
    }

    /// The caller has the sandbox's lock.
    pub(super) async fn take_point(&self, sandbox: &Sandbox) -> Result<()> {
        let request = TakePointRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            volume_uid: sandbox.volume_uid.into(),
            host: sandbox.host.clone(),
            source: Some(self.source_of(sandbox).await?),
        };
        Ok(self.mesh.snapshots().take_point(request).await.map(drop)?)
    }

    /// Empty for a host that this replica has yet to hear of.
    pub fn runtime_version(&self, host: &str, runtime: Runtime) -> String {
        let version =
            |host: &Candidate| host.traits.engine(runtime).map(|(version, _)| version.to_owned());
        self.fleet.peek(host, version).flatten().unwrap_or_default()
    }

    /// `DescribeVolume` might ask about this sandbox in turn.
    async fn source_of(&self, sandbox: &Sandbox) -> Result<Source> {
        let request = InspectVolumeRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            volume_uid: sandbox.volume_uid.into(),
        };
        Ok(Source {
            sandbox_uid: sandbox.uid.into(),
            sandbox_id: sandbox.id.clone(),
            machine: Some(sandbox.machine.0.clone()),
            runtime_version: self.runtime_version(&sandbox.host, sandbox.runtime()),
            ..self.mesh.volumes().inspect_volume(request).await?.into_inner()
        })
    }

    /// Takes the lock only if there is a plan to finish, or a sandbox that is `needed` to recover.
    async fn find_stable(
        &self,
        tenant: TenantUid,
        id: &str,
        needed: impl Fn(&Sandbox) -> bool,
    ) -> Result<Sandbox> {
        let sandbox = sandboxes::find(&self.database.pool, tenant, id).await?;
        if sandbox.plan.is_none() && !(sandbox.is_cut_off() && needed(&sandbox)) {
            return Ok(sandbox);
        }
        let (sandbox, lock) = self.find_settled(tenant, id).await?;
        if needed(&sandbox) { self.recover(sandbox, None, &lock).await } else { Ok(sandbox) }
    }
}
