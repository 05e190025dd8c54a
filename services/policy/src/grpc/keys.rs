use berth_api::{
    name::Kind,
    policy::v1::{self as api, key_service_server::KeyService},
};
use berth_service::{Call, Caller, Reply, reply};
use berth_store::{Page, Request, time_in};
use secrecy::ExposeSecret;

use super::sandbox_in;
use crate::{
    Policy,
    change::Change,
    store::keys::{self, Limits},
};

#[tonic::async_trait]
impl KeyService for Policy {
    async fn create_key(&self, call: Call<api::CreateKeyRequest>) -> Reply<api::CreateKeyResponse> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let tenant = self.tenant_for(&caller, "parent", &call.parent).await?;
        let request = Request::new(tenant.uid, &call.request_id, "CreateKey", &call)?;
        let new = call.key.unwrap_or_default();
        tenant.check_new(&call.parent, Kind::Key, &call.key_id, &new.labels)?;
        let limits = Limits {
            read_only: new.read_only,
            expire_time: new.expire_time.map(|it| time_in("key.expire_time", it)).transpose()?,
            sandbox_id: sandbox_in(&tenant, "key.sandbox", &new.sandbox)?.map(String::from),
            sandbox_uid: None,
        };
        let change = Change::new(&caller, tenant, request);
        let (key, token) = self.create_key(&change, &call.key_id, &new.labels, limits).await?;
        let token = token.expose_secret().to_owned();
        reply(api::CreateKeyResponse { key: Some(key.describe(&change.tenant)), token })
    }

    async fn get_key(&self, call: Call<api::GetKeyRequest>) -> Reply<api::Key> {
        let (tenant, id) = self.named(&Caller::of(&call)?, &call.get_ref().name, Kind::Key).await?;
        reply(keys::find(&self.database.pool, tenant.uid, id).await?.describe(&tenant))
    }

    async fn list_keys(&self, call: Call<api::ListKeysRequest>) -> Reply<api::ListKeysResponse> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let tenant = self.tenant_for(&caller, "parent", &call.parent).await?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = keys::list(&self.database.pool, tenant.uid, &page).await?;
        let (keys, next_page_token) = page.finish(rows, |row| row.uid, |row| row.describe(&tenant));
        reply(api::ListKeysResponse { keys, next_page_token })
    }

    async fn delete_key(&self, call: Call<api::DeleteKeyRequest>) -> Reply<()> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let (tenant, id) = self.named(&caller, &call.name, Kind::Key).await?;
        let request = Request::new(tenant.uid, &call.request_id, "DeleteKey", &call)?;
        reply(self.revoke_key(&Change::new(&caller, tenant, request), id).await?)
    }
}
