use berth_api::{
    common::v1::Chunk,
    mesh::v1::{self as api, mount_mesh_service_server::MountMeshService},
};
use berth_service::{Call, Reply, check_host, reply, uid::TenantUid};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream::BoxStream};
use tonic::Status;

use crate::{Mounts, store::pins};

#[tonic::async_trait]
impl MountMeshService for Mounts {
    type ReadPinStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn describe_mounts(
        &self,
        call: Call<api::DescribeMountsRequest>,
    ) -> Reply<api::DescribeMountsResponse> {
        let call = call.into_inner();
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        let mounts =
            try_join_all(call.mounts.into_iter().map(|asked| self.describe(tenant, asked))).await?;
        reply(api::DescribeMountsResponse { mounts })
    }

    async fn renew_mount(&self, call: Call<api::RenewMountRequest>) -> Reply<api::MountGrant> {
        let claim = call.get_ref().claim.clone().unwrap_or_default();
        check_host(&call, &claim.host)?;
        let call = call.into_inner();
        reply(self.renew(claim, &call.drivers, call.health).await?)
    }

    async fn read_pin(&self, call: Call<api::ReadPinRequest>) -> Reply<Self::ReadPinStream> {
        let claim = call.get_ref().claim.clone().unwrap_or_default();
        check_host(&call, &claim.host)?;
        let mount = self.confirm(&claim).await?;
        let pin = self.pin_of(&mount, &claim.mount.unwrap_or_default().pin).await?;
        let parts = pins::parts(self.database.pool.clone(), mount.uid, pin.digest);
        reply(parts.map_ok(|data| Chunk { data: data.into() }).err_into().boxed())
    }
}
