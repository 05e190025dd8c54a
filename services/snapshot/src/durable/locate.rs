//! Telling a host where to fetch what it lacks.

use std::time::Duration;

use berth_api::{
    Fault, Reason,
    mesh::v1::{JoinTenantRequest, LocateFilesResponse, StoreAccess},
};
use berth_service::uid::TenantUid;
use berth_store::{Error, Result};
use uuid::Uuid;

use super::fault;
use crate::{
    Snapshots,
    store::{bases, release, stored::Stored},
};

/// How long the scheduler's word for a host is remembered.
pub const ENTRUSTED_FOR: Duration = Duration::from_mins(1);

impl Snapshots {
    /// A host gets a tenant's key only if the scheduler has sent that tenant's work to it.
    pub async fn check_entrusted(&self, tenant: TenantUid, host: &str) -> Result<()> {
        let (entrusted, pair) = (&self.durable()?.entrusted, (tenant, host.to_owned()));
        if !entrusted.contains_key(&pair) {
            let request = JoinTenantRequest { host: host.into(), tenant_uid: tenant.into() };
            self.mesh.scheduler().join_tenant(request).await?;
            entrusted.insert(pair, ());
        }
        Ok(())
    }

    /// The bases are not pinned: a host that cannot read one fetches everything.
    pub async fn locate(
        &self,
        tenant: TenantUid,
        uid: Uuid,
        host: &str,
    ) -> Result<LocateFilesResponse> {
        let (durable, pool) = (self.durable()?, &self.database.pool);
        let stored = self.durable_for(tenant, uid, host).await.map_err(|error| match error {
            Error::Fault(cause)
                if matches!(
                    cause.reason,
                    Reason::NotFound | Reason::FilesMissing | Reason::HostLost
                ) =>
            {
                let message = format!("the files are not in the object store, and {cause}");
                Fault { reason: Reason::NotDurable, message, ..cause }.into()
            }
            error => error,
        })?;
        let key = durable.bucket.key(tenant.0).await.map_err(fault)?;
        if !host.is_empty() {
            release::add_copy(pool, tenant, uid, host).await?;
        }
        let bases = bases::of(&mut *pool.acquire().await?, &stored, host).await?;
        let bases = bases.into_iter().map(|(_, trees)| trees.0).collect();
        Ok(LocateFilesResponse {
            damaged: stored.damaged,
            stored: stored.trees.map(|trees| trees.0),
            access: Some(StoreAccess { key: key.expose().to_vec().into(), bases }),
        })
    }

    async fn durable_for(&self, tenant: TenantUid, uid: Uuid, host: &str) -> Result<Stored> {
        let stored = self.enrolled(tenant, uid).await?;
        // Only the host that asks could upload them, and it asks because it lacks them.
        if stored.trees.is_none() && stored.host == host {
            let problem = format!("host \"{host}\" has lost the only copy");
            return Err(Reason::FilesMissing.because(problem).into());
        }
        self.make_durable(tenant, uid).await
    }
}
