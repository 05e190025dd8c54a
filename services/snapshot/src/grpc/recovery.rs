use berth_api::{
    limits,
    mesh::v1::{self as api, recovery_mesh_service_server::RecoveryMeshService},
};
use berth_service::{Call, Reply, reply, uid::TenantUid};

use crate::Snapshots;

#[tonic::async_trait]
impl RecoveryMeshService for Snapshots {
    async fn list_stored_tenants(
        &self,
        _: Call<api::ListStoredTenantsRequest>,
    ) -> Reply<api::ListStoredTenantsResponse> {
        reply(self.stored_tenants().await?)
    }

    async fn recover_records(
        &self,
        call: Call<api::RecoverRecordsRequest>,
    ) -> Reply<api::RecoverRecordsResponse> {
        let tenant = TenantUid::parse(&call.get_ref().tenant_uid)?;
        let mut findings = self.recover_records(tenant).await?;
        let omitted = findings.drain(findings.len().min(limits::FINDINGS)..).count() as u64;
        reply(api::RecoverRecordsResponse { findings, omitted })
    }
}
