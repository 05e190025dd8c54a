//! What a process may dial for a tenant: the operator's ranges, and never the mesh's own listeners.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use berth_network::Fence;
use clap::Args;
use futures::future::join_all;
use http::Uri;
use ipnet::IpNet;
use tokio::{
    net::lookup_host,
    sync::watch,
    time::{sleep, timeout},
};

use crate::{Options, Tasks};

const LOOKUP_WAIT: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_secs(5);

#[derive(Args, Clone, Debug)]
pub struct Reach {
    /// Ranges that are never dialled for a tenant, beside the clouds' metadata addresses.
    #[arg(long, env = "BERTH_EGRESS_BLOCK", value_delimiter = ',', value_parser = parse_range)]
    pub egress_block: Vec<IpNet>,
    /// Ranges that are not public and that a policy or a data mount may still reach.
    #[arg(long, env = "BERTH_EGRESS_ALLOW_PRIVATE", value_delimiter = ',', value_parser = parse_range)]
    pub egress_allow_private: Vec<IpNet>,
    /// More of the mesh's listeners, as HOST:PORT, which no tenant reaches: its gateway, databases and hosts.
    #[arg(long, env = "BERTH_MESH_LISTENERS", value_delimiter = ',')]
    mesh_listeners: Vec<String>,
}

/// A range, or one address.
pub fn parse_range(text: &str) -> Result<IpNet, ipnet::AddrParseError> {
    text.trim().parse::<IpAddr>().map(IpNet::from).or_else(|_| text.trim().parse())
}

impl Reach {
    /// The fence, which follows the addresses that the listeners' names have.
    pub async fn watch(
        &self,
        options: &Options,
        advertised: Option<Uri>,
        tasks: &Tasks,
    ) -> watch::Receiver<Fence> {
        let Options { policy_url, scheduler_url, volume_url, snapshot_url, data_mount_url, .. } =
            options;
        let services = [policy_url, scheduler_url, volume_url, snapshot_url, data_mount_url];
        let urls = services.into_iter().flatten().chain(&advertised).filter_map(|url| {
            let usual = if url.scheme_str() == Some("https") { 443 } else { 80 };
            Some(format!("{}:{}", url.host()?, url.port_u16().unwrap_or(usual)))
        });
        let own = options.metrics_listen.into_iter().chain([options.listen]);
        let others = self.mesh_listeners.iter().map(|other| other.trim().to_owned());
        let names = own.map(|own| own.to_string()).chain(urls).chain(others);
        let mut listeners = Listeners(names.map(|name| (name, Vec::new())).collect());

        let (allow_private, block) = (self.egress_allow_private.clone(), self.egress_block.clone());
        let (fence, watched) =
            watch::channel(Fence { allow_private, block, mesh: listeners.resolve().await });
        tasks.spawn(async move {
            loop {
                sleep(LOOK_AGAIN).await;
                let now = listeners.resolve().await;
                if fence.borrow().mesh != now {
                    fence.send_modify(|fence| fence.mesh = now);
                }
            }
        });
        watched
    }
}

/// Each as `HOST:PORT`, with the addresses that it last had.
struct Listeners(Vec<(String, Vec<SocketAddr>)>);

impl Listeners {
    async fn resolve(&mut self) -> Vec<SocketAddr> {
        let lookups = self.0.iter_mut().map(|(name, addresses)| async move {
            if let Ok(Ok(found)) = timeout(LOOKUP_WAIT, lookup_host(name.as_str())).await {
                *addresses = found.collect();
            }
        });
        join_all(lookups).await;
        let mut all = Vec::from_iter(self.0.iter().flat_map(|(_, addresses)| addresses).copied());
        all.sort();
        all
    }
}
