//! The scheduler: hosts, placement and the life of sandboxes.

mod crew;
mod error;
mod fleet;
mod grpc;
mod host;
mod lifecycle;
mod periodic;
mod placement;
mod quota;
mod reconcile;
mod resources;
mod runtimes;
mod sandbox;
mod store;
mod tenant;
mod wait;
mod watch;

use std::{process::ExitCode, sync::Arc, time::Duration};

use berth_service::{Mesh, Options, Slots, Tasks};
use berth_store::{Database, Notices, Redis, Schema};
use clap::Parser;

use crate::{fleet::Fleet, host::Leases, runtimes::Runtimes, tenant::Turns};

/// Each keeps a lock for the length of an upload, and most locks must stay free for quick work.
const AWAITED_POINTS: usize = 16;
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
const PRUNE_INTERVAL: Duration = Duration::from_mins(10);

/// Keeps hosts and sandboxes. Needs BERTH_DATABASE_URL and BERTH_REDIS_URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    /// How long a host may run its sandboxes without reaching the scheduler, from 2s to 1h.
    #[arg(long, env = "BERTH_HOST_LEASE", default_value = "20s", value_parser = host::parse_lease)]
    host_lease: Duration,
    #[command(flatten)]
    runtimes: Runtimes,
}

#[derive(Clone)]
struct Scheduler {
    database: Database,
    notices: Notices,
    redis: Redis,
    mesh: Mesh,
    tasks: Tasks,
    fleet: Arc<Fleet>,
    runtimes: Arc<Runtimes>,
    leases: Arc<Leases>,
    turns: Arc<Turns>,
    awaited_points: Arc<Slots>,
}

fn main() -> ExitCode {
    let schema = Schema::new("scheduler", sqlx::migrate!());
    let Arguments { options, host_lease, runtimes } = schema.arguments();
    berth_service::run("scheduler", options, async move |server| {
        let database = Database::open(&server, &schema).await?;
        let scheduler = Scheduler {
            notices: Notices::listen(&database, &server.tasks),
            database,
            redis: Redis::open()?,
            mesh: server.mesh.clone(),
            tasks: server.tasks.clone(),
            fleet: Arc::default(),
            runtimes: runtimes.into(),
            awaited_points: Arc::new(Slots::new(AWAITED_POINTS)),
            leases: Arc::new(Leases::new(host_lease)),
            turns: Arc::default(),
        };
        scheduler.reconcile();
        scheduler.watch_leases();
        scheduler.serve_schedules();
        let pool = scheduler.database.pool.clone();
        server.instruments.gauges(pool.clone(), store::fleet::readings);
        let used = pool.clone();
        server
            .tasks
            .every(PRUNE_INTERVAL, "prune usage", move || store::usage::prune(used.clone()));
        server.tasks.every(TRIM_INTERVAL, "trim events", move || store::events::trim(pool.clone()));
        server.serve(grpc::routes(scheduler), grpc::SERVICES).await
    })
}
