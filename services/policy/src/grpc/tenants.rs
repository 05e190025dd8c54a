use berth_api::{
    common::v1::Runtime,
    limits,
    name::{Kind, Name, check_id},
    policy::v1::{self as api, tenant_service_server::TenantService},
};
use berth_service::{Call, Caller, Reply, reply};
use berth_store::{Page, Request, Update};
use secrecy::ExposeSecret;
use uuid::Uuid;

use crate::{
    Policy,
    store::tenants::{self, Settings},
};

/// The scope of the admin's request ids.
const ADMIN: Uuid = Uuid::nil();

#[tonic::async_trait]
impl TenantService for Policy {
    async fn create_tenant(
        &self,
        call: Call<api::CreateTenantRequest>,
    ) -> Reply<api::CreateTenantResponse> {
        let call = call.into_inner();
        let request = Request::new(ADMIN, &call.request_id, "CreateTenant", &call)?;
        let new = call.tenant.unwrap_or_default();
        check_id("tenant_id", &call.tenant_id)?;
        limits::check_labels(&new.labels)?;
        let (tenant, token) =
            self.create_tenant(&call.tenant_id, new.try_into()?, &request).await?;
        let token = token.expose_secret().to_owned();
        reply(api::CreateTenantResponse { tenant: Some(tenant.into()), token })
    }

    async fn get_tenant(&self, call: Call<api::GetTenantRequest>) -> Reply<api::Tenant> {
        let tenant = self.tenant_for(&Caller::of(&call)?, "name", &call.get_ref().name).await?;
        reply(tenants::find(&self.database.pool, &tenant.id).await?.into())
    }

    async fn list_tenants(
        &self,
        call: Call<api::ListTenantsRequest>,
    ) -> Reply<api::ListTenantsResponse> {
        let call = call.into_inner();
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = tenants::list(&self.database.pool, &page).await?;
        let (tenants, next_page_token) = page.finish(rows, |row| row.uid, api::Tenant::from);
        reply(api::ListTenantsResponse { tenants, next_page_token })
    }

    async fn update_tenant(&self, call: Call<api::UpdateTenantRequest>) -> Reply<api::Tenant> {
        let call = call.into_inner();
        let request = Request::new(ADMIN, &call.request_id, "UpdateTenant", &call)?;
        let new = call.tenant.unwrap_or_default();
        let id = Name::parse("tenant.name", &new.name, &[Kind::Tenant])?.id;
        let fields = ["storage_limit_bytes", "quota", "runtime", "residency"];
        let update = Update::new(call.update_mask, &fields, new.etag, new.labels)?;
        let settings = Settings {
            labels: update.labels.clone(),
            storage_limit_bytes: update.field("storage_limit_bytes", new.storage_limit_bytes),
            quota: update.field("quota", new.quota).map(Option::unwrap_or_default),
            runtime: update.field("runtime", new.runtime).map(Runtime::asked).transpose()?,
            residency: update.field("residency", new.residency).map(Option::unwrap_or_default),
        };
        reply(self.update_tenant(id, &update, settings, &request).await?.into())
    }

    async fn delete_tenant(&self, call: Call<api::DeleteTenantRequest>) -> Reply<()> {
        let call = call.into_inner();
        let request = Request::new(ADMIN, &call.request_id, "DeleteTenant", &call)?;
        let id = Name::parse("name", &call.name, &[Kind::Tenant])?.id;
        reply(self.delete_tenant(id, call.force, &request).await?)
    }
}
