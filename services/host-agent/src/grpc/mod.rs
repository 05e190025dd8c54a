mod mesh;
mod relay;
mod sandbox;

use berth_api::{
    file::v1::file_service_server::{self, FileServiceServer},
    mesh::v1::host_mesh_service_server::{self, HostMeshServiceServer},
    process::v1::process_service_server::{self, ProcessServiceServer},
};
use tonic::service::Routes;

use crate::host::Host;

pub const SERVICES: &[&str] = &[
    host_mesh_service_server::SERVICE_NAME,
    process_service_server::SERVICE_NAME,
    file_service_server::SERVICE_NAME,
];

pub fn routes(host: Host) -> Routes {
    Routes::new(HostMeshServiceServer::new(host.clone()))
        .add_service(ProcessServiceServer::new(host.clone()))
        .add_service(FileServiceServer::new(host))
}
