use berth_api::{
    Fault, Reason,
    guest::v1::AnswerErrandRequest,
    mesh::v1::{self as api, volume_mesh_service_server::VolumeMeshService},
    name::{Kind, check_id},
    volume::v1::Event,
};
use berth_service::{
    Call, Reply, Tenant, check_host, reply,
    uid::{self, OperationUid, SandboxUid, SnapshotUid, TenantUid, VolumeUid},
};
use berth_show::json;
use futures::{StreamExt, stream::BoxStream};
use tonic::Status;

use crate::{
    Volumes, create,
    store::{self, Writer, logs, moves, sessions},
    writer::{Attached, Provision},
};

/// How many earlier events a sandbox finds in its file.
const MIRRORED: u32 = 10_000;

#[tonic::async_trait]
impl VolumeMeshService for Volumes {
    type FollowEventsStream = BoxStream<'static, Result<api::FollowEventsResponse, Status>>;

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

    async fn describe_copy(
        &self,
        call: Call<api::DescribeCopyRequest>,
    ) -> Reply<api::DescribeCopyResponse> {
        let call = call.into_inner();
        let mut copy_uid = String::new();
        if let Some(volume) =
            store::get(&self.database.pool, VolumeUid::parse(&call.volume_uid)?).await?
            && self.is_replicated(&volume, &call.region).await?
        {
            copy_uid = volume.copy_uid.into();
        }
        reply(api::DescribeCopyResponse { copy_uid })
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
            Some(new) => Some(Provision {
                kin: create::kin(&new.source_volume_uid, &new.lineage_uids)?,
                host: new.host,
                size_bytes: new.size_bytes,
                snapshot: SnapshotUid::parse_optional(&new.snapshot_uid)?,
            }),
            None => None,
        };
        let Attached { generation, host, gate } =
            self.attach(tenant, uid, &call.volume_id, &writer, provision).await?;
        reply(api::AttachVolumeResponse { generation, host, gate })
    }

    async fn record_restore(&self, call: Call<api::RecordRestoreRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (uid, snapshot) =
            (VolumeUid::parse(&call.volume_uid)?, SnapshotUid::parse(&call.snapshot_uid)?);
        let operation = OperationUid::parse_optional(&call.operation_uid)?;
        let lineages = uid::parse_all(&call.lineage_uids)?;
        reply(self.record_restore(uid, snapshot, operation, &lineages).await?)
    }

    async fn detach_volume(&self, call: Call<api::DetachVolumeRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, uid) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        reply(self.detach(tenant, uid, SandboxUid::parse(&call.sandbox_uid)?, call.delete).await?)
    }

    async fn record_event(&self, call: Call<api::RecordEventRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (volume, lineages) =
            (VolumeUid::parse(&call.volume_uid)?, uid::parse_all(&call.lineage_uids)?);
        reply(self.record_event(volume, call.event, &lineages).await?)
    }

    async fn forget_snapshot(&self, call: Call<api::ForgetSnapshotRequest>) -> Reply<()> {
        reply(
            logs::unmark(&self.database.pool, SnapshotUid::parse(&call.get_ref().snapshot_uid)?)
                .await?,
        )
    }

    async fn describe_session(
        &self,
        call: Call<api::DescribeSessionRequest>,
    ) -> Reply<api::DescribeSessionResponse> {
        let (pool, call) = (&self.database.pool, call.into_inner());
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        let volume = match VolumeUid::parse_optional(&call.volume_uid)? {
            Some(uid) => self
                .get_owned(tenant, uid)
                .await?
                .ok_or_else(|| Fault::not_found(Kind::Volume, uid))?,
            None => self.find(tenant, &call.volume_id).await?,
        };
        reply(api::DescribeSessionResponse {
            source: Some(volume.source()),
            gate: sessions::get(pool, volume.uid).await?.map(|session| session.gate()),
            handoff: logs::get(pool, volume.uid).await?.handoff.unwrap_or_default(),
        })
    }

    async fn record_calls(&self, call: Call<api::RecordCallsRequest>) -> Reply<()> {
        check_host(&call, &call.get_ref().host)?;
        let api::RecordCallsRequest { host, volumes } = call.into_inner();
        for api::VolumeCalls { volume_uid, events } in volumes {
            self.record_calls(&host, VolumeUid::parse(&volume_uid)?, events).await?;
        }
        reply(())
    }

    async fn close_gate(&self, call: Call<api::CloseGateRequest>) -> Reply<api::Gate> {
        let api::CloseGateRequest { host, volume_uid } = call.get_ref();
        check_host(&call, host)?;
        let volume = self.held_by(host, VolumeUid::parse(volume_uid)?).await?;
        reply(self.close_gate(volume.uid).await?)
    }

    async fn follow_events(
        &self,
        call: Call<api::FollowEventsRequest>,
    ) -> Reply<Self::FollowEventsStream> {
        let api::FollowEventsRequest { host, volume_uid, after } = call.get_ref();
        check_host(&call, host)?;
        let volume = self.held_by(host, VolumeUid::parse(volume_uid)?).await?;
        let after = self.start_of_last(volume.uid, MIRRORED).await?.max(*after);
        let subscription = self.notices.follow(volume.uid);
        let batches = self.follow(volume, after, subscription).await?;
        reply(batches.map(|events| Ok(as_lines(&events?)?)).boxed())
    }

    async fn run_errand(&self, call: Call<api::RunErrandRequest>) -> Reply<AnswerErrandRequest> {
        check_host(&call, &call.get_ref().host)?;
        let call = call.into_inner();
        check_id("tenant_id", &call.tenant_id)?;
        let volume = self.held_by(&call.host, VolumeUid::parse(&call.volume_uid)?).await?;
        if volume.writer_uid != Some(SandboxUid::parse(&call.sandbox_uid)?) {
            return Err(Fault::not_found(Kind::Sandbox, call.sandbox_uid).into());
        }
        let tenant = Tenant::new(volume.tenant_uid, call.tenant_id);
        reply(self.run_errand(tenant, volume, call.errand.unwrap_or_default()).await?)
    }

    async fn mark_restored(&self, call: Call<api::MarkRestoredRequest>) -> Reply<()> {
        reply(self.mark_restored(call.into_inner().backup_time.unwrap_or_default()).await?)
    }
}

fn as_lines(events: &[Event]) -> Result<api::FollowEventsResponse, Fault> {
    let lines = events.iter().map(|event| Ok(json::line("volume.v1.Event", event)? + "\n"));
    let lines: String =
        lines.collect::<anyhow::Result<_>>().map_err(|error| Reason::Internal.because(error))?;
    let last = events.last().map_or(0, |event| event.sequence);
    Ok(api::FollowEventsResponse { lines: lines.into(), last })
}
