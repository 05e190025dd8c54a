//! The volume service: volumes and their one writer.

mod change;
mod create;
mod error;
mod grpc;
mod reconcile;
mod settle;
mod store;
mod writer;

use std::process::ExitCode;

use berth_service::{Mesh, Options};
use berth_store::Database;
use clap::Parser;

/// Keeps volumes. Needs BERTH_DATABASE_URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

#[derive(Clone)]
struct Volumes {
    database: Database,
    mesh: Mesh,
}

fn main() -> ExitCode {
    berth_service::run("volume", Arguments::parse().options, async |server| {
        let database = Database::open(&server, "volume", sqlx::migrate!()).await?;
        let volumes = Volumes { database, mesh: server.mesh.clone() };
        server.tasks.reconcile(volumes.clone(), Volumes::reconcile);
        server.serve(grpc::routes(volumes), grpc::SERVICES).await
    })
}
