use std::{collections::BTreeMap, time::Duration};

use berth_api::{
    common::v1::{Chunk, DurablePoint},
    mesh::v1::{
        DescribeHeadsRequest, ExportFilesRequest, Files, MeasureVolumeRequest, files::Owner,
    },
    name::Kind,
    volume::v1::{self as api, volume_service_server::VolumeService},
};
use berth_service::{Call, Reply, Tenant, reply, uid::or_empty};
use berth_store::{Deadline, Page, Request, Update, etag, timestamp};
use tokio::time::timeout;
use tonic::Streaming;

use crate::{
    Volumes,
    create::Origin,
    store::{self, State, Volume},
};

/// A host or service that is slow or down must not keep a volume from being looked at.
const DETAIL_TIMEOUT: Duration = Duration::from_secs(2);

#[tonic::async_trait]
impl VolumeService for Volumes {
    type ExportVolumeStream = Streaming<Chunk>;

    async fn create_volume(&self, call: Call<api::CreateVolumeRequest>) -> Reply<api::Volume> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "CreateVolume", &call)?;
        let api::Volume { labels, size_bytes, .. } = call.volume.unwrap_or_default();
        tenant.check_new(&call.parent, Kind::Volume, &call.volume_id, &labels)?;
        let origin = match call.source.as_str() {
            "" => Origin::Empty,
            name => match tenant.resolve("source", name, &[Kind::Volume, Kind::Snapshot])? {
                (Kind::Volume, id) => Origin::Volume(id),
                (_, id) => Origin::Snapshot(id),
            },
        };
        let made = self.create(tenant.uid, &call.volume_id, &labels, size_bytes, origin, &request);
        reply(convert(&tenant, made.await?))
    }

    async fn get_volume(&self, call: Call<api::GetVolumeRequest>) -> Reply<api::Volume> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Volume)?;
        let volume = self.find(tenant.uid, id).await?;
        let measure = async {
            let request = MeasureVolumeRequest {
                tenant_uid: tenant.uid.into(),
                volume_uid: volume.uid.into(),
            };
            let measured = self.mesh.host(&volume.host).await.ok()?.measure_volume(request).await;
            Some(measured.ok()?.into_inner().used_bytes)
        };
        let (used, mut points) =
            tokio::join!(timeout(DETAIL_TIMEOUT, measure), self.points([&volume]));
        let durable_point = points.remove(&volume.uid.to_string());
        reply(api::Volume {
            used_bytes: used.unwrap_or_default(),
            durable_point,
            ..convert(&tenant, volume)
        })
    }

    async fn wait_volume(&self, call: Call<api::WaitVolumeRequest>) -> Reply<api::Volume> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Volume)?;
        reply(convert(&tenant, self.wait(tenant.uid, id, Deadline::of_wait(call.timeout)?).await?))
    }

    async fn list_volumes(
        &self,
        call: Call<api::ListVolumesRequest>,
    ) -> Reply<api::ListVolumesResponse> {
        let (tenant, call) = Tenant::of(call)?;
        tenant.check_parent(&call.parent)?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = store::list(&self.database.pool, tenant.uid, &page).await?;
        let points = self.points(&rows).await;
        let convert = |row: Volume| api::Volume {
            durable_point: points.get(&row.uid.to_string()).cloned(),
            ..convert(&tenant, row)
        };
        let (volumes, next_page_token) = page.finish(rows, |row| row.uid, convert);
        reply(api::ListVolumesResponse { volumes, next_page_token })
    }

    async fn update_volume(&self, call: Call<api::UpdateVolumeRequest>) -> Reply<api::Volume> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "UpdateVolume", &call)?;
        let new = call.volume.unwrap_or_default();
        let id = tenant.id_in("volume.name", &new.name, Kind::Volume)?;
        let update = Update::new(call.update_mask, &["size_bytes"], new.etag, new.labels)?;
        let size = update.field("size_bytes", new.size_bytes);
        reply(convert(&tenant, self.update(tenant.uid, id, &update, size, &request).await?))
    }

    async fn delete_volume(&self, call: Call<api::DeleteVolumeRequest>) -> Reply<()> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "DeleteVolume", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Volume)?;
        reply(self.delete(tenant.uid, id, &request).await?)
    }

    async fn promote_volume(
        &self,
        call: Call<api::PromoteVolumeRequest>,
    ) -> Reply<api::PromoteVolumeResponse> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "PromoteVolume", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Volume)?;
        let mut volume = self.promote(&tenant, id, call.force, &request).await?;
        let promotion = volume.promotion.take().map(|promotion| promotion.0);
        reply(api::PromoteVolumeResponse { volume: Some(convert(&tenant, volume)), promotion })
    }

    async fn export_volume(&self, call: Call<api::ExportVolumeRequest>) -> Reply<Streaming<Chunk>> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Volume)?;
        let volume = self.find_usable(tenant.uid, id).await?;
        let files = Some(Files { owner: Some(Owner::VolumeUid(volume.uid.into())) });
        let request = ExportFilesRequest { tenant_uid: tenant.uid.into(), files };
        let exported = self.mesh.host(&volume.host).await?.export_files(request).await;
        if exported.is_err() {
            self.check_same_host(&volume).await?;
        }
        reply(exported?.into_inner())
    }
}

impl Volumes {
    /// Each volume's last durable point, by uid.
    async fn points(
        &self,
        volumes: impl IntoIterator<Item = &Volume>,
    ) -> BTreeMap<String, DurablePoint> {
        let volume_uids = volumes.into_iter().map(|volume| volume.uid.into()).take(1000).collect();
        let mut snapshots = self.mesh.snapshots();
        let answer = snapshots.describe_heads(DescribeHeadsRequest { volume_uids });
        let answer = timeout(DETAIL_TIMEOUT, answer).await.ok().and_then(Result::ok);
        let heads = answer.map(|answer| answer.into_inner().heads).unwrap_or_default();
        heads.into_iter().filter_map(|(uid, head)| Some((uid, head.point?))).collect()
    }
}

fn convert(tenant: &Tenant, volume: Volume) -> api::Volume {
    let state = match volume.state {
        State::Creating => api::volume::State::Creating,
        State::Ready => api::volume::State::Ready,
        State::Resizing => api::volume::State::Resizing,
        State::Deleting => api::volume::State::Deleting,
    };
    api::Volume {
        name: tenant.name(Kind::Volume, &volume.id),
        uid: volume.uid.into(),
        labels: volume.labels.0,
        create_time: timestamp(volume.create_time),
        etag: etag(volume.update_time),
        state: state.into(),
        size_bytes: volume.size_bytes,
        used_bytes: None,
        writer: volume.writer_id.map(|id| tenant.name(Kind::Sandbox, &id)).unwrap_or_default(),
        generation: volume.generation,
        source_snapshot_uid: or_empty(volume.source_snapshot_uid),
        restored_snapshot_uid: or_empty(volume.restored_snapshot_uid),
        host: volume.host,
        durable_point: None,
        last_recovery: volume.last_recovery.map(|recovery| recovery.0),
    }
}
