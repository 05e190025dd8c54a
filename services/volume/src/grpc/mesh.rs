use berth_api::mesh::v1::{self as api, volume_mesh_service_server::VolumeMeshService};
use berth_service::{
    Call, Reply, reply,
    uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid},
};

use crate::{
    Volumes,
    store::{self, Writer},
    writer::Provision,
};

#[tonic::async_trait]
impl VolumeMeshService for Volumes {
    async fn describe_volume(&self, call: Call<api::DescribeVolumeRequest>) -> Reply<api::Source> {
        let call = call.into_inner();
        reply(self.describe(TenantUid::parse(&call.tenant_uid)?, &call.volume_id).await?)
    }

    async fn attach_volume(
        &self,
        call: Call<api::AttachVolumeRequest>,
    ) -> Reply<api::AttachVolumeResponse> {
        let call = call.into_inner();
        let (tenant, uid) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        let writer = Writer { uid: SandboxUid::parse(&call.sandbox_uid)?, id: call.sandbox_id };
        let provision = match call.create {
            Some(api::NewVolume { host, size_bytes, snapshot_uid }) => Some(Provision {
                host,
                size_bytes,
                snapshot: SnapshotUid::parse_optional(&snapshot_uid)?,
            }),
            None => None,
        };
        let generation = self.attach(tenant, uid, &call.volume_id, &writer, provision).await?;
        reply(api::AttachVolumeResponse { generation })
    }

    async fn record_restore(&self, call: Call<api::RecordRestoreRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (uid, snapshot) =
            (VolumeUid::parse(&call.volume_uid)?, SnapshotUid::parse(&call.snapshot_uid)?);
        reply(store::record_restore(&self.database.pool, uid, snapshot).await?)
    }

    async fn detach_volume(&self, call: Call<api::DetachVolumeRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, uid) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        reply(self.detach(tenant, uid, SandboxUid::parse(&call.sandbox_uid)?, call.delete).await?)
    }
}
