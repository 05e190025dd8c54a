mod mesh;
mod mounts;

use berth_api::{
    mesh::v1::mount_mesh_service_server::{self, MountMeshServiceServer},
    mount::v1::mount_service_server::{self, MountServiceServer},
};
use tonic::service::Routes;

use crate::Mounts;

pub const SERVICES: &[&str] =
    &[mount_service_server::SERVICE_NAME, mount_mesh_service_server::SERVICE_NAME];

pub fn routes(mounts: Mounts) -> Routes {
    Routes::new(MountServiceServer::new(mounts.clone()))
        .add_service(MountMeshServiceServer::new(mounts))
}
