use berth_api::{
    Fault,
    name::Kind,
    policy::v1::{self as api, secret_service_server::SecretService},
};
use berth_service::{Call, Caller, Reply, Tenant, reply};
use berth_store::{Page, Request, timestamp};

use crate::{
    Policy,
    change::Change,
    secret::VALUE_BYTES,
    store::secrets::{self, Secret},
};

#[tonic::async_trait]
impl SecretService for Policy {
    async fn set_secret(&self, call: Call<api::SetSecretRequest>) -> Reply<api::Secret> {
        let (caller, mut call) = (Caller::of(&call)?, call.into_inner());
        let tenant = self.tenant_for(&caller, "parent", &call.parent).await?;
        tenant.check_new(&call.parent, Kind::Secret, &call.secret_id, &call.labels)?;
        if !(1..=VALUE_BYTES).contains(&call.value.len()) {
            return Err(Fault::invalid("value", "must be from 1 byte to 64 KiB").into());
        }
        let key = self.tenant_key(tenant.uid).await?;
        // A request's plain hash is stored, and would let guesses at the value be tested.
        let fingerprint = key.fingerprint(&call.value).to_vec().into();
        let value = std::mem::replace(&mut call.value, fingerprint);
        let request = Request::new(tenant.uid, &call.request_id, "SetSecret", &call)?;
        let change = Change::new(&caller, tenant, request);
        let labels = Some(&call.labels).filter(|labels| !labels.is_empty());
        let secret = self.set_secret(&change, &key, &call.secret_id, &value, labels).await?;
        reply(convert(&change.tenant, secret))
    }

    async fn get_secret(&self, call: Call<api::GetSecretRequest>) -> Reply<api::Secret> {
        let (tenant, id) =
            self.named(&Caller::of(&call)?, &call.get_ref().name, Kind::Secret).await?;
        reply(convert(&tenant, secrets::find(&self.database.pool, tenant.uid, id).await?))
    }

    async fn list_secrets(
        &self,
        call: Call<api::ListSecretsRequest>,
    ) -> Reply<api::ListSecretsResponse> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let tenant = self.tenant_for(&caller, "parent", &call.parent).await?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = secrets::list(&self.database.pool, tenant.uid, &page).await?;
        let (secrets, next_page_token) =
            page.finish(rows, |row| row.uid, |row| convert(&tenant, row));
        reply(api::ListSecretsResponse { secrets, next_page_token })
    }

    async fn delete_secret(&self, call: Call<api::DeleteSecretRequest>) -> Reply<()> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let (tenant, id) = self.named(&caller, &call.name, Kind::Secret).await?;
        let request = Request::new(tenant.uid, &call.request_id, "DeleteSecret", &call)?;
        reply(self.revoke_secret(&Change::new(&caller, tenant, request), id).await?)
    }
}

fn convert(tenant: &Tenant, secret: Secret) -> api::Secret {
    api::Secret {
        name: tenant.name(Kind::Secret, &secret.id),
        uid: secret.uid.into(),
        labels: secret.labels.0,
        create_time: timestamp(secret.create_time),
        version: secret.version.cast_unsigned(),
        update_time: timestamp(secret.update_time),
    }
}
