use berth_api::{
    Fault, Reason,
    common::v1::DurablePoint,
    limits,
    mesh::v1::{self as api, snapshot_mesh_service_server::SnapshotMeshService},
};
use berth_region::Parcel;
use berth_service::{
    Call, Member, Reply, check_host, reply,
    uid::{self, TenantUid, VolumeUid},
};
use berth_store::timestamp;
use prost::Message;

use crate::{
    Snapshots,
    durable::replica::HEAD,
    store::{
        heads::{self, Head},
        holds,
    },
};

const HEADS_AT_ONCE: usize = 1000;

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
            capture_time: timestamp(found.end_time.unwrap_or(found.create_time)),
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
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        if call.lineage_only {
            return reply(
                holds::insert_on_lineage(&self.database.pool, tenant, holder, target).await?,
            );
        }
        reply(self.hold(tenant, holder, target, call.capture).await?)
    }

    async fn take_periodic_snapshot(
        &self,
        call: Call<api::TakePeriodicSnapshotRequest>,
    ) -> Reply<api::TakePeriodicSnapshotResponse> {
        let call = call.into_inner();
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        let taken = self.take_periodic(tenant, call.source.unwrap_or_default()).await?;
        reply(api::TakePeriodicSnapshotResponse { snapshot_id: taken.unwrap_or_default() })
    }

    async fn release_holds(&self, call: Call<api::ReleaseHoldsRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (pool, holders) = (&self.database.pool, uid::parse_all(&call.holder_uids)?);
        match call.keep_lineage {
            true => reply(holds::loosen(pool, &holders).await?),
            false => reply(holds::release(pool, &holders).await?),
        }
    }

    async fn take_point(&self, call: Call<api::TakePointRequest>) -> Reply<DurablePoint> {
        check_host(&call, &call.get_ref().host)?;
        if calling_host(&call).is_some() && call.get_ref().source.is_some() {
            return Err(Reason::NotAllowed.because("a host cannot say what a point is of").into());
        }
        let call = call.into_inner();
        let (tenant, volume) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        reply(self.take_point(tenant, volume, &call.host, call.source).await?.point())
    }

    async fn describe_heads(
        &self,
        call: Call<api::DescribeHeadsRequest>,
    ) -> Reply<api::DescribeHeadsResponse> {
        let asked = call.into_inner().volume_uids;
        if asked.len() > HEADS_AT_ONCE {
            return Err(Fault::invalid("volume_uids", format!("more than {HEADS_AT_ONCE}")).into());
        }
        let volumes = uid::parse_all(&asked);
        let heads = heads::of(&self.database.pool, &volumes?).await?;
        let mut response =
            api::DescribeHeadsResponse { heads: heads.into_iter().map(Head::describe).collect() };
        // A source has its sandbox's variables, so many may not fit. A list needs only the points.
        if response.encoded_len() > limits::MESSAGE_BYTES {
            response.heads.values_mut().for_each(|head| head.source = None);
        }
        reply(response)
    }

    async fn fence_head(&self, call: Call<api::FenceHeadRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, volume) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        let point = uid::parse(&call.snapshot_uid)?;
        let api::FenceHeadRequest { generation, only_if_head, recovered, .. } = call;
        reply(self.fence_head(tenant, volume, generation, point, only_if_head, recovered).await?)
    }

    async fn forget_head(&self, call: Call<api::ForgetHeadRequest>) -> Reply<()> {
        let call = call.into_inner();
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        reply(self.forget_head(tenant, VolumeUid::parse(&call.volume_uid)?).await?)
    }

    async fn locate_files(
        &self,
        call: Call<api::LocateFilesRequest>,
    ) -> Reply<api::LocateFilesResponse> {
        let tenant = TenantUid::parse(&call.get_ref().tenant_uid)?;
        if !call.get_ref().host.is_empty() {
            check_host(&call, &call.get_ref().host)?;
        }
        if let Some(host) = calling_host(&call) {
            self.check_entrusted(tenant, host).await?;
        }
        let call = call.into_inner();
        reply(self.locate(tenant, uid::parse(&call.uid)?, &call.host).await?)
    }

    async fn inspect_handoff(
        &self,
        call: Call<api::InspectHandoffRequest>,
    ) -> Reply<api::InspectHandoffResponse> {
        let api::InspectHandoffRequest { tenant_uid, source, handoff } = call.into_inner();
        let tenant = TenantUid::parse(&tenant_uid)?;
        reply(self.inspect_handoff(tenant, source.unwrap_or_default(), &handoff).await?)
    }

    async fn share_files_key(
        &self,
        call: Call<api::ShareFilesKeyRequest>,
    ) -> Reply<api::ShareFilesKeyResponse> {
        let api::ShareFilesKeyRequest { tenant_uid, key } = call.into_inner();
        let key = self.share_key(TenantUid::parse(&tenant_uid)?, &key).await?;
        reply(api::ShareFilesKeyResponse { key: key.expose().to_vec().into() })
    }

    async fn send_head(&self, call: Call<api::SendHeadRequest>) -> Reply<()> {
        let api::SendHeadRequest { tenant_uid, volume_uid, region, wait } = call.into_inner();
        let tenant_uid = TenantUid::parse(&tenant_uid)?;
        let parcel = Parcel { tenant_uid, region, kind: HEAD.into(), subject: volume_uid };
        self.outbox.post(&parcel).await?;
        if wait {
            self.outbox.await_delivery(&parcel).await?;
        }
        reply(())
    }

    async fn settle_merges(&self, call: Call<api::SettleMergesRequest>) -> Reply<()> {
        reply(self.settle_merges(VolumeUid::parse(&call.get_ref().volume_uid)?).await?)
    }

    async fn flush_host(&self, call: Call<api::FlushHostRequest>) -> Reply<()> {
        reply(self.flush(&call.get_ref().host).await?)
    }

    async fn destroy_tenant(&self, call: Call<api::DestroyTenantRequest>) -> Reply<()> {
        reply(self.destroy_tenant(TenantUid::parse(&call.get_ref().tenant_uid)?).await?)
    }
}

/// `None` for a service, and on a mesh with no TLS.
fn calling_host<T>(call: &Call<T>) -> Option<&str> {
    match call.extensions().get() {
        Some(Member::Host(host)) => Some(host),
        _ => None,
    }
}
