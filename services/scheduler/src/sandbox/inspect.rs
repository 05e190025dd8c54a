//! What the rest of the mesh asks about a sandbox. One in transition is waited for, so that callers
//! see only the running and the stopped.

use berth_api::mesh::v1::{DescribeVolumeRequest, Source};
use berth_service::uid::TenantUid;
use berth_store::Result;

use crate::{
    Scheduler,
    error::Refusal,
    store::{
        hosts::{self, Host},
        sandboxes::{self, Sandbox, State},
    },
};

impl Scheduler {
    /// The host that runs a sandbox.
    pub async fn route(&self, tenant: TenantUid, id: &str) -> Result<Host> {
        let sandbox = self.find_stable(tenant, id).await?;
        if sandbox.state != State::Running {
            let why = sandbox.last_ending.map(|ending| ending.0.message).unwrap_or_default();
            return Err(Refusal::Stopped { sandbox: sandbox.id, why }.into());
        }
        hosts::find(&self.database.pool, &sandbox.host).await
    }

    pub async fn describe(&self, tenant: TenantUid, id: &str) -> Result<Source> {
        let sandbox = self.find_stable(tenant, id).await?;
        Ok(Source {
            sandbox_uid: sandbox.uid.into(),
            sandbox_id: sandbox.id,
            machine: Some(sandbox.machine.0),
            ..self.describe_volume(tenant, &sandbox.volume_id).await?
        })
    }

    pub(super) async fn describe_volume(&self, tenant: TenantUid, id: &str) -> Result<Source> {
        let request = DescribeVolumeRequest { tenant_uid: tenant.into(), volume_id: id.into() };
        Ok(self.mesh.volumes().describe_volume(request).await?.into_inner())
    }

    async fn find_stable(&self, tenant: TenantUid, id: &str) -> Result<Sandbox> {
        match sandboxes::find(&self.database.pool, tenant, id).await? {
            sandbox if sandbox.plan.is_none() => Ok(sandbox),
            _ => Ok(self.find_settled(tenant, id).await?.0),
        }
    }
}
