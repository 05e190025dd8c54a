use berth_api::{
    Fault,
    mesh::v1::{self as api, volume_mesh_service_server::VolumeMeshService},
    name::Kind,
};
use berth_service::{
    Call, Reply, reply,
    uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid},
};

use crate::{
    Volumes,
    store::{self, Writer, moves},
    writer::Provision,
};

#[tonic::async_trait]
impl VolumeMeshService for Volumes {
    async fn describe_volume(&self, call: Call<api::DescribeVolumeRequest>) -> Reply<api::Source> {
        let call = call.into_inner();
        reply(
            self.find_usable(TenantUid::parse(&call.tenant_uid)?, &call.volume_id).await?.source(),
        )
    }

    async fn inspect_volume(&self, call: Call<api::InspectVolumeRequest>) -> Reply<api::Source> {
        let call = call.into_inner();
        let (tenant, uid) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        let volume = self.get_owned(tenant, uid).await?.filter(|volume| !volume.stranded);
        let volume = volume.ok_or_else(|| Fault::not_found(Kind::Volume, uid))?;
        reply(volume.check_usable().map(|()| volume.source())?)
    }

    async fn relocate_volume(
        &self,
        call: Call<api::RelocateVolumeRequest>,
    ) -> Reply<api::RelocateVolumeResponse> {
        let call = call.into_inner();
        let (tenant, uid) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        let lock = self.database.lock(uid).await?;
        let volume = self.get_owned(tenant, uid).await?;
        let volume = volume.ok_or_else(|| Fault::not_found(Kind::Volume, uid))?;
        reply(self.relocate(volume, call, &lock).await?)
    }

    async fn drain_volumes(&self, call: Call<api::DrainVolumesRequest>) -> Reply<()> {
        reply(self.drain(&call.get_ref().host).await?)
    }

    async fn strand_volumes(&self, call: Call<api::StrandVolumesRequest>) -> Reply<()> {
        let api::StrandVolumesRequest { host, lost_pool_uid, pool_uid } = call.into_inner();
        reply(moves::strand(&self.database.pool, &host, &lost_pool_uid, &pool_uid).await?)
    }

    async fn count_volumes(
        &self,
        call: Call<api::CountVolumesRequest>,
    ) -> Reply<api::CountVolumesResponse> {
        let volumes = moves::count_on(&self.database.pool, &call.get_ref().host).await?;
        reply(api::CountVolumesResponse { volumes })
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
        let (generation, host) =
            self.attach(tenant, uid, &call.volume_id, &writer, provision).await?;
        reply(api::AttachVolumeResponse { generation, host })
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
