use berth_api::{
    Fault, Reason,
    common::v1::Chunk,
    limits,
    mesh::v1::{ExportFilesRequest, Files, files::Owner},
    name::Kind,
    snapshot::v1::{self as api, snapshot_service_server::SnapshotService},
};
use berth_service::{Call, Reply, Tenant, reply};
use berth_store::{Deadline, Page, Request};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Status, Streaming};

use crate::{
    Snapshots,
    durable::browse::Path,
    snapshot::Subject,
    store::snapshots::{self, Snapshot},
};

impl Snapshots {
    async fn reply_snapshot(&self, tenant: &Tenant, snapshot: Snapshot) -> Reply<api::Snapshot> {
        reply(self.show(vec![snapshot.uid.0]).await?.snapshot(tenant, snapshot))
    }
}

#[tonic::async_trait]
impl SnapshotService for Snapshots {
    type ExportSnapshotStream = Streaming<Chunk>;
    type ReadSnapshotFileStream = BoxStream<'static, Result<Chunk, Status>>;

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
                (Kind::Sandbox, id) => Subject::Sandbox { id, with_memory: call.memory },
                _ if call.memory => {
                    return Err(
                        Fault::invalid("memory", "a volume has none; name a sandbox").into()
                    );
                }
                (_, id) => Subject::Volume(id),
            };
        if call.durable {
            self.durable()?;
        }
        let earlier = match &*call.unless_same_as {
            "" => None,
            name => {
                let id = tenant.id_in("unless_same_as", name, Kind::Snapshot)?;
                Some(self.find_captured(tenant.uid, id).await?)
            }
        };
        let id = &call.snapshot_id;
        let taken =
            self.create_snapshot(tenant.uid, id, &labels, subject, earlier, &request).await?;
        if call.durable {
            self.make_durable(tenant.uid, taken.uid.0).await?;
        } else if taken.fresh {
            return reply(self.show(Vec::new()).await?.snapshot(&tenant, taken));
        }
        self.reply_snapshot(&tenant, taken).await
    }

    async fn get_snapshot(&self, call: Call<api::GetSnapshotRequest>) -> Reply<api::Snapshot> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Snapshot)?;
        let snapshot = snapshots::find(&self.database.pool, tenant.uid, id).await?;
        self.reply_snapshot(&tenant, snapshot).await
    }

    async fn wait_snapshot(&self, call: Call<api::WaitSnapshotRequest>) -> Reply<api::Snapshot> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Snapshot)?;
        let deadline = Deadline::of_wait(call.timeout)?;
        let snapshot = self.wait(tenant.uid, id, deadline).await?;
        if call.durable {
            self.wait_durable(tenant.uid, (Kind::Snapshot, id), snapshot.uid.0, deadline).await?;
        }
        self.reply_snapshot(&tenant, snapshot).await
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
        let shown = self.show(rows.iter().map(|row| row.uid.0).collect()).await?;
        let (snapshots, next_page_token) =
            page.finish(rows, |row| row.uid, |row| shown.snapshot(&tenant, row));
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
        let near = &snapshot.source.0.host;
        let mut host = match self.mesh.host(near).await {
            Err(fault) if fault.reason == Reason::HostLost && self.durable.is_some() => {
                self.mesh.host(&self.mesh.place_near(tenant.uid, near).await?).await?
            }
            host => host?,
        };
        reply(host.export_files(request).await?.into_inner())
    }

    async fn read_snapshot_file(
        &self,
        call: Call<api::ReadSnapshotFileRequest>,
    ) -> Reply<Self::ReadSnapshotFileStream> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Snapshot)?;
        let path = Path::resolve(&call.path)?;
        let limit = if call.limit == 0 { u64::MAX } else { call.limit };
        let data = self.read_file(tenant.uid, id, &path, call.offset, limit).await?;
        reply(data.map_ok(|data| Chunk { data }).map_err(Status::from).boxed())
    }

    async fn list_snapshot_directory(
        &self,
        call: Call<api::ListSnapshotDirectoryRequest>,
    ) -> Reply<api::ListSnapshotDirectoryResponse> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Snapshot)?;
        let (path, size) = (Path::resolve(&call.path)?, limits::page_size(call.page_size)?);
        let after = hex::decode(&call.page_token)
            .map_err(|_| Fault::invalid("page_token", "no list call gave it"))?;
        let (entries, last) = self.list_directory(tenant.uid, id, &path, &after, size).await?;
        let next_page_token = last.map(hex::encode).unwrap_or_default();
        reply(api::ListSnapshotDirectoryResponse { entries, next_page_token })
    }
}
