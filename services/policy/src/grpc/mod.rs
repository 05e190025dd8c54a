mod audit;
mod effects;
mod joins;
mod keys;
mod mesh;
mod policies;
mod previews;
mod regions;
mod secrets;
mod tenants;
mod workflows;

use berth_api::{
    Fault,
    mesh::v1::{
        account_peer_service_server::{self, AccountPeerServiceServer},
        policy_mesh_service_server::{self, PolicyMeshServiceServer},
    },
    name::{Kind, Name},
    policy::v1::{
        audit_service_server::{self, AuditServiceServer},
        effect_service_server::{self, EffectServiceServer},
        join_service_server::{self, JoinServiceServer},
        key_service_server::{self, KeyServiceServer},
        policy_service_server::{self, PolicyServiceServer},
        preview_service_server::{self, PreviewServiceServer},
        region_service_server::{self, RegionServiceServer},
        secret_service_server::{self, SecretServiceServer},
        tenant_service_server::{self, TenantServiceServer},
        workflow_service_server::{self, WorkflowServiceServer},
    },
};
use berth_service::{Call, Caller, Tenant};
use berth_store::{Request, Result};
use prost::Message;
use tonic::service::Routes;

use crate::{Policy, change::Change, store};

pub const SERVICES: &[&str] = &[
    tenant_service_server::SERVICE_NAME,
    key_service_server::SERVICE_NAME,
    policy_service_server::SERVICE_NAME,
    secret_service_server::SERVICE_NAME,
    preview_service_server::SERVICE_NAME,
    audit_service_server::SERVICE_NAME,
    effect_service_server::SERVICE_NAME,
    workflow_service_server::SERVICE_NAME,
    join_service_server::SERVICE_NAME,
    region_service_server::SERVICE_NAME,
    account_peer_service_server::SERVICE_NAME,
    policy_mesh_service_server::SERVICE_NAME,
];

pub fn routes(policy: Policy) -> Routes {
    Routes::new(TenantServiceServer::new(policy.clone()))
        .add_service(KeyServiceServer::new(policy.clone()))
        .add_service(PolicyServiceServer::new(policy.clone()))
        .add_service(SecretServiceServer::new(policy.clone()))
        .add_service(PreviewServiceServer::new(policy.clone()))
        .add_service(AuditServiceServer::new(policy.clone()))
        .add_service(EffectServiceServer::new(policy.clone()))
        .add_service(WorkflowServiceServer::new(policy.clone()))
        .add_service(JoinServiceServer::new(policy.clone()))
        .add_service(RegionServiceServer::new(policy.clone()))
        .add_service(AccountPeerServiceServer::new(policy.clone()))
        .add_service(PolicyMeshServiceServer::new(policy))
}

impl Policy {
    /// The tenant that a call is about: the caller itself, or the one that the admin names.
    async fn tenant_for(&self, caller: &Caller, field: &str, name: &str) -> Result<Tenant> {
        if let Caller::Tenant(tenant) = caller {
            tenant.check_parent(name)?;
            return Ok(tenant.clone());
        }
        if name.is_empty() {
            return Err(Fault::invalid(field, "the admin must name the tenant").into());
        }
        let id = Name::parse(field, name, &[Kind::Tenant])?.id;
        Ok(store::tenants::find(&self.database.pool, id).await?.identity())
    }

    /// The tenant and the id in a request's `name`.
    async fn named<'a>(
        &self,
        caller: &Caller,
        name: &'a str,
        kind: Kind,
    ) -> Result<(Tenant, &'a str)> {
        let tenant = match caller {
            Caller::Tenant(tenant) => tenant.clone(),
            admin => {
                let named = Name::parse("name", name, &[kind])?.tenant;
                self.tenant_for(admin, "name", named.unwrap_or_default()).await?
            }
        };
        let id = tenant.id_in("name", name, kind)?;
        Ok((tenant, id))
    }
}

/// A change that a tenant asks for.
fn change_by<T: Message>(
    call: Call<T>,
    method: &str,
    id: impl Fn(&T) -> &str,
) -> Result<(Change, T), Fault> {
    let caller = Caller::of(&call)?;
    let (tenant, call) = Tenant::of(call)?;
    let request = Request::new(tenant.uid, id(&call), method, &call)?;
    Ok((Change::new(&caller, tenant, request), call))
}

/// The id in a field that may name a sandbox.
fn sandbox_in<'a>(tenant: &Tenant, field: &str, name: &'a str) -> Result<Option<&'a str>, Fault> {
    (!name.is_empty()).then(|| tenant.id_in(field, name, Kind::Sandbox)).transpose()
}
