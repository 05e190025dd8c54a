//! The policy service: tenants and their API keys.

mod error;
mod grpc;
mod key;
mod reconcile;
mod store;
mod sweep;
mod tenant;
mod token;

use std::process::ExitCode;

use berth_service::{Mesh, Options, secret_from_env};
use berth_store::{Database, Redis};
use clap::Parser;

/// Keeps tenants and their API keys. Needs BERTH_DATABASE_URL, BERTH_REDIS_URL and
/// BERTH_ADMIN_TOKEN.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

#[derive(Clone)]
struct Policy {
    database: Database,
    redis: Redis,
    mesh: Mesh,
    admin: token::Hash,
}

fn main() -> ExitCode {
    berth_service::run("policy", Arguments::parse().options, async |server| {
        let policy = Policy {
            admin: token::hash(&secret_from_env("BERTH_ADMIN_TOKEN", 16)?),
            database: Database::open(&server, "policy", sqlx::migrate!()).await?,
            redis: Redis::open()?,
            mesh: server.mesh.clone(),
        };
        server.tasks.reconcile(policy.clone(), Policy::reconcile);
        server.serve(grpc::routes(policy), grpc::SERVICES).await
    })
}
