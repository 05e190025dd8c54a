//! What the scheduler says of a sandbox. Nothing that a host says of itself is believed.

use berth_api::{
    Fault,
    mesh::v1::{Binding, DescribeBindingRequest},
};
use berth_service::uid::{SandboxUid, TenantUid};

use crate::{Policy, error::Refusal};

/// A host's word that it runs a sandbox.
#[derive(Clone)]
pub struct Claim {
    pub host: String,
    pub tenant: TenantUid,
    pub sandbox: SandboxUid,
}

impl Policy {
    /// The uid of the sandbox that has this id now.
    pub async fn sandbox_uid(&self, tenant: TenantUid, id: &str) -> Result<SandboxUid, Fault> {
        let request = DescribeBindingRequest {
            tenant_uid: tenant.into(),
            sandbox_id: id.into(),
            ..Default::default()
        };
        let binding = self.mesh.scheduler().describe_binding(request).await?;
        SandboxUid::parse(&binding.get_ref().sandbox_uid)
    }

    pub async fn confirm(&self, claim: &Claim) -> Result<Binding, Fault> {
        let request = DescribeBindingRequest {
            tenant_uid: claim.tenant.into(),
            sandbox_uid: claim.sandbox.into(),
            ..Default::default()
        };
        let binding = self.mesh.scheduler().describe_binding(request).await?.into_inner();
        match binding.hosts.contains(&claim.host) {
            true => Ok(binding),
            false => Err(Refusal::OtherHost(claim.host.clone()).into()),
        }
    }
}
