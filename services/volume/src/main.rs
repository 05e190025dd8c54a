//! The volume service: volumes and their one writer.

mod change;
mod create;
mod error;
mod grpc;
mod hosts;
mod reconcile;
mod relocate;
mod settle;
mod store;
mod wait;
mod writer;

use std::process::ExitCode;

use berth_service::{Mesh, Options};
use berth_store::{Database, Notices};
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
    notices: Notices,
    mesh: Mesh,
}

fn main() -> ExitCode {
    berth_service::run("volume", Arguments::parse().options, async |server| {
        let database = Database::open(&server, "volume", sqlx::migrate!()).await?;
        let notices = Notices::listen(&database, &server.tasks);
        let volumes = Volumes { database, notices, mesh: server.mesh.clone() };
        server.tasks.reconcile(volumes.clone(), Volumes::reconcile);
        server.tasks.reconcile(volumes.clone(), Volumes::finish_moves);
        server.serve(grpc::routes(volumes), grpc::SERVICES).await
    })
}
