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
mod join;
mod key;
mod policy;
mod preview;
mod reconcile;
mod region;
mod secret;
mod store;
mod sweep;
mod tenant;
mod token;
mod vault;
mod workflow;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use berth_authority::Authority;
use berth_keys::MasterKeys;
use berth_region::Outbox;
use berth_service::{Counters, Mesh, Options, Tasks, secret_from_env};
use berth_store::{Database, Notices, Redis, Schema};
use clap::Parser;

use crate::{grant::Feeds, preview::Origin};

const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps tenants, keys, policies, secrets, previews and the audit log. Needs BERTH_DATABASE_URL,
/// BERTH_REDIS_URL and BERTH_ADMIN_TOKEN, and for secrets BERTH_MASTER_KEY, with earlier ones in
/// BERTH_OLD_MASTER_KEYS.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    /// The URL below whose host each preview gets a name, such as `https://preview.example.com`.
    #[arg(long, env = "BERTH_PREVIEW_URL")]
    preview_url: Option<String>,
    /// The directory of a `berth-certs` authority, which certifies the hosts that join.
    #[arg(long, env = "BERTH_HOST_AUTHORITY")]
    host_authority: Option<PathBuf>,
    #[command(flatten)]
    regions: berth_region::Options,
}

#[derive(Clone)]
struct Policy {
    database: Database,
    notices: Notices,
    outbox: Outbox,
    redis: Redis,
    mesh: Mesh,
    tasks: Tasks,
    admin: token::Hash,
    masters: Option<MasterKeys>,
    preview_origin: Option<Origin>,
    host_authority: Option<Arc<Path>>,
    feeds: Arc<Feeds>,
    denials: Counters,
}

fn main() -> ExitCode {
    let schema = Schema::new("policy", sqlx::migrate!());
    let Arguments { options, preview_url, host_authority, regions } = schema.arguments();
    berth_service::run("policy", options, async |server| {
        let origin = preview_url.filter(|url| !url.is_empty()).map(|url| Origin::parse(&url));
        host_authority
            .as_deref()
            .map(Authority::open)
            .transpose()
            .context("BERTH_HOST_AUTHORITY")?;
        let database = Database::open(&server, &schema).await?;
        let policy = Policy {
            admin: token::hash(&secret_from_env("BERTH_ADMIN_TOKEN", 16)?),
            masters: MasterKeys::from_env()?,
            preview_origin: origin.transpose().context("BERTH_PREVIEW_URL")?,
            notices: Notices::listen(&database, &server.tasks),
            outbox: Outbox::new(&database, regions.open()?),
            database,
            redis: Redis::open()?,
            mesh: server.mesh.clone(),
            tasks: server.tasks.clone(),
            host_authority: host_authority.map(Into::into),
            feeds: Arc::default(),
            denials: server.instruments.counters(audit::record::DENIALS),
        };
        server.tasks.reconcile(policy.clone(), Policy::reconcile);
        server.tasks.reconcile(policy.clone(), Policy::give_up_on_attempts);
        policy.keep_regions_told(&server);
        let pruning = policy.clone();
        server.tasks.every(PRUNE_INTERVAL, "prune old rows", move || pruning.clone().prune());
        server.serve(grpc::routes(policy), grpc::SERVICES).await
    })
}
