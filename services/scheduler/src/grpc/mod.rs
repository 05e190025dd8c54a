mod convert;
mod events;
mod hosts;
mod mesh;
mod sandboxes;
mod usage;

use berth_api::{
    mesh::v1::scheduler_mesh_service_server::{self, SchedulerMeshServiceServer},
    scheduler::v1::{
        host_service_server::{self, HostServiceServer},
        sandbox_service_server::{self, SandboxServiceServer},
        usage_service_server::{self, UsageServiceServer},
    },
};
use tonic::service::Routes;

use crate::Scheduler;

pub const SERVICES: &[&str] = &[
    sandbox_service_server::SERVICE_NAME,
    host_service_server::SERVICE_NAME,
    usage_service_server::SERVICE_NAME,
    scheduler_mesh_service_server::SERVICE_NAME,
];

pub fn routes(scheduler: Scheduler) -> Routes {
    Routes::new(SandboxServiceServer::new(scheduler.clone()))
        .add_service(HostServiceServer::new(scheduler.clone()))
        .add_service(UsageServiceServer::new(scheduler.clone()))
        .add_service(SchedulerMeshServiceServer::new(scheduler))
}
