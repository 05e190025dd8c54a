//! The scheduler: hosts, placement and the life of sandboxes.

mod error;
mod grpc;
mod host;
mod placement;
mod reconcile;
mod resources;
mod sandbox;
mod store;
mod tenant;

use std::process::ExitCode;

use berth_service::{Mesh, Options};
use berth_store::{Database, Redis};
use clap::Parser;

/// Keeps hosts and sandboxes. Needs BERTH_DATABASE_URL and BERTH_REDIS_URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

#[derive(Clone)]
struct Scheduler {
    database: Database,
    redis: Redis,
    mesh: Mesh,
}

fn main() -> ExitCode {
    berth_service::run("scheduler", Arguments::parse().options, async |server| {
        let scheduler = Scheduler {
            database: Database::open(&server, "scheduler", sqlx::migrate!()).await?,
            redis: Redis::open()?,
            mesh: server.mesh.clone(),
        };
        server.tasks.reconcile(scheduler.clone(), Scheduler::reconcile);
        server.serve(grpc::routes(scheduler), grpc::SERVICES).await
    })
}
