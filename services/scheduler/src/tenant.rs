//! Which host keeps a tenant's data, and its storage limit there. Each call has the tenant's lock,
//! so a host never ends up with an older limit than the database.

use berth_api::{
    Fault,
    mesh::v1::{EnsureTenantRequest, RemoveTenantRequest},
    name::Kind,
};
use berth_service::uid::TenantUid;
use berth_store::Result;

use crate::{
    Scheduler,
    error::Refusal,
    placement::{self, Candidate},
    store::{hosts, tenants},
};

impl Scheduler {
    /// The tenant's host, ready to take its data.
    pub async fn place(&self, uid: TenantUid) -> Result<String> {
        let pool = &self.database.pool;
        let _lock = self.database.lock(uid).await?;
        let tenant =
            tenants::get(pool, uid).await?.ok_or_else(|| Fault::not_found(Kind::Tenant, uid))?;
        let host = match tenant.host {
            Some(host) => host,
            None => {
                let candidates = self.candidates().await?;
                let host = placement::choose(&candidates).ok_or(Refusal::NoHosts)?;
                tenants::set_host(pool, uid, host).await?;
                host.to_owned()
            }
        };
        self.apply_limit(uid, &host, tenant.storage_limit_bytes).await?;
        Ok(host)
    }

    pub async fn limit(&self, uid: TenantUid, storage_limit_bytes: u64) -> Result<()> {
        let _lock = self.database.lock(uid).await?;
        match tenants::set_limit(&self.database.pool, uid, storage_limit_bytes).await?.host {
            Some(host) => self.apply_limit(uid, &host, storage_limit_bytes).await,
            None => Ok(()),
        }
    }

    pub async fn forget(&self, uid: TenantUid) -> Result<()> {
        let _lock = self.database.lock(uid).await?;
        if let Some(host) =
            tenants::get(&self.database.pool, uid).await?.and_then(|tenant| tenant.host)
        {
            let request = RemoveTenantRequest { tenant_uid: uid.into() };
            self.agent(&host).await?.remove_tenant(request).await?;
        }
        tenants::delete(&self.database.pool, uid).await
    }

    async fn apply_limit(
        &self,
        uid: TenantUid,
        host: &str,
        storage_limit_bytes: u64,
    ) -> Result<()> {
        let request = EnsureTenantRequest { tenant_uid: uid.into(), storage_limit_bytes };
        self.agent(host).await?.ensure_tenant(request).await?;
        Ok(())
    }

    async fn candidates(&self) -> Result<Vec<Candidate>> {
        let hosts = hosts::with_tenant_counts(&self.database.pool).await?;
        let alive = self.redis.alive(hosts.iter().map(|load| load.host.id.as_str())).await;
        let candidates = hosts.into_iter().zip(alive).map(|(load, alive)| Candidate {
            host: load.host.id,
            alive,
            memory_bytes: load.host.memory_bytes,
            tenants: load.tenants,
        });
        Ok(candidates.collect())
    }
}
