mod request;

use std::time::UNIX_EPOCH;

use berth_api::{
    common::v1::{Chunk, ImageConfig, SavedMemory},
    mesh::v1::{
        self as api,
        host_mesh_service_server::{self, HostMeshService, HostMeshServiceServer},
    },
    mount::v1::Trial,
    scheduler::v1::{ReadMetersRequest, ReadMetersResponse},
};
use berth_image::{Config, Registry};
use berth_service::{
    Call, Reply, reply,
    uid::{self, ImageUid, SandboxUid, SnapshotUid, TenantUid, VolumeUid},
};
use futures::{
    StreamExt, TryStreamExt,
    future::join,
    stream::{self, BoxStream},
};
use tonic::{Status, Streaming, service::Routes};

use self::request::{adoption, capture, launch, merge, owner, workload};
use crate::{
    durable::{Disowning, Upload},
    host::Host,
    memory::Pause,
    sandbox::Halt,
};

pub const SERVICES: &[&str] = &[
    host_mesh_service_server::SERVICE_NAME,
    berth_api::process::v1::process_service_server::SERVICE_NAME,
    berth_api::file::v1::file_service_server::SERVICE_NAME,
    berth_api::port::v1::port_service_server::SERVICE_NAME,
];

pub fn routes(host: Host) -> Routes {
    let sandboxes = axum::Router::new().fallback(crate::relay::relay).with_state(host.clone());
    Routes::from(sandboxes).add_service(HostMeshServiceServer::new(host))
}

#[tonic::async_trait]
impl HostMeshService for Host {
    type ExportFilesStream = BoxStream<'static, Result<Chunk, Status>>;
    type UploadFilesStream = BoxStream<'static, Result<api::UploadFilesResponse, Status>>;

    async fn ensure_tenant(&self, call: Call<api::EnsureTenantRequest>) -> Reply<()> {
        let (tenant, limit) =
            (TenantUid::parse(&call.get_ref().tenant_uid)?, call.get_ref().storage_limit_bytes);
        reply(self.blocking(move |host| Ok(host.pool.ensure_tenant(tenant.into(), limit)?)).await?)
    }

    async fn remove_tenant(&self, call: Call<api::RemoveTenantRequest>) -> Reply<()> {
        let tenant = TenantUid::parse(&call.get_ref().tenant_uid)?;
        self.remove_stations(tenant).await?;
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
        let made = self.ensure_volume(tenant, volume, call.size_bytes, snapshot, call.root_follows);
        reply(made.await?)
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

    async fn read_meters(&self, call: Call<ReadMetersRequest>) -> Reply<ReadMetersResponse> {
        let meters =
            self.read_meters(TenantUid::parse_optional(&call.get_ref().tenant_uid)?).await?;
        reply(ReadMetersResponse { meters, silent_hosts: Vec::new() })
    }

    async fn ensure_snapshot(&self, call: Call<api::EnsureSnapshotRequest>) -> Reply<()> {
        let what = capture(call.get_ref())?;
        reply(join(self.ensure_snapshot(what), self.flush_calls(what.volume)).await.0?)
    }

    async fn ensure_memory_snapshot(
        &self,
        call: Call<api::EnsureMemorySnapshotRequest>,
    ) -> Reply<SavedMemory> {
        let call = call.into_inner();
        let what = capture(&call.snapshot.unwrap_or_default())?;
        let saved = self.ensure_memory_snapshot(what, call.fleeting);
        reply(join(saved, self.flush_calls(what.volume)).await.0?)
    }

    async fn compare_snapshot(
        &self,
        call: Call<api::CompareSnapshotRequest>,
    ) -> Reply<api::CompareSnapshotResponse> {
        let call = call.into_inner();
        let what = capture(&call.snapshot.unwrap_or_default())?;
        let same = self.is_same_as(what, SnapshotUid::parse(&call.earlier_uid)?).await?;
        reply(api::CompareSnapshotResponse { same })
    }

    async fn mark_sandbox(
        &self,
        call: Call<api::MarkSandboxRequest>,
    ) -> Reply<api::MarkSandboxResponse> {
        let call = call.into_inner();
        let (tenant, volume) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        let mark = self.mark(tenant, SandboxUid::parse(&call.sandbox_uid)?, volume, call.memory);
        reply(api::MarkSandboxResponse { mark: mark.await? })
    }

    async fn list_scratch(
        &self,
        call: Call<api::ListScratchRequest>,
    ) -> Reply<api::ListScratchResponse> {
        let call = call.into_inner();
        let (sandbox, volume) =
            (SandboxUid::parse(&call.sandbox_uid)?, VolumeUid::parse(&call.volume_uid)?);
        let paths = match self.runs.of(sandbox, volume) {
            Some(run) => run.scratch().await,
            None => None,
        };
        reply(api::ListScratchResponse {
            listed: paths.is_some(),
            paths: paths.unwrap_or_default(),
        })
    }

    async fn ensure_gate(&self, call: Call<api::EnsureGateRequest>) -> Reply<()> {
        let api::EnsureGateRequest { volume_uid, gate } = call.into_inner();
        reply(self.ensure_gate(VolumeUid::parse(&volume_uid)?, gate.unwrap_or_default()).await?)
    }

    async fn flush_calls(&self, call: Call<api::FlushCallsRequest>) -> Reply<()> {
        self.flush_calls(VolumeUid::parse(&call.get_ref().volume_uid)?).await;
        reply(())
    }

    async fn run_command(
        &self,
        call: Call<api::RunCommandRequest>,
    ) -> Reply<api::RunCommandResponse> {
        let call = call.into_inner();
        let (tenant, uid) =
            (TenantUid::parse(&call.tenant_uid)?, SandboxUid::parse(&call.sandbox_uid)?);
        let (run, _pass) = self.let_in(tenant, &call.sandbox_id, Some(uid), true).await?;
        reply(run.command(call.command.unwrap_or_default()).await?)
    }

    async fn seed_file(&self, call: Call<api::SeedFileRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, uid) =
            (TenantUid::parse(&call.tenant_uid)?, SandboxUid::parse(&call.sandbox_uid)?);
        let (run, _pass) = self.let_in(tenant, &call.sandbox_id, Some(uid), true).await?;
        reply(run.seed(call.path, call.content).await?)
    }

