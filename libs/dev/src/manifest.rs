//! `mesh.json`. The secrets and the gateway's port in it last from one start to the next.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
pub(crate) use berth_authority::write_private;
use berth_service::{Dialer, Member, Peer};
use berth_sys::port::Port;
use serde::{Deserialize, Serialize};

use crate::{Authority, certificates};

const FILE: &str = "mesh.json";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Listener {
    pub address: SocketAddr,
    /// Berth's own processes serve /metrics here.
    pub metrics: Option<SocketAddr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// Unused while there is `tls`.
    pub mesh_token: String,
    pub admin_token: String,
    /// For Postgres and Redis.
    pub password: String,
    /// The token of the tenant `dev`, once it has been made.
    pub token: String,
    /// Wraps the tenants' keys, unless `BERTH_MASTER_KEY` is set. A mesh from
    /// before there was one gets it at its next start.
    #[serde(default = "secret")]
    pub master_key: String,
    /// What its regions show to each other.
    #[serde(default = "secret")]
    pub region_token: String,
    /// By name: `postgres`, `redis`, each service, its further replicas from `SERVICE-2` on, and
    /// each `host-N`.
    pub processes: BTreeMap<String, Listener>,
    /// Where each gateway serves previews, by its name. Their URLs lead to the first.
    #[serde(default)]
    pub previews: BTreeMap<String, SocketAddr>,
    /// Has a directory for each of Berth's processes, and `authority`. `None` without mutual TLS.
    #[serde(default)]
    pub tls: Option<PathBuf>,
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
        Self {
            mesh_token: secret(),
            admin_token: format!("berth_admin_{}", secret()),
            password: secret(),
            token: String::new(),
            master_key: secret(),
            region_token: secret(),
            processes: BTreeMap::new(),
            previews: BTreeMap::new(),
            tls: None,
        }
    }

    pub(crate) fn save(&self, directory: &Path) -> Result<()> {
        write_private(&directory.join(FILE), &serde_json::to_string_pretty(self)?)
    }

    /// Gives each process the port that it had, if that is free, and otherwise another. No other mesh
    /// takes them while the result lives.
    pub(crate) fn assign_ports<'a>(
        &mut self,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Port>> {
        let mut held = Vec::new();
        let mut take = |wanted: Option<SocketAddr>| -> Result<SocketAddr> {
            let again = wanted.and_then(|address| Port::reserve(address).ok());
            Ok(held.push_mut(again.map_or_else(Port::any, Ok)?).address)
        };
        let before = std::mem::take(&mut self.processes);
        for name in names {
            let old = before.get(name);
            let address = take(old.map(|old| old.address))?;
            let ours = !matches!(name, "postgres" | "redis");
            let metrics = ours.then(|| take(old.and_then(|old| old.metrics))).transpose()?;
            self.processes.insert(name.into(), Listener { address, metrics });
        }
        let previews = self
            .replicas("gateway")
            .map(|name| Ok((name.to_owned(), take(self.previews.get(name).copied())?)));
        self.previews = previews.collect::<Result<_>>()?;
        Ok(held)
    }

    /// Where one of Berth's own processes serves gRPC.
    pub fn url(&self, name: &str) -> String {
        format!("http://{}", self.processes[name].address)
    }

    /// Where every replica of a service does, with commas between.
    pub fn urls(&self, service: &str) -> String {
        self.replicas(service).map(|name| self.url(name)).collect::<Vec<_>>().join(",")
    }

    /// The names of a service's processes.
    pub fn replicas(&self, service: &str) -> impl Iterator<Item = &str> {
        let names = self.processes.keys().map(String::as_str);
        names.filter(move |name| service_of(name) == service)
    }

    /// Berth's own processes: the name of each, and who it is.
    pub fn members(&self) -> impl Iterator<Item = (&str, Member)> {
        self.processes.keys().filter_map(|name| Some((name.as_str(), member(name)?)))
    }

    /// The variable with which a process shows that it belongs to the mesh.
    pub fn credentials(&self, name: &str) -> (&'static str, OsString) {
        match &self.tls {
            Some(tls) => ("BERTH_TLS_DIR", tls.join(name).into()),
            None => ("BERTH_MESH_TOKEN", (&self.mesh_token).into()),
        }
    }

    /// Makes connections as `caller`, with a new certificate.
    pub fn dialer(&self, caller: &Member) -> Result<Dialer> {
        let Some(tls) = &self.tls else { return self.plain_dialer() };
        let issued =
            Authority::open(&tls.join("authority"))?.issue(caller, certificates::LIFETIME)?;
        issued.tls().map(Dialer::Tls)
    }

    fn plain_dialer(&self) -> Result<Dialer> {
        Dialer::with_token(&self.mesh_token.as_str().into())
    }

    /// A connection to one of Berth's own processes, as `caller`. A gateway knows no such caller.
    pub fn dial(&self, name: &str, caller: &Member) -> Result<Peer> {
        let member = member(name).with_context(|| format!("{name} is not one of Berth's own"))?;
        let dialer =
            if member == Member::Gateway { self.plain_dialer()? } else { self.dialer(caller)? };
        Ok(dialer.dial(member, &[self.url(name).parse()?]))
    }

    /// A preview is at `http://TOKEN.localhost:PORT`.
    pub fn preview_url(&self) -> String {
        format!("http://localhost:{}", self.previews["gateway"].port())
    }

    pub fn database_url(&self) -> String {
        let address = self.processes["postgres"].address;
        format!("postgres://berth:{}@{address}/postgres?sslmode=disable", self.password)
    }

    pub fn redis_url(&self) -> String {
        format!("redis://:{}@{}", self.password, self.processes["redis"].address)
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = &str> {
        self.replicas("host")
    }
}

/// A process's name without its number.
fn service_of(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('-')
}

fn member(name: &str) -> Option<Member> {
    match service_of(name) {
        "host" => Some(Member::Host(name.into())),
        service => service.parse().ok(),
    }
}

fn secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_manifest_gets_a_master_key_and_keeps_it() {
        let old =
            r#"{"mesh_token":"a","admin_token":"b","password":"c","token":"","processes":{}}"#;
        let first: Manifest = serde_json::from_str(old).unwrap();
        let again: Manifest =
            serde_json::from_str(&serde_json::to_string(&first).unwrap()).unwrap();
        assert_eq!((first.master_key.len(), &first.master_key), (64, &again.master_key));
    }
}
