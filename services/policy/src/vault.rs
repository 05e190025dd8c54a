//! A tenant's key for secrets, and its root authority. Both are made on first use, and deleted in
//! the transaction that deletes the tenant. The key is stored only wrapped by a master key.

use berth_api::{Fault, mesh::v1::RewrapSecretKeysResponse, name::Kind};
use berth_keys::{MasterKeys, Purpose::Secrets, TenantKey};
use berth_service::uid::TenantUid;
use berth_store::Result;
use time::OffsetDateTime;

use crate::{
    Policy,
    authority::Authority,
    error::Refusal,
    store::vaults::{self, Vault},
};

const ROOT_KEY: &str = "the key of the root authority";

impl Policy {
    fn masters(&self) -> Result<&MasterKeys, Refusal> {
        self.masters.as_ref().ok_or(Refusal::NoMasterKey)
    }

    pub async fn vault(&self, tenant: TenantUid) -> Result<Vault> {
        let pool = &self.database.pool;
        if let Some(vault) = vaults::get(pool, tenant).await? {
            return Ok(vault);
        }
        let (masters, key) = (self.masters()?, TenantKey::generate());
        let root = Authority::root(tenant, OffsetDateTime::now_utc()).map_err(Refusal::from)?;
        let new = Vault {
            tenant_uid: tenant,
            wrapped_key: masters.wrap(tenant.0, Secrets, &key),
            root_certificate: root.certificate.into(),
            sealed_root_key: key.seal(ROOT_KEY, &root.key),
        };
        vaults::offer(pool, &new).await?;
        Ok(vaults::get(pool, tenant)
            .await?
            .ok_or_else(|| Fault::not_found(Kind::Tenant, tenant))?)
    }

    pub async fn tenant_key(&self, tenant: TenantUid) -> Result<TenantKey> {
        Ok(self.unlock(&self.vault(tenant).await?)?)
    }

    pub fn unlock(&self, vault: &Vault) -> Result<TenantKey, Refusal> {
        Ok(self.masters()?.unwrap(vault.tenant_uid.0, Secrets, &vault.wrapped_key)?)
    }

    /// Tries every key, and fails if any is left under an older master key.
    pub async fn rewrap_keys(&self) -> Result<RewrapSecretKeysResponse> {
        let (mut done, mut failure) = (RewrapSecretKeysResponse::default(), None);
        let mut after = TenantUid(uuid::Uuid::nil());
        while let page = vaults::after(&self.database.pool, after).await?
            && let Some(last) = page.last()
        {
            after = last.tenant_uid;
            for vault in &page {
                let (masters, tenant) = (self.masters()?, vault.tenant_uid);
                done.total += 1;
                if masters.is_current(&vault.wrapped_key) {
                    continue;
                }
                match self.unlock(vault) {
                    Ok(key) => {
                        let wrapped = masters.wrap(tenant.0, Secrets, &key);
                        vaults::rewrap(&self.database.pool, tenant, &wrapped).await?;
                        done.rewrapped += 1;
                    }
                    Err(refusal) => failure = Some(Fault::from(refusal).with("tenant_uid", tenant)),
                }
            }
        }
        failure.map_or(Ok(done), |fault| Err(fault.into()))
    }
}

impl Vault {
    pub fn root(&self, key: &TenantKey) -> Result<Authority, Refusal> {
        let key = key.open(ROOT_KEY, &self.sealed_root_key)?.into();
        Ok(Authority { certificate: self.root_certificate.clone().into(), key })
    }
}
