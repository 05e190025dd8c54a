//! The host agent: one machine's pool and sandboxes. It has no database. What it needs to know
//! comes with each call or is on its disk, and its sandboxes keep running while it restarts.

mod config;
mod error;
mod fence;
mod files;
mod grpc;
mod host;
mod relay;
mod report;
mod sandbox;

use std::process::ExitCode;

use clap::Parser;

use crate::{config::Arguments, host::Host};

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    berth_service::run("host-agent", arguments.options.clone(), async |server| {
        let host = Host::open(&arguments, &server)?;
        let running = host.recover()?;
        server.tasks.spawn(host.clone().report(arguments.registration(&host, &running)?));
        server.tasks.spawn(host.clone().reclaim());
        server.serve(grpc::routes(host), grpc::SERVICES).await
    })
}
