//! The snapshot service: snapshots, images, their lineage, the holds on them, and the object store.

mod durable;
mod error;
mod grpc;
mod hold;
mod image;
mod periodic;
mod reconcile;
mod snapshot;
mod store;
mod wait;

use std::{process::ExitCode, sync::Arc, time::Duration};

use berth_service::{Mesh, Options, Shared, Tasks, uid::TenantUid};
use berth_store::{Database, Notices, Schema};
use clap::Parser;
use tokio::sync::Semaphore;

use crate::durable::Durable;

const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps snapshots and images. Needs BERTH_DATABASE_URL, and with an object store BERTH_MASTER_KEY.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    objects: berth_objects::Options,
}

#[derive(Clone)]
struct Snapshots {
    database: Database,
    notices: Notices,
    mesh: Mesh,
    tasks: Tasks,
    durable: Option<Arc<Durable>>,
    imports: Arc<Semaphore>,
    tenant_imports: Arc<Shared<TenantUid, Semaphore>>,
}

fn main() -> ExitCode {
    let schema = Schema::new("snapshot", sqlx::migrate!());
    let Arguments { options, objects } = schema.arguments();
    berth_service::run("snapshot", options, async |server| {
        let durable = Durable::open(&objects).await?;
        let database = Database::open(&server, &schema).await?;
        let snapshots = Snapshots {
            notices: Notices::listen(&database, &server.tasks),
            database,
            mesh: server.mesh.clone(),
            tasks: server.tasks.clone(),
            durable,
            imports: Arc::new(Semaphore::new(image::IMPORTS_PER_REPLICA)),
            tenant_imports: Arc::default(),
        };
        server.tasks.reconcile(snapshots.clone(), Snapshots::reconcile);
        server.tasks.reconcile(snapshots.clone(), Snapshots::finish_runs);
        snapshots.keep_durable();
        let pool = snapshots.database.pool.clone();
        server.tasks.every(PRUNE_INTERVAL, "prune old rows", move || store::prune(pool.clone()));
        server.serve(grpc::routes(snapshots), grpc::SERVICES).await
    })
}
