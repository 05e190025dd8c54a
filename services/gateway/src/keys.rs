//! Says whose a token is. Redis announces a revocation at once; if that is missed, the cached
//! answer expires in time anyway.

use std::time::{Duration, Instant};

use berth_api::{
    Fault,
    mesh::v1::{AuthenticateRequest, policy_mesh_service_client::PolicyMeshServiceClient},
};
use berth_service::{Authenticate, Caller, Mesh, Tenant, uid::TenantUid};
use http::HeaderMap;
use moka::sync::Cache;
use sha2::{Digest, Sha256};

/// Counted from when the question was asked, so that a slow answer is not trusted for longer.
const TRUSTED_FOR: Duration = Duration::from_secs(4);
const CACHED_KEYS: u64 = 100_000;

pub struct Keys {
    mesh: Mesh,
    known: Cache<[u8; 32], (Caller, Instant)>,
}

impl Keys {
    pub fn new(mesh: Mesh) -> Self {
        let known = Cache::builder().max_capacity(CACHED_KEYS).time_to_live(TRUSTED_FOR).build();
        Self { mesh, known }
    }

    pub fn forget_all(&self) {
        self.known.invalidate_all();
    }
}

#[tonic::async_trait]
impl Authenticate for Keys {
    async fn authenticate(&self, token: &str, _: &HeaderMap) -> Result<Caller, Fault> {
        let hash: [u8; 32] = Sha256::digest(token).into();
        if let Some((caller, asked)) = self.known.get(&hash)
            && asked.elapsed() < TRUSTED_FOR
        {
            return Ok(caller);
        }
        let asked = Instant::now();
        let request = AuthenticateRequest { token_sha256: hash.to_vec().into() };
        let mut policy = PolicyMeshServiceClient::new(self.mesh.policy.clone());
        let owner = policy.authenticate(request).await?.into_inner();
        let caller = match owner.admin {
            true => Caller::Admin,
            false => Caller::Tenant(Tenant {
                uid: TenantUid::parse(&owner.tenant_uid)?,
                id: owner.tenant_id,
            }),
        };
        self.known.insert(hash, (caller.clone(), asked));
        Ok(caller)
    }
}
