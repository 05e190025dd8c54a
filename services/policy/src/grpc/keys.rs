use berth_api::{
    name::{Kind, Name},
    policy::v1::{self as api, key_service_server::KeyService},
};
use berth_service::{Call, Caller, Reply, Tenant, reply};
use berth_store::{Page, Request, Result, timestamp};
use secrecy::ExposeSecret;

use crate::{
    Policy,
    store::keys::{self, Key},
};

#[tonic::async_trait]
impl KeyService for Policy {
    async fn create_key(&self, call: Call<api::CreateKeyRequest>) -> Reply<api::CreateKeyResponse> {
        let tenant = self.tenant_for(Caller::of(&call)?, "parent", &call.get_ref().parent).await?;
        let call = call.into_inner();
        let request = Request::new(tenant.uid, &call.request_id, "CreateKey", &call)?;
        let labels = call.key.unwrap_or_default().labels;
        tenant.check_new(&call.parent, Kind::Key, &call.key_id, &labels)?;
        let (key, token) = self.create_key(&tenant, &call.key_id, &labels, &request).await?;
        let token = token.expose_secret().to_owned();
        reply(api::CreateKeyResponse { key: Some(convert(&tenant, key)), token })
    }

    async fn get_key(&self, call: Call<api::GetKeyRequest>) -> Reply<api::Key> {
        let (tenant, id) = self.key_named(Caller::of(&call)?, &call.get_ref().name).await?;
        reply(convert(&tenant, keys::find(&self.database.pool, tenant.uid, id).await?))
    }

    async fn list_keys(&self, call: Call<api::ListKeysRequest>) -> Reply<api::ListKeysResponse> {
        let tenant = self.tenant_for(Caller::of(&call)?, "parent", &call.get_ref().parent).await?;
        let call = call.into_inner();
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = keys::list(&self.database.pool, tenant.uid, &page).await?;
        let (keys, next_page_token) = page.finish(rows, |key| key.uid, |key| convert(&tenant, key));
        reply(api::ListKeysResponse { keys, next_page_token })
    }

    async fn delete_key(&self, call: Call<api::DeleteKeyRequest>) -> Reply<()> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let (tenant, id) = self.key_named(caller, &call.name).await?;
        let request = Request::new(tenant.uid, &call.request_id, "DeleteKey", &call)?;
        reply(self.revoke_key(&tenant, id, &request).await?)
    }
}

impl Policy {
    async fn key_named<'a>(&self, caller: Caller, name: &'a str) -> Result<(Tenant, &'a str)> {
        let tenant = match caller {
            Caller::Tenant(tenant) => tenant,
            admin => {
                let named = Name::parse("name", name, &[Kind::Key])?.tenant;
                self.tenant_for(admin, "name", named.unwrap_or_default()).await?
            }
        };
        let id = tenant.id_in("name", name, Kind::Key)?;
        Ok((tenant, id))
    }
}

fn convert(tenant: &Tenant, key: Key) -> api::Key {
    api::Key {
        name: tenant.name(Kind::Key, &key.id),
        uid: key.uid.into(),
        labels: key.labels.0,
        create_time: timestamp(key.create_time),
    }
}
