use berth_api::mesh::v1::{
    self as api, outbox_mesh_service_server::OutboxMeshService,
    volume_peer_service_server::VolumePeerService,
};
use berth_service::{
    Call, Reply, Tenant, reply,
    uid::{self, TenantUid},
};
use berth_store::Result;
use uuid::Uuid;

use crate::{Volumes, store::copies};

impl Volumes {
    async fn admit(&self, copy: Option<api::CopyOfVolume>) -> Result<(TenantUid, String, Uuid)> {
        let copy = copy.unwrap_or_default();
        let (tenant, region) = self.outbox.admit(copy.sender).await?;
        Ok((tenant, region, uid::parse(&copy.copy_uid)?))
    }
}

#[tonic::async_trait]
impl VolumePeerService for Volumes {
    async fn offer_volume(
        &self,
        call: Call<api::OfferVolumeRequest>,
    ) -> Reply<api::OfferVolumeResponse> {
        let mut offer = call.into_inner();
        let (tenant, home, copy) = self.admit(offer.copy.take()).await?;
        reply(api::OfferVolumeResponse {
            events: self.receive((tenant, &home, copy), offer).await?,
        })
    }

    async fn withdraw_volume(&self, call: Call<api::WithdrawVolumeRequest>) -> Reply<()> {
        let (tenant, _, copy) = self.admit(call.into_inner().copy).await?;
        copies::withdraw(&self.database.pool, tenant, copy).await?;
        // Its head may have come before any offer did.
        reply(self.forget_head(tenant, copy).await?)
    }

    async fn hand_over_volume(&self, call: Call<api::HandOverVolumeRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, region, copy) = self.admit(call.copy).await?;
        berth_api::name::check_id("tenant_id", &call.tenant_id)?;
        reply(self.cede(&Tenant::new(tenant, call.tenant_id), copy, &region).await?)
    }
}

/// The outbox's own, and a deleted tenant's copies go too.
#[tonic::async_trait]
impl OutboxMeshService for Volumes {
    async fn set_residency(&self, call: Call<api::SetResidencyRequest>) -> Reply<()> {
        let (tenant, is_deleted) =
            (TenantUid::parse(&call.get_ref().tenant_uid)?, call.get_ref().residency.is_none());
        let set = self.outbox.set_residency(call).await?;
        if is_deleted {
            copies::drop_all(&self.database.pool, tenant).await?;
        }
        Ok(set)
    }

    async fn describe_backlogs(
        &self,
        call: Call<api::DescribeBacklogsRequest>,
    ) -> Reply<api::DescribeBacklogsResponse> {
        self.outbox.describe_backlogs(call).await
    }

    async fn repost(&self, call: Call<api::RepostRequest>) -> Reply<()> {
        self.outbox.repost(call).await
    }
}
