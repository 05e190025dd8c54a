use berth_api::mesh::v1::{self as api, snapshot_mesh_service_server::SnapshotMeshService};
use berth_service::{
    Call, Reply, reply,
    uid::{self, TenantUid},
};

use crate::{Snapshots, store::holds};

#[tonic::async_trait]
impl SnapshotMeshService for Snapshots {
    async fn describe_snapshot(
        &self,
        call: Call<api::DescribeSnapshotRequest>,
    ) -> Reply<api::DescribeSnapshotResponse> {
        let call = call.into_inner();
        let found =
            self.find_captured(TenantUid::parse(&call.tenant_uid)?, &call.snapshot_id).await?;
        reply(api::DescribeSnapshotResponse {
            snapshot_uid: found.uid.into(),
            source: Some(found.source.0),
        })
    }

    async fn describe_image(
        &self,
        call: Call<api::DescribeImageRequest>,
    ) -> Reply<api::DescribeImageResponse> {
        let call = call.into_inner();
        let image =
            self.find_ready_image(TenantUid::parse(&call.tenant_uid)?, &call.image_id).await?;
        reply(api::DescribeImageResponse {
            image_uid: image.uid.into(),
            host: image.host,
            digest: image.digest,
            config: Some(image.config.0),
        })
    }

    async fn take_hold(&self, call: Call<api::TakeHoldRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (holder, target) = (uid::parse(&call.holder_uid)?, uid::parse(&call.target_uid)?);
        reply(self.hold(TenantUid::parse(&call.tenant_uid)?, holder, target, call.capture).await?)
    }

    async fn release_holds(&self, call: Call<api::ReleaseHoldsRequest>) -> Reply<()> {
        let call = call.into_inner();
        let holders: Result<Vec<_>, _> =
            call.holder_uids.iter().map(|text| uid::parse(text)).collect();
        reply(holds::release(&self.database.pool, &holders?, call.keep_lineage).await?)
    }
}
