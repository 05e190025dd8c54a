mod events;
mod mesh;
mod peers;
mod sessions;
mod volumes;

use berth_api::{
    mesh::v1::{
        outbox_mesh_service_server::{self, OutboxMeshServiceServer},
        volume_mesh_service_server::{self, VolumeMeshServiceServer},
        volume_peer_service_server::{self, VolumePeerServiceServer},
    },
    volume::v1::{
        event_service_server::{self, EventServiceServer},
        session_service_server::{self, SessionServiceServer},
        volume_service_server::{self, VolumeServiceServer},
    },
};
use tonic::service::Routes;

use crate::Volumes;

pub const SERVICES: &[&str] = &[
    volume_service_server::SERVICE_NAME,
    event_service_server::SERVICE_NAME,
    session_service_server::SERVICE_NAME,
    volume_mesh_service_server::SERVICE_NAME,
    volume_peer_service_server::SERVICE_NAME,
    outbox_mesh_service_server::SERVICE_NAME,
];

pub fn routes(volumes: Volumes) -> Routes {
    Routes::new(VolumeServiceServer::new(volumes.clone()))
        .add_service(EventServiceServer::new(volumes.clone()))
        .add_service(SessionServiceServer::new(volumes.clone()))
        .add_service(VolumePeerServiceServer::new(volumes.clone()))
        .add_service(OutboxMeshServiceServer::new(volumes.clone()))
        .add_service(VolumeMeshServiceServer::new(volumes))
}
