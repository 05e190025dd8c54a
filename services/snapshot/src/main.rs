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

use berth_region::Outbox;
use berth_service::{Mesh, Options, Shared, Tasks, uid::TenantUid};
use berth_store::{Database, Notices, Schema};
use clap::Parser;
use tokio::sync::Semaphore;

use crate::durable::Durable;

const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps snapshots and images. Needs BERTH_DATABASE_URL, and with an object store BERTH_MASTER_KEY,
/// with earlier ones in BERTH_OLD_MASTER_KEYS.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    objects: berth_objects::Options,
    #[command(flatten)]
    regions: berth_region::Options,
}

#[derive(Clone)]
struct Snapshots {
    database: Database,
    notices: Notices,
    outbox: Outbox,
    mesh: Mesh,
    tasks: Tasks,
    durable: Option<Arc<Durable>>,
    imports: Arc<Semaphore>,
    tenant_imports: Arc<Shared<TenantUid, Semaphore>>,
}

fn main() -> ExitCode {
    let schema = Schema::new("snapshot", sqlx::migrate!());
    let Arguments { options, objects, regions } = schema.arguments();
    berth_service::run("snapshot", options, async |server| {
        let durable = Durable::open(&objects).await?;
        let regions = regions.open()?;
        anyhow::ensure!(
            durable.is_some() || regions.is_alone(),
            "BERTH_PEERS needs BERTH_OBJECT_STORE"
        );
        let database = Database::open(&server, &schema).await?;
        let snapshots = Snapshots {
            notices: Notices::listen(&database, &server.tasks),
            outbox: Outbox::new(&database, regions),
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
        snapshots.outbox.deliver(&server, snapshots.clone(), Snapshots::replicate);
        let pool = snapshots.database.pool.clone();
        if snapshots.durable.is_some() {
            server.instruments.gauges(pool.clone(), store::uploads::gauges);
        }
        server.tasks.every(PRUNE_INTERVAL, "prune old rows", move || store::prune(pool.clone()));
        server.serve(grpc::routes(snapshots), grpc::SERVICES).await
    })
}
