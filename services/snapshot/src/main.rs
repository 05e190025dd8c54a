//! The snapshot service: snapshots, images, their lineage and the holds on them.

mod error;
mod grpc;
mod hold;
mod image;
mod reconcile;
mod snapshot;
mod store;

use std::{process::ExitCode, sync::Arc, time::Duration};

use berth_service::{Mesh, Options, Shared, uid::TenantUid};
use berth_store::Database;
use clap::Parser;
use tokio::sync::Semaphore;

const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps snapshots and images. Needs BERTH_DATABASE_URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

#[derive(Clone)]
struct Snapshots {
    database: Database,
    mesh: Mesh,
    imports: Arc<Semaphore>,
    tenant_imports: Arc<Shared<TenantUid, Semaphore>>,
}

fn main() -> ExitCode {
    berth_service::run("snapshot", Arguments::parse().options, async |server| {
        let snapshots = Snapshots {
            database: Database::open(&server, "snapshot", sqlx::migrate!()).await?,
            mesh: server.mesh.clone(),
            imports: Arc::new(Semaphore::new(image::IMPORTS_PER_REPLICA)),
            tenant_imports: Arc::default(),
        };
        server.tasks.reconcile(snapshots.clone(), Snapshots::reconcile);
        let pool = snapshots.database.pool.clone();
        server.tasks.every(PRUNE_INTERVAL, "prune the lineage", move || {
            store::snapshots::prune(pool.clone())
        });
        server.serve(grpc::routes(snapshots), grpc::SERVICES).await
    })
}
