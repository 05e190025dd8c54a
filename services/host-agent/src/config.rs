use std::{io, path::PathBuf, time::Duration};

use berth_api::mesh::v1::{Engines, RegisterHostRequest};
use berth_runtime::Kind;
use berth_service::{Options, Reach, parse_label, parse_range};
use bytesize::ByteSize;
use clap::{ArgAction, Parser};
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
    pub advertise_url: Option<String>,
    /// Labels for this host, as KEY=VALUE.
    #[arg(long = "label", env = "BERTH_HOST_LABELS", value_delimiter = ',', value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// With `true` it asks the policy service for a new certificate at its start and each day.
    #[arg(long, env = "BERTH_RENEW_CERTIFICATE", default_value = "false", action = ArgAction::Set)]
    pub renew_certificate: bool,
    /// Holds all of this host's state.
    #[arg(long, env = "BERTH_DATA_DIR", default_value = "/var/lib/berth")]
    pub data_dir: PathBuf,
    /// The size of a new pool, unless the data directory is on btrfs. Default: 80% of what is free.
    #[arg(long, env = "BERTH_POOL_SIZE")]
    pub pool_size: Option<ByteSize>,
    #[command(flatten)]
    pub store: berth_objects::Options,
    /// How often to make each volume that has changed durable. `0` means only when asked.
    #[arg(long, env = "BERTH_DURABLE_INTERVAL", default_value = "1m", value_parser = humantime::parse_duration)]
    pub durable_interval: Duration,
    /// How often to report what tenants use, from 1s to 1h.
    #[arg(long, env = "BERTH_USAGE_INTERVAL", default_value = "1m", value_parser = parse_usage_interval)]
    pub usage_interval: Duration,
    /// How much to keep of images and snapshots that are durable and not in use. Default: all that fits.
    #[arg(long, env = "BERTH_CACHE_SIZE")]
    pub cache_size: Option<ByteSize>,
    /// The runtimes that this host offers. At first its spares are of the first.
    #[arg(long, env = "BERTH_RUNTIMES", default_value = "gvisor", value_delimiter = ',')]
    pub runtimes: Vec<Kind>,
    #[command(flatten)]
    pub firecracker: berth_firecracker::Options,
    /// The file server of microVMs. Default: berth-share, beside this program.
    #[arg(long, env = "BERTH_FILE_SERVER")]
    pub file_server: Option<PathBuf>,
    /// gVisor's runtime.
    #[arg(long, env = "BERTH_RUNSC", default_value = "runsc")]
    pub runsc: PathBuf,
    /// The statically linked guest agent.
    #[arg(long, env = "BERTH_GUEST_AGENT", default_value = "/usr/libexec/berth-guest-agent")]
    pub guest_agent: PathBuf,
    /// How many sandboxes may run here at once.
    #[arg(long, env = "BERTH_MAX_SANDBOXES", default_value = "1000")]
    pub max_sandboxes: usize,
    /// How many runtimes to keep ready for starts, and as many for forks and resumes.
    #[arg(long, env = "BERTH_WARM_SANDBOXES", default_value = "4")]
    pub warm_sandboxes: u8,
    /// Ranges that are not public and that images may still be pulled from.
    #[arg(long, env = "BERTH_REGISTRY_ALLOW_PRIVATE", value_delimiter = ',', value_parser = parse_range)]
    pub registry_allow_private: Vec<IpNet>,
    #[command(flatten)]
    pub reach: Reach,
    /// With `false` sandboxes have only loopback, and none that has a policy runs here.
    #[arg(long, env = "BERTH_NETWORK", default_value = "true", action = ArgAction::Set)]
    pub network: bool,
    /// With `false` commands and file calls are left out of the volumes' event logs.
    #[arg(long, env = "BERTH_LOG_CALLS", default_value = "true", action = ArgAction::Set)]
    pub log_calls: bool,
    /// The egress proxy. Default: berth-egress, beside this program.
    #[arg(long, env = "BERTH_EGRESS_PROXY")]
    pub egress_proxy: Option<PathBuf>,
    /// The filter for path scopes. Default: berth-scope, beside this program.
    #[arg(long, env = "BERTH_SCOPE_FILTER")]
    pub scope_filter: Option<PathBuf>,
    #[command(flatten)]
    pub mounts: crate::mounts::MountOptions,
}

fn parse_usage_interval(text: &str) -> anyhow::Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    anyhow::ensure!((1..=3600).contains(&interval.as_secs()), "it must be from 1s to 1h");
    Ok(interval)
}

/// The program that was `given`, or else the one of that `name` beside this one.
pub fn program(given: &Option<PathBuf>, name: &str) -> io::Result<PathBuf> {
    match given {
        Some(given) => std::path::absolute(given),
        None => Ok(std::env::current_exe()?.with_file_name(name)),
    }
}

pub fn cores() -> anyhow::Result<u32> {
    Ok(std::thread::available_parallelism()?.get().try_into()?)
}

impl Arguments {
    pub fn registration(&self, host: &Host) -> anyhow::Result<RegisterHostRequest> {
        let memory = rustix::system::sysinfo();
        Ok(RegisterHostRequest {
            host: self.name.clone(),
            address: self
                .advertise_url
                .clone()
                .unwrap_or_else(|| format!("http://{}", self.options.listen)),
            labels: self.labels.iter().cloned().collect(),
            cpus: cores()?,
            memory_bytes: memory.totalram * u64::from(memory.mem_unit),
            runtime_version: host
                .runtimes
                .get(Kind::Gvisor)
                .map(|it| it.engine().version.clone())
                .unwrap_or_default(),
            engines: Some(Engines { all: host.runtimes.engines() }),
            running_uids: Vec::new(),
            pool_uid: host.pool.uid().to_string(),
            max_sandboxes: self.max_sandboxes.try_into().unwrap_or(u32::MAX),
            cpu_features: berth_runtime::cpu_features(),
            durable: host.store.is_some(),
            policies: host.boundary.has_network(),
            mount_drivers: host.mounts.programs.kinds(),
        })
    }
}
