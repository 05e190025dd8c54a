//! Which hosts have a tenant, and its storage limit on each. A host is given a limit under the lock
//! on that pair's row, so it never ends up with an older one than the database. One that does not
//! answer stays marked, and gets it from the reconciler.

use berth_api::{
    Fault,
    common::v1::{Quota, Runtime},
    mesh::v1::{EnsureTenantRequest, RemoveTenantRequest, discard_files_request::Removal},
    name::Kind,
};
use berth_service::{Shared, uid::TenantUid};
use berth_store::Result;
use futures::StreamExt;
use tokio::sync::{Mutex, Semaphore};

use crate::{
    Scheduler,
    error::Refusal,
    fleet::Chosen,
    placement::Need,
    quota,
    store::{
        discards,
        hosts::{self, Host},
        tenants,
    },
};

const HOSTS_AT_ONCE: usize = 6;

/// Giving a limit keeps a connection to the database while the host answers. So only a few hosts get
/// one at a time, one each, and a host that hangs cannot take the connections that leases need.
pub struct Turns {
    each: Shared<String, Mutex<()>>,
    all: Semaphore,
}

impl Default for Turns {
    fn default() -> Self {
        Self { each: Shared::default(), all: Semaphore::new(HOSTS_AT_ONCE) }
    }
}

impl Scheduler {
    /// A host for an image or a volume: by preference `near`, and then one that has the tenant.
    /// If there are `drivers`, it has one of them.
    pub async fn host_for_data(
        &self,
        uid: TenantUid,
        near: Option<&str>,
        drivers: &[i32],
    ) -> Result<Chosen> {
        let (chosen, known) = self.choose_for_data(uid, near, drivers).await?;
        if chosen.durable {
            // From now on it may ask for the tenant.
            if !known {
                tenants::join(&self.database.pool, uid, &chosen.id).await?;
            }
            return Ok(chosen);
        }
        // Data cannot leave such a host, so two first calls must agree on one. Its agent may also
        // be too old to ask for the tenant by itself.
        let _lock = self.database.lock(uid).await?;
        let (chosen, _) = self.choose_for_data(uid, near, drivers).await?;
        self.join(uid, &chosen.id).await?;
        Ok(chosen)
    }

    /// Also says whether the host is known to have the tenant already.
    async fn choose_for_data(
        &self,
        uid: TenantUid,
        near: Option<&str>,
        drivers: &[i32],
    ) -> Result<(Chosen, bool)> {
        let homes = tenants::hosts(&self.database.pool, uid).await?;
        let liked = homes.ok_or_else(|| Fault::not_found(Kind::Tenant, uid))?;
        // What it makes must be able to meet what it has, which binds it to a host with no store.
        let data = near.map(str::to_owned).or_else(|| liked.first().cloned());
        let drivers = Vec::from_iter((!drivers.is_empty()).then(|| drivers.to_vec()));
        let need = Need {
            data: Vec::from_iter(data),
            sticks: near.is_some(),
            liked,
            drivers,
            ..Need::default()
        };
        let (chosen, _) = self.place(&need).await?;
        let known = need.liked.contains(&chosen.id);
        Ok((chosen, known))
    }

    /// A host gets nothing of a tenant's by naming it.
    pub async fn check_sent(&self, uid: TenantUid, host: &str) -> Result<()> {
        let pool = &self.database.pool;
        if tenants::was_sent(pool, uid, host).await? {
            return Ok(());
        }
        Err(match tenants::hosts(pool, uid).await? {
            Some(_) => Refusal::Stranger(host.into()).into(),
            None => Fault::not_found(Kind::Tenant, uid).into(),
        })
    }

    /// Takes no advisory lock: hosts ask this in the middle of calls that may hold every one.
    pub async fn join(&self, uid: TenantUid, host: &str) -> Result<()> {
        let host = hosts::find(&self.database.pool, host).await?;
        tenants::join(&self.database.pool, uid, &host.id).await?;
        match self.apply_limit(uid, &host).await? {
            true => Ok(()),
            false => Err(Fault::not_found(Kind::Tenant, uid).into()),
        }
    }

    pub async fn limit(
        &self,
        uid: TenantUid,
        storage_limit_bytes: u64,
        quota: Option<Quota>,
        runtime: Runtime,
    ) -> Result<()> {
        let quota = quota.filter(quota::limits_sandboxes);
        let hosts =
            tenants::set_limit(&self.database.pool, uid, storage_limit_bytes, quota, runtime)
                .await?;
        let tell = |host: String| async move { self.deliver_limit(uid, &host).await };
        let told = futures::stream::iter(hosts).map(tell).buffer_unordered(HOSTS_AT_ONCE);
        let mut failures = told.collect::<Vec<_>>().await.into_iter().filter_map(Result::err);
        failures.find(|error| error.is_final()).map_or(Ok(()), Err)
    }

    pub async fn deliver_limits(&self, host: &str) -> Result<()> {
        for uid in tenants::outdated(&self.database.pool, host).await? {
            self.deliver_limit(uid, host).await?;
        }
        Ok(())
    }

    async fn deliver_limit(&self, uid: TenantUid, host: &str) -> Result<()> {
        let tell = async { self.apply_limit(uid, &self.reachable(host).await?).await.map(drop) };
        self.briefly(host, tell).await
    }

    pub async fn forget(&self, uid: TenantUid) -> Result<()> {
        let (mut transaction, mut queued) = (self.database.pool.begin().await?, Vec::new());
        for host in tenants::delete(&mut transaction, uid).await? {
            let removal = Removal::Tenant(RemoveTenantRequest { tenant_uid: uid.into() });
            queued.extend(discards::insert(&mut *transaction, &host, removal).await?);
        }
        transaction.commit().await?;
        let deliver = |discard| async move {
            if let Err(error) = self.deliver(discard).await {
                tracing::warn!(%uid, %error, "cannot remove a tenant from a host yet");
            }
        };
        futures::stream::iter(queued).for_each_concurrent(HOSTS_AT_ONCE, deliver).await;
        Ok(())
    }

    /// False if the tenant is gone.
    async fn apply_limit(&self, uid: TenantUid, host: &Host) -> Result<bool> {
        let _turn = self.turns.each.get(host.id.clone(), Mutex::default).lock_owned().await;
        let _place = self.turns.all.acquire().await.expect("it is never closed");
        let mut transaction = self.database.pool.begin().await?;
        let limit = tenants::claim_limit(&mut transaction, uid, &host.id).await?;
        let Some(storage_limit_bytes) = limit else { return Ok(false) };
        let request = EnsureTenantRequest { tenant_uid: uid.into(), storage_limit_bytes };
        self.agent_at(host)?.ensure_tenant(request).await?;
        transaction.commit().await?;
        Ok(true)
    }
}
