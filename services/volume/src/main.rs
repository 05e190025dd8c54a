//! The volume service: volumes, their one writer, their sessions and their event logs.

mod change;
mod create;
mod errand;
mod error;
mod grpc;
mod hosts;
mod log;
mod reconcile;
mod record;
mod region;
mod relocate;
mod session;
mod settle;
mod store;
mod wait;
mod writer;

use std::{process::ExitCode, sync::Arc, time::Duration};

use berth_region::Outbox;
use berth_service::{Mesh, Options, Slots};
use berth_store::{Database, Notices, Schema};
use clap::Parser;

const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps volumes. Needs BERTH_DATABASE_URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    regions: berth_region::Options,
}

#[derive(Clone)]
struct Volumes {
    database: Database,
    notices: Notices,
    outbox: Outbox,
    mesh: Mesh,
    visits: Arc<Slots>,
}

fn main() -> ExitCode {
    let schema = Schema::new("volume", sqlx::migrate!());
    let Arguments { options, regions } = schema.arguments();
    berth_service::run("volume", options, async |server| {
        let database = Database::open(&server, &schema).await?;
        let notices = Notices::listen(&database, &server.tasks);
        let (mesh, visits) = (server.mesh.clone(), session::places_for_visits().into());
        let outbox = Outbox::new(&database, regions.open()?);
        let volumes = Volumes { database, notices, outbox, mesh, visits };
        volumes.outbox.deliver(&server, volumes.clone(), Volumes::send);
        server.tasks.reconcile(volumes.clone(), Volumes::clear_copies);
        server.tasks.reconcile(volumes.clone(), Volumes::reconcile);
        server.tasks.reconcile(volumes.clone(), Volumes::finish_moves);
        server.tasks.reconcile(volumes.clone(), Volumes::finish_sessions);
        let pool = volumes.database.pool.clone();
        server
            .tasks
            .every(PRUNE_INTERVAL, "prune old logs", move || store::logs::prune(pool.clone()));
        let pool = volumes.database.pool.clone();
        server.tasks.every(PRUNE_INTERVAL, "forget former writers", move || {
            store::former_writers::prune(pool.clone())
        });
        server.serve(grpc::routes(volumes), grpc::SERVICES).await
    })
}
