//! Tenants' keys: destroying one, and wrapping all with a new master key.

use berth_api::{
    Fault, Reason, mesh::v1::RewrapSecretKeysRequest, snapshot::v1::RewrapKeysResponse,
};
use berth_service::{step, uid::TenantUid};
use berth_store::Result;
use tokio::sync::Mutex;

use super::{Durable, fault};
use crate::{Snapshots, error::Refusal, store::tenants};

impl Snapshots {
    /// The database comes first, so that no upload can commit once the key is gone. A pack that a
    /// host was still sending is deleted by a repeat, or by a collection.
    pub async fn destroy_tenant(&self, tenant: TenantUid) -> Result<()> {
        tenants::destroy(&self.database.pool, tenant).await?;
        let Some(durable) = &self.durable else { return Ok(()) };
        // Its caller gives up and asks again, and must not pile up work.
        let turn = durable.destroying.get(tenant, Mutex::default);
        let _turn = turn.try_lock().map_err(|_| Refusal::Destroying)?;
        step("destroy.begun")?;
        Ok(durable.bucket.destroy(tenant.0).await.map_err(fault)?)
    }

    /// Tries every key, here and in the policy service, and fails if any is left under an older
    /// master key.
    pub async fn rewrap_keys(&self) -> Result<RewrapKeysResponse> {
        let of_secrets = self.mesh.policies().rewrap_secret_keys(RewrapSecretKeysRequest {}).await;
        let mut done = match &self.durable {
            Some(durable) => self.rewrap_stored(durable).await?,
            None => RewrapKeysResponse::default(),
        };
        let of_secrets = match of_secrets.map_err(Fault::from) {
            // A policy service of the last release has no secrets.
            Err(fault) if fault.reason == Reason::UnknownMethod => return Ok(done),
            answer => answer?.into_inner(),
        };
        done.rewrapped += of_secrets.rewrapped;
        done.total += of_secrets.total;
        Ok(done)
    }

    async fn rewrap_stored(&self, durable: &Durable) -> Result<RewrapKeysResponse> {
        let _chore = durable.chores.acquire().await;
        let (mut done, mut failure) = (RewrapKeysResponse::default(), None);
        for tenant in durable.bucket.tenants().await.map_err(fault)? {
            match durable.bucket.rewrap(tenant).await {
                Ok(rewrapped) => {
                    done.rewrapped += u64::from(rewrapped);
                    done.total += 1;
                }
                Err(error @ berth_tree::Error::Store(_)) => return Err(fault(error).into()),
                Err(_) if self.is_destroyed(tenant.into()).await? => {}
                Err(error) => failure = failure.or(Some(fault(error).with("tenant_uid", tenant))),
            }
        }
        failure.map_or(Ok(done), |fault| Err(fault.into()))
    }

    pub(super) async fn is_destroyed(&self, tenant: TenantUid) -> Result<bool> {
        Ok(tenants::get(&self.database.pool, tenant).await?.is_some_and(|tenant| tenant.destroyed))
    }
}
