//! `mesh.json`. The secrets and the gateway's port in it last from one start to the next.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const FILE: &str = "mesh.json";
/// Below the ports that Linux gives to outgoing connections, which could take one while its process
/// restarts.
const PORTS: std::ops::Range<u16> = 10_000..32_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Listener {
    pub address: SocketAddr,
    /// Berth's own processes serve /metrics here.
    pub metrics: Option<SocketAddr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub mesh_token: String,
    pub admin_token: String,
    /// For Postgres and Redis.
    pub password: String,
    /// The token of the tenant `dev`, once it has been made.
    pub token: String,
    /// By name: `postgres`, `redis`, each service, and each `host-N`.
    pub processes: BTreeMap<String, Listener>,
}

impl Manifest {
    pub fn load(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(FILE);
        let loaded = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => serde_json::from_slice(&text?),
        };
        loaded.with_context(|| format!("cannot read {}", path.display()))
    }

    pub(crate) fn new() -> Self {
        let secret = || hex::encode(rand::random::<[u8; 32]>());
        Self {
            mesh_token: secret(),
            admin_token: format!("berth_admin_{}", secret()),
            password: secret(),
            token: String::new(),
            processes: BTreeMap::new(),
        }
    }

    pub(crate) fn save(&self, directory: &Path) -> Result<()> {
        write_private(&directory.join(FILE), &serde_json::to_string_pretty(self)?)
    }

    /// Gives each process the port that it had, if that is free, and otherwise another.
    pub(crate) fn assign_ports<'a>(&mut self, names: impl Iterator<Item = &'a str>) -> Result<()> {
        // Held to the end, so that none is given twice.
        let mut held = Vec::new();
        let mut take = |wanted: Option<SocketAddr>| -> Result<SocketAddr> {
            let random = || SocketAddr::from((Ipv4Addr::LOCALHOST, rand::random_range(PORTS)));
            let mut candidates =
                wanted.into_iter().chain(std::iter::repeat_with(random).take(1000));
            let listener = candidates.find_map(|address| TcpListener::bind(address).ok());
            held.push(listener.context("no loopback port is free")?);
            Ok(held[held.len() - 1].local_addr()?)
        };
        let before = std::mem::take(&mut self.processes);
        for name in names {
            let old = before.get(name);
            let address = take(old.map(|old| old.address))?;
            let ours = !matches!(name, "postgres" | "redis");
            let metrics = ours.then(|| take(old.and_then(|old| old.metrics))).transpose()?;
            self.processes.insert(name.into(), Listener { address, metrics });
        }
        Ok(())
    }

    /// Where one of Berth's own processes serves gRPC.
    pub fn url(&self, name: &str) -> String {
        format!("http://{}", self.processes[name].address)
    }

    pub fn database_url(&self) -> String {
        let address = self.processes["postgres"].address;
        format!("postgres://berth:{}@{address}/postgres?sslmode=disable", self.password)
    }

    pub fn redis_url(&self) -> String {
        format!("redis://:{}@{}", self.password, self.processes["redis"].address)
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = &str> {
        self.processes.keys().map(String::as_str).filter(|name| name.starts_with("host-"))
    }
}

/// Writes a file that holds secrets, whole or not at all.
pub(crate) fn write_private(path: &Path, text: &str) -> Result<()> {
    let partial = path.with_extension("partial");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(partial, path).with_context(|| format!("cannot write {}", path.display()))
}
