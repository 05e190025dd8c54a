mod keys;
mod mesh;
mod tenants;

use berth_api::{
    mesh::v1::policy_mesh_service_server::{self, PolicyMeshServiceServer},
    policy::v1::{
        key_service_server::{self, KeyServiceServer},
        tenant_service_server::{self, TenantServiceServer},
    },
};
use tonic::service::Routes;

use crate::Policy;

pub const SERVICES: &[&str] = &[
    tenant_service_server::SERVICE_NAME,
    key_service_server::SERVICE_NAME,
    policy_mesh_service_server::SERVICE_NAME,
];

pub fn routes(policy: Policy) -> Routes {
    Routes::new(TenantServiceServer::new(policy.clone()))
        .add_service(KeyServiceServer::new(policy.clone()))
        .add_service(PolicyMeshServiceServer::new(policy))
}
