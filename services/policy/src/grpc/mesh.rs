use berth_api::mesh::v1::{
    AuthenticateRequest, AuthenticateResponse, policy_mesh_service_server::PolicyMeshService,
};
use berth_service::{Call, Caller, Reply, reply};

use crate::Policy;

#[tonic::async_trait]
impl PolicyMeshService for Policy {
    async fn authenticate(&self, call: Call<AuthenticateRequest>) -> Reply<AuthenticateResponse> {
        reply(match self.authenticate(&call.get_ref().token_sha256).await? {
            Caller::Tenant(tenant) => AuthenticateResponse {
                admin: false,
                tenant_uid: tenant.uid.into(),
                tenant_id: tenant.id,
            },
            caller => AuthenticateResponse { admin: caller == Caller::Admin, ..Default::default() },
        })
    }
}
