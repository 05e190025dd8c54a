//! `port-forward`: a call for each connection. One that fails is reset, and the rest go on.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context as _, Result};
use berth_api::limits::CHUNK_BYTES;
use berth_client::Client;
use clap::Args;
use futures::{StreamExt, stream::FuturesUnordered};
use rustix::net::sockopt::set_socket_linger;
use serde_json::json;
use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpStream},
};

use crate::{context::Context, output, parse};

/// More wait to be accepted. It is well within the usual limit on open files.
const CONNECTIONS: usize = 512;

#[derive(Args)]
pub struct PortForward {
    sandbox: String,
    /// PORT is on the sandbox's loopback; LOCAL is the same by default, and 0 picks a free one
    #[arg(value_name = "[LOCAL:]PORT", value_parser = parse::forward)]
    ports: (u16, u16),
}

impl PortForward {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, (local, port)) = (context.client()?, self.ports);
        let sandbox = client.get_sandbox(&self.sandbox).await?.name;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {local}"))?;
        let address = listener.local_addr()?.to_string();
        output::print(match context.out.json {
            true => json!({ "address": address }).to_string(),
            false => address,
        })?;
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < CONNECTIONS => {
                    connections.push(forward(&client, &sandbox, port, accepted?.0));
                }
                Some(ended) = connections.next() => {
                    ended.unwrap_or_else(|error| context.out.error(&error));
                }
            }
        }
    }
}

async fn forward(client: &Client, sandbox: &str, port: u16, mut local: TcpStream) -> Result<()> {
    let carry = async {
        local.set_nodelay(true)?;
        let mut remote = client.connect_port(sandbox, port).await?;
        copy_bidirectional_with_sizes(&mut local, &mut remote, CHUNK_BYTES, CHUNK_BYTES).await?;
        anyhow::Ok(())
    };
    // With no linger, closing resets: what was cut short must not look complete.
    carry.await.inspect_err(|_| _ = set_socket_linger(&local, Some(Duration::ZERO)))
}
