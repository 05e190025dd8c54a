//! The policy service: tenants, keys, policies, secrets, previews, the audit log and the ledger of effects.

mod audit;
mod authority;
mod binding;
mod change;
mod check;
mod effect;
mod error;
mod grant;
mod grpc;
mod key;
mod policy;
mod preview;
mod reconcile;
mod secret;
mod store;
mod sweep;
mod tenant;
mod token;
mod vault;
mod workflow;

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use berth_keys::MasterKeys;
use berth_service::{Mesh, Options, Tasks, secret_from_env};
use berth_store::{Database, Notices, Redis, Schema};
use clap::Parser;

use crate::{grant::Feeds, preview::Origin};

const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps tenants, keys, policies, secrets, previews and the audit log. Needs BERTH_DATABASE_URL,
/// BERTH_REDIS_URL and BERTH_ADMIN_TOKEN, and for secrets BERTH_MASTER_KEY.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    /// The URL below whose host each preview gets a name, such as `https://preview.example.com`.
    #[arg(long, env = "BERTH_PREVIEW_URL")]
    preview_url: Option<String>,
}

#[derive(Clone)]
struct Policy {
    database: Database,
    notices: Notices,
    redis: Redis,
    mesh: Mesh,
    tasks: Tasks,
    admin: token::Hash,
    masters: Option<MasterKeys>,
    preview_origin: Option<Origin>,
    feeds: Arc<Feeds>,
}

fn main() -> ExitCode {
    let schema = Schema::new("policy", sqlx::migrate!());
    let Arguments { options, preview_url } = schema.arguments();
    berth_service::run("policy", options, async |server| {
        let origin = preview_url.filter(|url| !url.is_empty()).map(|url| Origin::parse(&url));
        let database = Database::open(&server, &schema).await?;
        let policy = Policy {
            admin: token::hash(&secret_from_env("BERTH_ADMIN_TOKEN", 16)?),
            masters: MasterKeys::from_env()?,
            preview_origin: origin.transpose().context("BERTH_PREVIEW_URL")?,
            notices: Notices::listen(&database, &server.tasks),
            database,
            redis: Redis::open()?,
            mesh: server.mesh.clone(),
            tasks: server.tasks.clone(),
            feeds: Arc::default(),
        };
        server.tasks.reconcile(policy.clone(), Policy::reconcile);
        server.tasks.reconcile(policy.clone(), Policy::give_up_on_attempts);
        let pruning = policy.clone();
        server.tasks.every(PRUNE_INTERVAL, "prune old rows", move || pruning.clone().prune());
        server.serve(grpc::routes(policy), grpc::SERVICES).await
    })
}
