pub mod convert;
mod diff;
mod images;
mod lint;
mod manifests;
mod merge;
mod mesh;
mod peers;
mod recovery;
mod snapshots;
mod storage;

use berth_api::{
    mesh::v1::{
        outbox_mesh_service_server::{self, OutboxMeshServiceServer},
        recovery_mesh_service_server::{self, RecoveryMeshServiceServer},
        replica_peer_service_server::{self, ReplicaPeerServiceServer},
        snapshot_mesh_service_server::{self, SnapshotMeshServiceServer},
    },
    snapshot::v1::{
        diff_service_server::{self, DiffServiceServer},
        image_service_server::{self, ImageServiceServer},
        lint_service_server::{self, LintServiceServer},
        manifest_service_server::{self, ManifestServiceServer},
        merge_service_server::{self, MergeServiceServer},
        snapshot_service_server::{self, SnapshotServiceServer},
        storage_service_server::{self, StorageServiceServer},
    },
};
use tonic::service::Routes;

use crate::Snapshots;

pub const SERVICES: &[&str] = &[
    snapshot_service_server::SERVICE_NAME,
    diff_service_server::SERVICE_NAME,
    lint_service_server::SERVICE_NAME,
    merge_service_server::SERVICE_NAME,
    manifest_service_server::SERVICE_NAME,
    image_service_server::SERVICE_NAME,
    storage_service_server::SERVICE_NAME,
    snapshot_mesh_service_server::SERVICE_NAME,
    recovery_mesh_service_server::SERVICE_NAME,
    replica_peer_service_server::SERVICE_NAME,
    outbox_mesh_service_server::SERVICE_NAME,
];

pub fn routes(snapshots: Snapshots) -> Routes {
    Routes::new(SnapshotServiceServer::new(snapshots.clone()))
        .add_service(DiffServiceServer::new(snapshots.clone()))
        .add_service(LintServiceServer::new(snapshots.clone()))
        .add_service(MergeServiceServer::new(snapshots.clone()))
        .add_service(ManifestServiceServer::new(snapshots.clone()))
        .add_service(ImageServiceServer::new(snapshots.clone()))
        .add_service(StorageServiceServer::new(snapshots.clone()))
        .add_service(RecoveryMeshServiceServer::new(snapshots.clone()))
        .add_service(ReplicaPeerServiceServer::new(snapshots.clone()))
        .add_service(OutboxMeshServiceServer::new(snapshots.outbox.clone()))
        .add_service(SnapshotMeshServiceServer::new(snapshots))
}
