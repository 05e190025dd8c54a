//! Care of the object store. Each call needs the admin token, and takes as long as its work does.

use berth_api::snapshot::v1::*;

use crate::{Client, Result, call::call};

impl Client {
    /// Frees what nothing refers to. An empty `tenant_uid` means every tenant.
    pub async fn collect_garbage(
        &self,
        dry_run: bool,
        tenant_uid: &str,
    ) -> Result<CollectGarbageResponse> {
        let request = CollectGarbageRequest { dry_run, tenant_uid: tenant_uid.into() };
        call!(self, storage.collect_garbage, request).await
    }

    /// Reads back all that is durable. Damage is part of the answer, and no fault. An empty
    /// `tenant_uid` means every tenant.
    pub async fn scrub(&self, tenant_uid: &str) -> Result<ScrubResponse> {
        let request = ScrubRequest { tenant_uid: tenant_uid.into() };
        call!(self, storage.scrub, request).await
    }

    /// Wraps every tenant's key with the current master key.
    pub async fn rewrap_keys(&self) -> Result<RewrapKeysResponse> {
        call!(self, storage.rewrap_keys, RewrapKeysRequest {}).await
    }
}
