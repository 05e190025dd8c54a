//! Finds and deletes what a tenant owns, by acting as that tenant through the public API.

use berth_api::{
    Fault, Reason,
    mount::v1::{DeleteMountRequest, ListMountsRequest, mount_service_client::MountServiceClient},
    name::Kind,
    scheduler::v1::{
        DeleteSandboxRequest, ListSandboxesRequest, sandbox_service_client::SandboxServiceClient,
    },
    snapshot::v1::{
        DeleteImageRequest, DeleteManifestRequest, DeleteSnapshotRequest, ListImagesRequest,
        ListManifestsRequest, ListSnapshotsRequest, image_service_client::ImageServiceClient,
        manifest_service_client::ManifestServiceClient,
        snapshot_service_client::SnapshotServiceClient,
    },
    volume::v1::{
        DeleteVolumeRequest, ListVolumesRequest, volume_service_client::VolumeServiceClient,
    },
};
use berth_service::{Caller, Mesh, Peer, Tenant};
use berth_store::Result;

use crate::{
    Policy,
    store::{policies, secrets},
};

/// Sandboxes come first, since a volume or a mount cannot go while one has it.
const OWNED: [Owned; 6] = [
    Owned::Sandboxes,
    Owned::Volumes,
    Owned::Manifests,
    Owned::Snapshots,
    Owned::Images,
    Owned::Mounts,
];

#[derive(Clone, Copy)]
enum Owned {
    Sandboxes,
    Volumes,
    Manifests,
    Snapshots,
    Images,
    Mounts,
}

impl Policy {
    pub async fn anything_owned(&self, tenant: &Tenant) -> Result<Option<Kind>> {
        for owned in OWNED {
            let (kind, peer) = owned.locate(&self.mesh, tenant);
            if !owned.first_page(peer).await?.is_empty() {
                return Ok(Some(kind));
            }
        }
        let connection = &mut *self.database.pool.acquire().await?;
        let own = [
            (Kind::Policy, policies::count(connection, tenant.uid).await?),
            (Kind::Secret, secrets::count(connection, tenant.uid).await?),
        ];
        Ok(own.into_iter().find(|&(_, count)| count > 0).map(|(kind, _)| kind))
    }

    pub async fn sweep(&self, tenant: &Tenant) -> Result<()> {
        for owned in OWNED {
            let (_, peer) = owned.locate(&self.mesh, tenant);
            while let names = owned.first_page(peer.clone()).await?
                && !names.is_empty()
            {
                for name in names {
                    match owned.delete(peer.clone(), name).await {
                        Err(Fault {
                            reason: Reason::NotFound | Reason::WriteNotStored, ..
                        }) => {}
                        deleted => deleted?,
                    }
                }
            }
        }
        Ok(())
    }
}

impl Owned {
    fn locate(self, mesh: &Mesh, tenant: &Tenant) -> (Kind, Peer) {
        let (kind, peer) = match self {
            Self::Sandboxes => (Kind::Sandbox, &mesh.scheduler),
            Self::Volumes => (Kind::Volume, &mesh.volume),
            Self::Manifests => (Kind::Manifest, &mesh.snapshot),
            Self::Snapshots => (Kind::Snapshot, &mesh.snapshot),
            Self::Images => (Kind::Image, &mesh.snapshot),
            Self::Mounts => (Kind::Mount, &mesh.data_mount),
        };
        (kind, peer.acting_for(&Caller::Tenant(tenant.clone())))
    }

    async fn first_page(self, peer: Peer) -> Result<Vec<String>, Fault> {
        Ok(match self {
            Self::Sandboxes => {
                let mut client = SandboxServiceClient::new(peer);
                let page = client.list_sandboxes(ListSandboxesRequest::default()).await?;
                page.into_inner().sandboxes.into_iter().map(|sandbox| sandbox.name).collect()
            }
            Self::Volumes => {
                let mut client = VolumeServiceClient::new(peer);
                let page = client.list_volumes(ListVolumesRequest::default()).await?;
                page.into_inner().volumes.into_iter().map(|volume| volume.name).collect()
            }
            Self::Manifests => {
                let mut client = ManifestServiceClient::new(peer);
                let page = client.list_manifests(ListManifestsRequest::default()).await?;
                page.into_inner().manifests.into_iter().map(|manifest| manifest.name).collect()
            }
            Self::Snapshots => {
                let mut client = SnapshotServiceClient::new(peer);
                let page = client.list_snapshots(ListSnapshotsRequest::default()).await?;
                page.into_inner().snapshots.into_iter().map(|snapshot| snapshot.name).collect()
            }
            Self::Images => {
                let mut client = ImageServiceClient::new(peer);
                let page = client.list_images(ListImagesRequest::default()).await?;
                page.into_inner().images.into_iter().map(|image| image.name).collect()
            }
            Self::Mounts => {
                let page =
                    MountServiceClient::new(peer).list_mounts(ListMountsRequest::default()).await?;
                page.into_inner().mounts.into_iter().map(|mount| mount.name).collect()
            }
        })
    }

    async fn delete(self, peer: Peer, name: String) -> Result<(), Fault> {
        match self {
            Self::Sandboxes => {
                let request = DeleteSandboxRequest { name, ..Default::default() };
                SandboxServiceClient::new(peer).delete_sandbox(request).await?
            }
            Self::Volumes => {
                let request = DeleteVolumeRequest { name, ..Default::default() };
                VolumeServiceClient::new(peer).delete_volume(request).await?
            }
            Self::Manifests => {
                let request = DeleteManifestRequest { name, ..Default::default() };
                ManifestServiceClient::new(peer).delete_manifest(request).await?
            }
            Self::Snapshots => {
                let request = DeleteSnapshotRequest { name, ..Default::default() };
                SnapshotServiceClient::new(peer).delete_snapshot(request).await?
            }
            Self::Images => {
                let request = DeleteImageRequest { name, ..Default::default() };
                ImageServiceClient::new(peer).delete_image(request).await?
            }
            Self::Mounts => {
                let request = DeleteMountRequest { name, ..Default::default() };
                MountServiceClient::new(peer).delete_mount(request).await?
            }
        };
        Ok(())
    }
}
