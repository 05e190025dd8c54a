//! The gateway: the one public address. It authenticates each call and forwards its bytes
//! unparsed. It keeps nothing but two short-lived caches.

mod forward;
mod keys;
mod memo;
mod sandbox;

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use axum::Router;
use berth_service::{Options, access::Method};
use berth_store::Redis;
use clap::Parser;

use crate::{forward::Gateway, keys::Keys};

/// Serves the public API. Needs BERTH_REDIS_URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    berth_service::run("gateway", Arguments::parse().options, async |server| {
        let keys = Arc::new(Keys::new(server.mesh.clone()));
        let cache = keys.clone();
        server.tasks.spawn(Redis::open()?.follow_revocations(move || cache.known.forget_all()));

        let gateway = Arc::new(Gateway::new(server.mesh.clone()));
        let router = Router::new().fallback(forward::forward).with_state(gateway);
        let public = Method::all().filter(|method| method.route.is_some());
        let services = Vec::from_iter(public.map(Method::service).collect::<BTreeSet<_>>());
        server.serve_with(router, &services, keys).await
    })
}
