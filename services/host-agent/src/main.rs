//! The host agent: one machine's pool and sandboxes. It has no database. What it needs to know
//! comes with each call or is on its disk, and its sandboxes keep running while it restarts.

mod attempts;
mod boundary;
mod certificate;
mod config;
mod disk;
mod durable;
mod error;
mod fence;
mod files;
mod grpc;
mod guest;
mod host;
mod journal;
mod lease;
mod lru;
mod memory;
mod merge;
mod meter;
mod mounts;
mod relay;
mod report;
mod runtimes;
mod sandbox;
mod scope;
mod session;

use std::process::ExitCode;

use anyhow::Context;

use crate::{config::Arguments, host::Host};

fn main() -> ExitCode {
    let arguments: Arguments = berth_service::arguments();
    berth_service::run("host-agent", arguments.options.clone(), async |server| {
        let host = Host::open(&arguments, &server).await?;
        host.recover().context("cannot take over what the last agent left")?;
        if host.store.is_some() {
            server.tasks.spawn(host.clone().keep_lease());
            server.tasks.spawn(host.clone().keep_durable());
            server.tasks.spawn(host.clone().evict(arguments.cache_size.map(|it| it.as_u64())));
        }
        server.tasks.spawn(host.clone().report(arguments.registration(&host)?));
        server.tasks.spawn(host.clone().reclaim());
        server.tasks.spawn(host.clone().keep_spares());
        server.tasks.spawn(host.clone().keep_networks());
        server.tasks.spawn(host.clone().watch_scopes());
        server.tasks.spawn(host.clone().send_audit());
        server.tasks.spawn(host.clone().send_calls());
        if let Some(directory) =
            arguments.options.tls_dir.clone().filter(|_| arguments.renew_certificate)
        {
            server.tasks.spawn(host.clone().keep_certified(directory));
        }
        let metered = host.clone();
        server.tasks.every(arguments.usage_interval, "record usage", move || {
            metered.clone().record_usage()
        });
        server.instruments.gauges(host.clone(), Host::gauges);
        let served = server.serve(grpc::routes(host.clone()), grpc::SERVICES).await;
        tokio::join!(
            host.drop_spares(),
            host.write_all_out(),
            host.send_last_audit(),
            host.send_last_calls(),
            host.record_last_usage()
        );
        served
    })
}
