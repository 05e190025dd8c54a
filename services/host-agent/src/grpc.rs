use berth_api::{
    Fault,
    common::v1::{Chunk, ImageConfig},
    mesh::v1::{
        self as api, files,
        host_mesh_service_server::{self, HostMeshService, HostMeshServiceServer},
    },
};
use berth_image::{Config, Registry};
use berth_pool::Area;
use berth_service::{
    Call, Reply, reply,
    uid::{ImageUid, SandboxUid, SnapshotUid, TenantUid, VolumeUid},
};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tonic::{Status, Streaming, service::Routes};

use crate::{
    files::Owner,
    host::Host,
    sandbox::{Halt, Identity, Launch},
};

pub const SERVICES: &[&str] = &[
    host_mesh_service_server::SERVICE_NAME,
    berth_api::process::v1::process_service_server::SERVICE_NAME,
    berth_api::file::v1::file_service_server::SERVICE_NAME,
];

pub fn routes(host: Host) -> Routes {
    let sandboxes = axum::Router::new().fallback(crate::relay::relay).with_state(host.clone());
    Routes::from(sandboxes).add_service(HostMeshServiceServer::new(host))
}

#[tonic::async_trait]
impl HostMeshService for Host {
    type ExportFilesStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn ensure_tenant(&self, call: Call<api::EnsureTenantRequest>) -> Reply<()> {
        let (tenant, limit) =
            (TenantUid::parse(&call.get_ref().tenant_uid)?, call.get_ref().storage_limit_bytes);
        reply(self.blocking(move |host| Ok(host.pool.ensure_tenant(tenant.into(), limit)?)).await?)
    }

    async fn remove_tenant(&self, call: Call<api::RemoveTenantRequest>) -> Reply<()> {
        let tenant = TenantUid::parse(&call.get_ref().tenant_uid)?;
        reply(self.blocking(move |host| Ok(host.pool.remove_tenant(tenant.into())?)).await?)
    }

    async fn unpack_image(
        &self,
        call: Call<Streaming<api::UnpackImageRequest>>,
    ) -> Reply<api::UnpackImageResponse> {
        let mut rest = call.into_inner();
        let first = rest.message().await?.unwrap_or_default();
        let (tenant, image) =
            (TenantUid::parse(&first.tenant_uid)?, ImageUid::parse(&first.image_uid)?);
        let registry = first.registry.clone().map(|source| Registry {
            reference: source.reference,
            username: source.username,
            password: source.password.into(),
        });
        // A stream that breaks just ends here, and its `finish` is missed.
        let rest = tokio_stream::StreamExt::map_while(rest, Result::ok);
        let archive = stream::iter([first]).chain(rest).map(|piece| (piece.data, piece.finish));
        let unpacked = self.unpack_image(tenant, image, registry, archive).await?;
        let Config { user, env, working_directory, entrypoint, command } = unpacked.config;
        reply(api::UnpackImageResponse {
            digest: unpacked.digest,
            config: Some(ImageConfig { user, env, working_directory, entrypoint, command }),
            size_bytes: unpacked.size_bytes,
        })
    }

    async fn ensure_volume(&self, call: Call<api::EnsureVolumeRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, volume) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        let snapshot = SnapshotUid::parse_optional(&call.snapshot_uid)?;
        reply(self.ensure_volume(tenant, volume, call.size_bytes, snapshot).await?)
    }

    async fn resize_volume(&self, call: Call<api::ResizeVolumeRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, volume) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        reply(self.resize_volume(tenant, volume, call.size_bytes).await?)
    }

    async fn measure_volume(
        &self,
        call: Call<api::MeasureVolumeRequest>,
    ) -> Reply<api::MeasureVolumeResponse> {
        let call = call.into_inner();
        let (tenant, volume) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        reply(api::MeasureVolumeResponse { used_bytes: self.measure_volume(tenant, volume).await? })
    }

    async fn ensure_snapshot(&self, call: Call<api::EnsureSnapshotRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, volume) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        let (snapshot, sandbox) = (
            SnapshotUid::parse(&call.snapshot_uid)?,
            SandboxUid::parse_optional(&call.sandbox_uid)?,
        );
        reply(self.ensure_snapshot(tenant, snapshot, volume, sandbox).await?)
    }

    async fn export_files(
        &self,
        call: Call<api::ExportFilesRequest>,
    ) -> Reply<Self::ExportFilesStream> {
        let call = call.into_inner();
        let tar = self.export(TenantUid::parse(&call.tenant_uid)?, owner(call.files)?).await?;
        reply(tar.map_ok(|data| Chunk { data }).map_err(Status::from).boxed())
    }

    async fn remove_files(&self, call: Call<api::RemoveFilesRequest>) -> Reply<()> {
        let call = call.into_inner();
        reply(self.remove(TenantUid::parse(&call.tenant_uid)?, owner(call.files)?).await?)
    }

    async fn ensure_running(&self, call: Call<api::EnsureRunningRequest>) -> Reply<()> {
        let call = call.into_inner();
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        let root_source = match call.root_source.map(|files| owner(Some(files))).transpose()? {
            Some(Owner::Image(uid)) => Some(Area::Images.tree(tenant, uid)),
            Some(Owner::Snapshot(uid)) => Some(Area::SavedRoots.tree(tenant, uid)),
            Some(Owner::Volume(_)) => {
                return Err(Fault::invalid("root_source", "a volume is no root").into());
            }
            None => None,
        };
        let identity = Identity {
            tenant,
            sandbox: SandboxUid::parse(&call.sandbox_uid)?,
            sandbox_id: call.sandbox_id,
            volume: VolumeUid::parse(&call.volume_uid)?,
            revision: call.revision,
            generation: call.generation,
        };
        let (tenant_id, volume_id, machine) =
            (call.tenant_id, call.volume_id, call.machine.unwrap_or_default());
        reply(
            self.ensure_running(Launch { identity, tenant_id, volume_id, machine, root_source })
                .await?,
        )
    }

    async fn ensure_stopped(&self, call: Call<api::EnsureStoppedRequest>) -> Reply<()> {
        let call = call.into_inner();
        let halt = Halt {
            tenant: TenantUid::parse(&call.tenant_uid)?,
            sandbox: SandboxUid::parse(&call.sandbox_uid)?,
            revision: call.revision,
            volume: VolumeUid::parse(&call.volume_uid)?,
            restore: SnapshotUid::parse_optional(&call.restore_snapshot_uid)?,
            remove: call.remove,
        };
        reply(self.ensure_stopped(halt).await?)
    }
}

fn owner(files: Option<api::Files>) -> Result<Owner, Fault> {
    match files.and_then(|files| files.owner) {
        Some(files::Owner::ImageUid(uid)) => ImageUid::parse(&uid).map(Owner::Image),
        Some(files::Owner::VolumeUid(uid)) => VolumeUid::parse(&uid).map(Owner::Volume),
        Some(files::Owner::SnapshotUid(uid)) => SnapshotUid::parse(&uid).map(Owner::Snapshot),
        None => Err(Fault::invalid("files", "it is required")),
    }
}