    async fn apply_merge(&self, call: Call<Streaming<api::ApplyMergeRequest>>) -> Reply<()> {
        reply(self.apply_merge(merge(call.into_inner()).await?).await?)
    }

    async fn settle_merge(
        &self,
        call: Call<api::SettleMergeRequest>,
    ) -> Reply<api::SettleMergeResponse> {
        let call = call.into_inner();
        let (tenant, volume) =
            (TenantUid::parse(&call.tenant_uid)?, VolumeUid::parse(&call.volume_uid)?);
        let applied = self.settle_merge(tenant, volume, uid::parse(&call.merge_uid)?).await?;
        reply(api::SettleMergeResponse { applied })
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
        let launch = launch(call.into_inner())?;
        let revision = (launch.identity.sandbox, launch.terms.revision);
        reply(self.attempts.make(revision, Box::pin(self.ensure_running(launch))).await?)
    }

    async fn ensure_revived(&self, call: Call<api::EnsureRevivedRequest>) -> Reply<()> {
        let call = call.into_inner();
        let snapshot = SnapshotUid::parse_optional(&call.snapshot_uid)?;
        let launch = launch(call.sandbox.unwrap_or_default())?;
        let flushed = self.flush_calls(launch.identity.volume);
        let revision = (launch.identity.sandbox, launch.terms.revision);
        let revived = self.attempts.make(revision, Box::pin(self.ensure_revived(launch, snapshot)));
        reply(join(revived, flushed).await.0?)
    }

    async fn ensure_paused(
        &self,
        call: Call<api::EnsurePausedRequest>,
    ) -> Reply<api::EnsurePausedResponse> {
        let call = call.into_inner();
        let pause = Pause {
            tenant: TenantUid::parse(&call.tenant_uid)?,
            sandbox: SandboxUid::parse(&call.sandbox_uid)?,
            revision: call.revision,
            volume: VolumeUid::parse(&call.volume_uid)?,
            only_if_idle: call.only_if_idle,
        };
        let (volume, revision) = (pause.volume, (pause.sandbox, pause.revision));
        let paused = self.attempts.offer(revision, self.ensure_paused(pause)).await?;
        self.flush_calls(volume).await;
        reply(api::EnsurePausedResponse { paused })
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
        let (volume, revision) = (halt.volume, (halt.sandbox, halt.revision));
        match halt.restore {
            Some(_) => self.attempts.make(revision, self.ensure_stopped(halt)).await?,
            // It may follow a refusal, under the same revision.
            None => self.ensure_stopped(halt).await?,
        }
        self.flush_calls(volume).await;
        reply(())
    }

    async fn ensure_point(
        &self,
        call: Call<api::EnsurePointRequest>,
    ) -> Reply<api::EnsurePointResponse> {
        let what = capture(&call.into_inner().snapshot.unwrap_or_default())?;
        let (memory, used_bytes) = self.ensure_point(what).await?;
        reply(api::EnsurePointResponse { memory, used_bytes })
    }

    async fn upload_files(
        &self,
        call: Call<api::UploadFilesRequest>,
    ) -> Reply<Self::UploadFilesStream> {
        let call = call.into_inner();
        let upload = Upload {
            tenant: TenantUid::parse(&call.tenant_uid)?,
            owner: owner(call.files)?,
            access: call.access.unwrap_or_default(),
            epoch: call.deduplicate.then_some(call.epoch),
            workspace_only: call.workspace_only,
        };
        reply(self.upload(upload)?.map_err(Status::from).boxed())
    }

    async fn adopt_volume(&self, call: Call<api::AdoptVolumeRequest>) -> Reply<()> {
        reply(self.adopt(adoption(call.get_ref())?).await?)
    }

    async fn disown_volume(&self, call: Call<api::DisownVolumeRequest>) -> Reply<()> {
        let call = call.into_inner();
        let what = Disowning {
            tenant: TenantUid::parse(&call.tenant_uid)?,
            volume: VolumeUid::parse(&call.volume_uid)?,
            generation: Some(call.generation).filter(|&generation| generation != 0),
            sandbox: SandboxUid::parse_optional(&call.sandbox_uid)?,
        };
        reply(self.disown(what).await?)
    }

    async fn try_mount(&self, call: Call<api::TryMountRequest>) -> Reply<Trial> {
        let mut call = call.into_inner();
        let (tenant, grant) = (TenantUid::parse(&call.tenant_uid)?, call.grant.take());
        reply(self.try_mount(tenant, grant.unwrap_or_default(), workload(call)?).await?)
    }

    async fn flush_mounts(&self, call: Call<api::FlushMountsRequest>) -> Reply<()> {
        let call = call.into_inner();
        let since = call.since.and_then(|time| time.try_into().ok()).unwrap_or(UNIX_EPOCH);
        reply(self.flush_mounts(TenantUid::parse(&call.tenant_uid)?, &call.mounts, since).await?)
    }
}
