use std::path::PathBuf;

use berth_api::mesh::v1::RegisterHostRequest;
use berth_service::{Options, parse_label, uid::SandboxUid};
use bytesize::ByteSize;
use clap::Parser;
use ipnet::IpNet;

use crate::host::Host;

/// Keeps one machine's pool and runs its sandboxes. Needs root.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    #[command(flatten)]
    pub options: Options,
    /// This host's name in the mesh.
    #[arg(long, env = "BERTH_HOST_NAME")]
    pub name: String,
    /// Where the mesh reaches this agent. Default: the address that it listens on.
    #[arg(long, env = "BERTH_ADVERTISE_URL")]
    advertise_url: Option<String>,
    /// Labels for this host, as KEY=VALUE.
    #[arg(long = "label", env = "BERTH_HOST_LABELS", value_delimiter = ',', value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// Holds all of this host's state.
    #[arg(long, env = "BERTH_DATA_DIR", default_value = "/var/lib/berth")]
    pub data_dir: PathBuf,
    /// The size of a new pool, unless the data directory is on btrfs. Default: 80% of what is free.
    #[arg(long, env = "BERTH_POOL_SIZE")]
    pub pool_size: Option<ByteSize>,
    /// gVisor's runtime.
    #[arg(long, env = "BERTH_RUNSC", default_value = "runsc")]
    pub runsc: PathBuf,
    /// The statically linked guest agent.
    #[arg(long, env = "BERTH_GUEST_AGENT", default_value = "/usr/libexec/berth-guest-agent")]
    pub guest_agent: PathBuf,
    /// How many sandboxes may run here at once.
    #[arg(long, env = "BERTH_MAX_SANDBOXES", default_value = "1000")]
    pub max_sandboxes: usize,
    /// Ranges that are not public and that images may still be pulled from.
    #[arg(long, env = "BERTH_REGISTRY_ALLOW_PRIVATE", value_delimiter = ',', value_parser = parse_range)]
    pub registry_allow_private: Vec<IpNet>,
    /// Ranges that are never dialled for a tenant, beside the clouds' metadata addresses.
    #[arg(long, env = "BERTH_EGRESS_BLOCK", value_delimiter = ',', value_parser = parse_range)]
    pub egress_block: Vec<IpNet>,
}

/// A range, or one address.
fn parse_range(text: &str) -> Result<IpNet, ipnet::AddrParseError> {
    text.trim().parse::<std::net::IpAddr>().map(IpNet::from).or_else(|_| text.trim().parse())
}

impl Arguments {
    pub fn registration(
        &self,
        host: &Host,
        running: &[SandboxUid],
    ) -> anyhow::Result<RegisterHostRequest> {
        let memory = rustix::system::sysinfo();
        Ok(RegisterHostRequest {
            host: self.name.clone(),
            address: self
                .advertise_url
                .clone()
                .unwrap_or_else(|| format!("http://{}", self.options.listen)),
            labels: self.labels.iter().cloned().collect(),
            cpus: std::thread::available_parallelism()?.get().try_into()?,
            memory_bytes: memory.totalram * u64::from(memory.mem_unit),
            runtime_version: host.gvisor.version.clone(),
            running_uids: running.iter().map(ToString::to_string).collect(),
        })
    }
}
