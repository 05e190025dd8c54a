use berth_api::{
    common::v1::Chunk,
    mesh::v1::{ExportFilesRequest, Files, files::Owner},
    name::Kind,
    snapshot::v1::{self as api, snapshot_service_server::SnapshotService},
};
use berth_service::{Call, Reply, Tenant, reply};
use berth_store::{Page, Request, timestamp};
use tonic::Streaming;

use crate::{
    Snapshots,
    snapshot::Subject,
    store::{
        State,
        snapshots::{self, Snapshot},
    },
};

#[tonic::async_trait]
impl SnapshotService for Snapshots {
    type ExportSnapshotStream = Streaming<Chunk>;

    async fn create_snapshot(
        &self,
        call: Call<api::CreateSnapshotRequest>,
    ) -> Reply<api::Snapshot> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "CreateSnapshot", &call)?;
        let labels = call.snapshot.unwrap_or_default().labels;
        tenant.check_new(&call.parent, Kind::Snapshot, &call.snapshot_id, &labels)?;
        let subject =
            match tenant.resolve("source", &call.source, &[Kind::Sandbox, Kind::Volume])? {
                (Kind::Sandbox, id) => Subject::Sandbox(id),
                (_, id) => Subject::Volume(id),
            };
        let taken = self.create_snapshot(tenant.uid, &call.snapshot_id, &labels, subject, &request);
        reply(convert(&tenant, taken.await?))
    }

    async fn get_snapshot(&self, call: Call<api::GetSnapshotRequest>) -> Reply<api::Snapshot> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Snapshot)?;
        reply(convert(&tenant, snapshots::find(&self.database.pool, tenant.uid, id).await?))
    }

    async fn list_snapshots(
        &self,
        call: Call<api::ListSnapshotsRequest>,
    ) -> Reply<api::ListSnapshotsResponse> {
        let (tenant, call) = Tenant::of(call)?;
        tenant.check_parent(&call.parent)?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows =
            snapshots::list(&self.database.pool, tenant.uid, call.show_deleted, &page).await?;
        let (snapshots, next_page_token) =
            page.finish(rows, |row| row.uid, |row| convert(&tenant, row));
        reply(api::ListSnapshotsResponse { snapshots, next_page_token })
    }

    async fn delete_snapshot(&self, call: Call<api::DeleteSnapshotRequest>) -> Reply<()> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "DeleteSnapshot", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Snapshot)?;
        reply(self.delete_snapshot(tenant.uid, id, &request).await?)
    }

    async fn export_snapshot(
        &self,
        call: Call<api::ExportSnapshotRequest>,
    ) -> Reply<Streaming<Chunk>> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Snapshot)?;
        let snapshot = self.find_captured(tenant.uid, id).await?;
        let files = Some(Files { owner: Some(Owner::SnapshotUid(snapshot.uid.into())) });
        let request = ExportFilesRequest { tenant_uid: tenant.uid.into(), files };
        reply(
            self.mesh
                .host(&snapshot.source.0.host)
                .await?
                .export_files(request)
                .await?
                .into_inner(),
        )
    }
}

fn convert(tenant: &Tenant, snapshot: Snapshot) -> api::Snapshot {
    let state = match snapshot.state {
        State::Making => api::snapshot::State::Capturing,
        State::Ready => api::snapshot::State::Captured,
        State::Deleted | State::Collecting | State::Collected => api::snapshot::State::Deleted,
    };
    let name = |kind, id: &str| if id.is_empty() { String::new() } else { tenant.name(kind, id) };
    let source = snapshot.source.0;
    api::Snapshot {
        name: name(Kind::Snapshot, snapshot.id.as_deref().unwrap_or_default()),
        uid: snapshot.uid.into(),
        labels: snapshot.labels.0,
        create_time: timestamp(snapshot.create_time),
        state: state.into(),
        automatic: snapshot.id.is_none(),
        volume: name(Kind::Volume, &source.volume_id),
        volume_uid: source.volume_uid,
        volume_size_bytes: source.volume_size_bytes,
        sandbox: name(Kind::Sandbox, &source.sandbox_id),
        machine: source.machine,
        parent_uid: source.parent_uid,
        host: source.host,
    }
}
