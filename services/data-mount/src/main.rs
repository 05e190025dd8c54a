//! The data-mount service: sources, the choice of drivers, pins, and mounts' health.
//!
//! A mount is made in one transaction, after all that can fail, so none is ever half made. All that a
//! crash can leave is copies that no pin names, and a sweep removes those.

mod choice;
mod create;
mod error;
mod grant;
mod grpc;
mod identity;
mod pin;
mod probe;
mod reconcile;
mod store;

use std::{process::ExitCode, sync::Arc, time::Duration};

use berth_network::Fence;
use berth_objects::Store;
use berth_service::{Mesh, Options, Reach, Shared, uid::TenantUid};
use berth_store::{Database, Schema};
use clap::Parser;
use tokio::sync::{Semaphore, watch};

use crate::identity::HostIdentity;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Keeps data mounts and their pins. Needs BERTH_DATABASE_URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    objects: berth_objects::Options,
    /// What tenants may mount by S3 Files, as the host: `TENANT ADDRESS FILE_SYSTEM [ACCESS_POINT]`.
    #[arg(long, env = "BERTH_MOUNT_HOST_IDENTITY", value_delimiter = ',')]
    mount_host_identity: Vec<HostIdentity>,
}

#[derive(Clone)]
struct Mounts {
    database: Database,
    mesh: Mesh,
    fence: watch::Receiver<Fence>,
    objects: Option<Arc<dyn Store>>,
    identities: Arc<[HostIdentity]>,
    /// Room for the calls that go through a whole bucket.
    surveys: Arc<Shared<TenantUid, Semaphore>>,
}

fn main() -> ExitCode {
    let schema = Schema::new("data_mount", sqlx::migrate!());
    let Arguments { options, reach, objects, mount_host_identity } = schema.arguments();
    berth_service::run("data-mount", options.clone(), async |server| {
        let mounts = Mounts {
            database: Database::open(&server, &schema).await?,
            mesh: server.mesh.clone(),
            fence: reach.watch(&options, None, &server.tasks).await,
            objects: objects.open().await?,
            identities: mount_host_identity.into(),
            surveys: Arc::default(),
        };
        server.instruments.gauges(mounts.database.pool.clone(), store::health::gauges);
        let sweeping = mounts.clone();
        server.tasks.every(SWEEP_INTERVAL, "sweep copies", move || sweeping.clone().sweep());
        server.serve(grpc::routes(mounts), grpc::SERVICES).await
    })
}
