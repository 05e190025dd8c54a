//! Starting. A sandbox that cannot start is left stopped, with the cause as its ending.

use berth_api::{
    mesh::v1::{AttachVolumeRequest, EnsureRunningRequest, Files, NewVolume, files::Owner},
    scheduler::v1::ending::Cause,
};
use berth_service::uid::TenantUid;
use berth_store::{Request, Result};

use super::ending;
use crate::{
    Scheduler,
    store::sandboxes::{self, Plan, Sandbox, State},
};

impl Scheduler {
    /// Asks the host even about a sandbox that is said to run, whose ending may be on its way.
    pub async fn start(&self, tenant: TenantUid, id: &str, request: &Request) -> Result<Sandbox> {
        self.change(tenant, id, request, |_| Ok((Plan::Start, None))).await
    }

    pub(super) async fn finish_start(&self, sandbox: &Sandbox) -> Result<Sandbox> {
        let error = match self.run(sandbox, None, None).await {
            Err(error) if error.is_final() => error,
            started => return started,
        };
        self.halt(sandbox, Default::default()).await?;
        let ending = ending(Cause::StartFailed, error.to_string());
        let mut transaction = self.database.pool.begin().await?;
        Request::forget(&mut transaction, sandbox.operation).await?;
        sandboxes::arrive(&mut *transaction, sandbox, State::Stopped, Some(ending)).await?;
        transaction.commit().await?;
        Err(error)
    }

    /// Takes the volume under a new generation and has the host run the sandbox. A new sandbox says
    /// what to make its volume and root from.
    pub(super) async fn run(
        &self,
        sandbox: &Sandbox,
        volume: Option<NewVolume>,
        root: Option<Owner>,
    ) -> Result<Sandbox> {
        let attach = AttachVolumeRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            volume_uid: sandbox.volume_uid.into(),
            volume_id: sandbox.volume_id.clone(),
            sandbox_uid: sandbox.uid.into(),
            sandbox_id: sandbox.id.clone(),
            create: volume,
        };
        let attached = self.mesh.volumes().attach_volume(attach).await?.into_inner();
        let request = EnsureRunningRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            tenant_id: sandbox.tenant_id.clone(),
            sandbox_uid: sandbox.uid.into(),
            sandbox_id: sandbox.id.clone(),
            revision: sandbox.revision,
            machine: Some(sandbox.machine.0.clone()),
            volume_uid: sandbox.volume_uid.into(),
            volume_id: sandbox.volume_id.clone(),
            generation: attached.generation,
            root_source: root.map(|owner| Files { owner: Some(owner) }),
        };
        self.agent(&sandbox.host).await?.ensure_running(request).await?;
        sandboxes::arrive(&self.database.pool, sandbox, State::Running, None).await
    }
}
