//! The gateway: the one public address. It authenticates each call and forwards its bytes
//! unparsed, and serves previews on a port of their own. It keeps nothing but short-lived caches.

mod addressed;
mod ending;
mod forward;
mod keys;
mod memo;
mod preview;
mod rate;
mod sandbox;
mod tape;

use std::{collections::BTreeSet, net::SocketAddr, process::ExitCode, sync::Arc};

use axum::Router;
use berth_service::{Options, access::Method};
use berth_store::Redis;
use clap::Parser;

use crate::{forward::Gateway, preview::Previews};

/// Serves the public API and previews. Needs BERTH_REDIS_URL.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Where to serve previews, over HTTP and WebSocket.
    #[arg(long, env = "BERTH_PREVIEW_LISTEN")]
    preview_listen: Option<SocketAddr>,
}

fn main() -> ExitCode {
    let Arguments { options, preview_listen } = berth_service::arguments();
    berth_service::run("gateway", options, async |server| {
        let gateway = Arc::new(Gateway::new(server.mesh.clone()));
        let previews = Previews::new(gateway.clone(), server.tasks.clone());
        if let Some(address) = preview_listen {
            preview::listen(previews.clone(), address, server.public_tls())?;
        }
        let (keys, cache) = (gateway.keys.clone(), gateway.keys.clone());
        server.tasks.spawn(Redis::open()?.follow_revocations(move || {
            cache.forget_all();
            previews.forget_all();
        }));

        let router = Router::new().fallback(forward::forward).with_state(gateway);
        let public = Method::all().filter(|method| method.route.is_some());
        let services = Vec::from_iter(public.map(Method::service).collect::<BTreeSet<_>>());
        server.serve_with(router, &services, keys).await
    })
}
