use berth_api::snapshot::v1::{self as api, storage_service_server::StorageService};
use berth_service::{Call, Reply, reply, uid::TenantUid};

use crate::Snapshots;

#[tonic::async_trait]
impl StorageService for Snapshots {
    async fn collect_garbage(
        &self,
        call: Call<api::CollectGarbageRequest>,
    ) -> Reply<api::CollectGarbageResponse> {
        let call = call.into_inner();
        let only = TenantUid::parse_optional(&call.tenant_uid)?;
        reply(self.collect_garbage(only, call.dry_run).await?)
    }

    async fn scrub(&self, call: Call<api::ScrubRequest>) -> Reply<api::ScrubResponse> {
        reply(self.scrub(TenantUid::parse_optional(&call.get_ref().tenant_uid)?).await?)
    }

    async fn rewrap_keys(&self, _: Call<api::RewrapKeysRequest>) -> Reply<api::RewrapKeysResponse> {
        reply(self.rewrap_keys().await?)
    }
}
