//! `mcp`: standard input and output carry the protocol, and nothing else.

use std::process;

use anyhow::Result;
use clap::{Args, builder::NonEmptyStringValueParser};
use rmcp::{ServiceExt, service::ServerInitializeError, transport::io::stdio_pipes};
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{context::Context, exit, follow::FAREWELL, mcp::Server, signals::Signals};

#[derive(Args)]
pub struct Mcp {
    sandbox: String,
    /// The program in the sandbox that reads commands, given -c
    #[arg(long, value_name = "PROGRAM", default_value = "sh", value_parser = NonEmptyStringValueParser::new())]
    shell: String,
}

impl Mcp {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, calls) = (context.client_for_many_changes()?, TaskTracker::new());
        let server = Server::new(client, &self.sandbox, self.shell, calls.clone()).await?;
        let (mut signals, cancel) = (Signals::catch()?, CancellationToken::new());
        let signal = tokio::select! {
            served = serve(server, cancel.clone()) => served.map(|()| None),
            signal = signals.next() => Ok(Some(signal)),
        };
        // Commands in the foreground are being killed, and leaving now would strand them.
        cancel.cancel();
        calls.close();
        let _ = timeout(FAREWELL, calls.wait()).await;
        match signal? {
            // Returning would wait for a read of standard input, which cannot be cancelled.
            Some(signal) => process::exit(exit::of_signal(signal).into()),
            None => Ok(()),
        }
    }
}

/// Returns once the client has closed our input.
async fn serve(server: Server, cancel: CancellationToken) -> Result<()> {
    match server.serve_with_ct(stdio_pipes(), cancel).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        service => Ok(service?.waiting().await.map(drop)?),
    }
}
