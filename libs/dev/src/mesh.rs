//! `berth dev`: starts every process, keeps them running, and takes all of it down again.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use berth_sys::port::Port;
use futures::future;
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use crate::{
    Manifest, Programs, certificates, doctor, environment, host, keep_renewed,
    manifest::write_private,
    outage, postgres,
    programs::CONTROL_SERVICES,
    ready, regions,
    supervise::{self, Supervised},
};

const START_TIMEOUT: Duration = Duration::from_secs(180);

/// How many of each thing there are to be.
#[derive(Clone, Copy)]
pub struct Shape {
    pub regions: u16,
    /// In each region, as are `replicas`.
    pub hosts: u16,
    /// Of each service.
    pub replicas: u16,
}

/// Runs a mesh in `directory` until SIGINT, SIGTERM or SIGHUP. It also has every region and host that it
/// had before, since those hold data.
pub async fn run(directory: &Path, shape: Shape) -> Result<()> {
    let programs = Programs::beside_this_one()?;
    let findings = doctor::examine(&programs);
    let lacks = |essential| -> String {
        let chosen = findings.iter().filter(|f| f.essential == essential);
        chosen
            .filter_map(|f| Some(format!("\n  {}: {}; {}", f.check, f.found, f.remedy.as_ref()?)))
            .collect()
    };
    if !lacks(true).is_empty() {
        bail!("this machine cannot run a mesh yet:{}", lacks(true));
    }
    if !lacks(false).is_empty() {
        eprintln!("sandboxes with a policy cannot run on this machine yet:{}", lacks(false));
    }
    let (broken, mut breakage) = mpsc::channel(1);
    let mut meshes = Vec::new();
    for (further, directory) in regions::directories(directory, shape.regions) {
        meshes.push(Mesh { further, ..Mesh::prepare(&directory, shape, &programs, &broken)? });
    }
    regions::introduce(meshes.iter_mut().map(|mesh| (&mut mesh.manifest, &mut mesh.peers)));
    meshes.iter().try_for_each(|mesh| mesh.manifest.save(&mesh.directory))?;

    let (mut interrupt, mut terminate, mut hang_up) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
    let serve = async {
        let started = tokio::time::timeout(START_TIMEOUT, start(&mut meshes)).await;
        started.context("the mesh did not come up; see the logs in its directory")??;
        let issue = || meshes.iter().try_for_each(|mesh| certificates::issue(&mesh.manifest));
        keep_renewed(certificates::LIFETIME, issue).await
    };
    let result = tokio::select! {
        failed = serve => failed,
        Some(error) = breakage.recv() => Err(error),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hang_up.recv() => Ok(()),
    };
    future::join_all(meshes.into_iter().map(Mesh::stop)).await.into_iter().fold(result, Result::and)
}

/// The first region's `env` is the last to appear.
async fn start(meshes: &mut [Mesh]) -> Result<()> {
    future::try_join_all(meshes.iter_mut().map(Mesh::start)).await?;
    let (first, others) = meshes.split_first_mut().expect("there is a region");
    let token = ready::tenant(&first.directory, &first.manifest).await?;
    if !others.is_empty() {
        let admin = ready::admin(&first.directory, &first.manifest)?;
        regions::spread(&admin, others.len() + 1).await?;
    }
    for mesh in others {
        ready::known(&ready::admin(&mesh.directory, &mesh.manifest)?.with_token(&token)?).await;
        mesh.announce(&token)?;
    }
    first.announce(&token)
}

struct Mesh {
    directory: PathBuf,
    programs: Programs,
    manifest: Manifest,
    broken: mpsc::Sender<anyhow::Error>,
    stores: Vec<Supervised>,
    services: Vec<Supervised>,
    /// The variables that tell it of the other regions.
    peers: Vec<(&'static str, String)>,
    /// Its name, if it is a region after the first.
    further: Option<String>,
    _claim: File,
    _ports: Vec<Port>,
}

impl Mesh {
    fn prepare(
        directory: &Path,
        Shape { hosts, replicas, .. }: Shape,
        programs: &Programs,
        broken: &mpsc::Sender<anyhow::Error>,
    ) -> Result<Self> {
        for part in ["run", "logs"] {
            let path = directory.join(part);
            fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.display()))?;
        }
        let directory = directory.canonicalize()?;
        let claim = File::create(directory.join("run/lock"))?;
        claim
            .try_lock()
            .map_err(|_| anyhow!("a mesh is already running in {}", directory.display()))?;
        remove_env(&directory)?;

