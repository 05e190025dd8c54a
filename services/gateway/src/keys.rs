//! Says whose a token is. Redis announces a revocation at once; if that is missed, the remembered
//! answer expires in time anyway.

use std::time::Duration;

use berth_api::{
    Fault,
    mesh::v1::{AuthenticateRequest, policy_mesh_service_client::PolicyMeshServiceClient},
};
use berth_service::{Authenticate, Caller, Mesh, Tenant, uid::TenantUid};
use http::HeaderMap;
use sha2::{Digest, Sha256};

use crate::memo::Memo;

const TRUSTED_FOR: Duration = Duration::from_secs(4);

pub struct Keys {
    mesh: Mesh,
    pub known: Memo<[u8; 32], Caller>,
}

impl Keys {
    pub fn new(mesh: Mesh) -> Self {
        Self { mesh, known: Memo::new(TRUSTED_FOR) }
    }

    async fn ask(&self, hash: &[u8]) -> Result<Caller, Fault> {
        let request = AuthenticateRequest { token_sha256: hash.to_vec().into() };
        let mut policy = PolicyMeshServiceClient::new(self.mesh.policy.clone());
        let owner = policy.authenticate(request).await?.into_inner();
        if owner.admin {
            return Ok(Caller::Admin);
        }
        Ok(Caller::Tenant(Tenant {
            uid: TenantUid::parse(&owner.tenant_uid)?,
            id: owner.tenant_id,
        }))
    }
}

#[tonic::async_trait]
impl Authenticate for Keys {
    async fn authenticate(&self, token: &str, _: &HeaderMap) -> Result<Caller, Fault> {
        let hash = Sha256::digest(token).into();
        self.known.get(&hash, self.ask(&hash)).await
    }
}