        let mut manifest = Manifest::load(&directory)?.unwrap_or_else(Manifest::new);
        let hosts = manifest.hosts().count().max(hosts.into());
        let hosts: Vec<_> = (1..=hosts).map(|number| format!("host-{number}")).collect();
        let further: Vec<_> = (2..=replicas)
            .flat_map(|number| CONTROL_SERVICES.map(|service| format!("{service}-{number}")))
            .collect();
        let names = ["postgres", "redis"].into_iter().chain(CONTROL_SERVICES);
        let ports =
            manifest.assign_ports(names.chain(further.iter().chain(&hosts).map(String::as_str)))?;
        manifest.tls = certificates::begin(&directory)?;
        certificates::issue(&manifest)?;
        let (programs, broken, (stores, services, peers)) =
            (programs.clone(), broken.clone(), <_>::default());
        Ok(Self {
            directory,
            programs,
            manifest,
            broken,
            stores,
            services,
            peers,
            further: None,
            _claim: claim,
            _ports: ports,
        })
    }

    async fn start(&mut self) -> Result<()> {
        let postgres = postgres::prepare(&self.directory, &self.manifest).await?;
        self.stores.push(self.supervise("postgres", postgres));
        self.stores.push(self.supervise("redis", self.redis()?));
        ready::database(&self.directory).await;
        for service in CONTROL_SERVICES {
            for name in self.manifest.replicas(service) {
                self.services.push(self.supervise(name, self.control_service(service, name)));
            }
        }
        for name in self.manifest.hosts() {
            self.services.push(self.supervise(name, self.host_agent(name)));
        }
        ready::mesh(&self.directory, &self.manifest).await
    }

    fn announce(&mut self, token: &str) -> Result<()> {
        self.manifest.token = token.into();
        self.manifest.save(&self.directory)?;
        let (path, endpoint) = (self.directory.join("env"), self.manifest.url("gateway"));
        let Manifest { token, admin_token, .. } = &self.manifest;
        let exports = format!(
            "export BERTH_ENDPOINT={endpoint}\nexport BERTH_TOKEN={token}\nexport BERTH_ADMIN_TOKEN={admin_token}\n"
        );
        write_private(&path, &exports)?;
        // Whoever ran this with sudo uses the mesh as themselves.
        let id = |name| std::env::var(name).ok()?.parse().ok();
        std::os::unix::fs::chown(&path, id("SUDO_UID"), id("SUDO_GID"))?;
        eprintln!("Berth is ready at {endpoint}. In another shell: source {}", path.display());
        Ok(())
    }

    async fn stop(self) -> Result<()> {
        let unlisted = remove_env(&self.directory);
        future::join_all(self.services.into_iter().map(Supervised::stop)).await;
        future::join_all(self.stores.into_iter().map(Supervised::stop)).await;
        let release = |name| {
            host::release(&host::directory(&self.directory, name))
                .with_context(|| format!("cannot release {name}"))
        };
        // Every host is released, whatever happens to the others.
        let released: Vec<_> = self.manifest.hosts().map(release).collect();
        released.into_iter().fold(unlisted, Result::and)
    }

    fn supervise(&self, name: &str, command: Command) -> Supervised {
        Supervised::start(&self.directory, name, command, self.broken.clone())
    }

    fn redis(&self) -> Result<Command> {
        let (address, password) =
            (self.manifest.processes["redis"].address, &self.manifest.password);
        let (path, ip, port) =
            (self.directory.join("run/redis.conf"), address.ip(), address.port());
        write_private(
            &path,
            &format!("bind {ip}\nport {port}\nrequirepass {password}\nsave \"\"\n"),
        )?;
        let mut command = supervise::command("redis-server", &[]);
        command.arg(path).current_dir(self.directory.join("run"));
        Ok(command)
    }

    /// Each process gets only the secrets that it needs.
    fn control_service(&self, service: &str, name: &str) -> Command {
        let mut command = self.member(service, name);
        if service != "gateway" {
            command.env("BERTH_DATABASE_URL", self.manifest.database_url());
        }
        if matches!(service, "gateway" | "policy" | "scheduler") {
            command.env("BERTH_REDIS_URL", self.manifest.redis_url());
        }
        if matches!(service, "policy" | "volume" | "snapshot") {
            environment::give_region_token(&mut command);
            command.envs(self.peers.iter().cloned());
        }
        if service == "snapshot" {
            environment::give_store(&mut command, &self.directory, self.further.as_deref());
            environment::give_master_keys(&mut command, &self.manifest);
        }
        if service == "data-mount" {
            environment::give_store(&mut command, &self.directory, self.further.as_deref());
            environment::give_listeners(&mut command, &self.manifest);
        }
        if service == "policy" {
            command.env("BERTH_ADMIN_TOKEN", &self.manifest.admin_token);
            environment::give_master_keys(&mut command, &self.manifest);
            command.envs(
                self.manifest
                    .tls
                    .as_ref()
                    .map(|tls| ("BERTH_HOST_AUTHORITY", tls.join("authority"))),
            );
            environment::give_preview_url(&mut command, &self.manifest);
        }
        if service == "gateway" {
            command.env("BERTH_PREVIEW_LISTEN", self.manifest.previews[name].to_string());
        }
        command
    }

    fn host_agent(&self, name: &str) -> Command {
        let mut command = self.member("host-agent", name);
        command
            .args(["--name", name])
            .arg("--data-dir")
            .arg(host::directory(&self.directory, name));
        environment::give_store(&mut command, &self.directory, self.further.as_deref());
        environment::give_labels(&mut command, name);
        environment::give_listeners(&mut command, &self.manifest);
        command.arg("--guest-agent").arg(self.programs.guest_agent());
        if std::env::var_os("BERTH_REGISTRY_ALLOW_PRIVATE").is_none() {
            command.arg("--registry-allow-private=127.0.0.0/8,::1");
        }
        command
    }

    fn member(&self, program: &str, name: &str) -> Command {
        let mut command = supervise::command(self.programs.service(program), &[]);
        let listener = self.manifest.processes[name];
        command.arg(format!("--listen={}", listener.address));
        command.args(listener.metrics.map(|address| format!("--metrics-listen={address}")));
        for peer in ["policy", "scheduler", "volume", "snapshot", "data-mount"] {
            command.arg(format!("--{peer}-url={}", self.manifest.urls(peer)));
        }
        command.envs([self.manifest.credentials(name)]);
        command
    }
}

fn remove_env(directory: &Path) -> Result<()> {
    outage::remove_if_there(&directory.join("env"))
}
