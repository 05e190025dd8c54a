use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use berth_client::Client;
use berth_dev::{DevMesh, Member, Programs};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::{EMULATED, Instance, Setting, eventually};

/// The programs that were built beside this test.
pub fn programs() -> Programs {
    let test = std::env::current_exe().unwrap();
    Programs::in_directory(test.ancestors().nth(2).unwrap())
}

const SPARES: &str = "BERTH_WARM_SANDBOXES";

static SHARED: Mutex<Weak<Mesh>> = Mutex::new(Weak::new());

/// A `berth dev`, stopped and deleted when the last test lets go of it.
pub struct Mesh {
    pub dev: DevMesh,
    _directory: TempDir,
}

impl Mesh {
    /// The mesh that tests share, for those that break nothing in it.
    pub fn shared() -> Arc<Self> {
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let mesh = shared.upgrade().unwrap_or_else(|| {
            if !*EMULATED {
                return Self::private(|dev| _ = dev.env_remove(SPARES));
            }
            // Starting it again whenever no test has it would take most of the time.
            Box::leak(Box::new(Self::private(|_| {}))).clone()
        });
        *shared = Arc::downgrade(&mesh);
        mesh
    }

    /// Whether other tests may go on using it.
    pub(super) fn is_shared(&self) -> bool {
        std::ptr::eq(SHARED.lock().unwrap_or_else(PoisonError::into_inner).as_ptr(), self)
    }

    /// A mesh for one test, with this many spares of each kind.
    pub fn warm(spares: usize) -> Arc<Self> {
        Self::private(|dev| _ = dev.env(SPARES, spares.to_string()))
    }

    /// A mesh for one test, with no spares. `adjust` may add arguments and variables to `berth dev`.
    pub fn private(adjust: impl FnOnce(&mut Command)) -> Arc<Self> {
        // Not /tmp, which may be in memory.
        let directory = TempDir::with_prefix_in("berth-test-", "/var/tmp").unwrap();
        let dev = DevMesh::start(&programs(), directory.path(), |command| {
            adjust(command.env("BERTH_POOL_SIZE", "16GiB").env(SPARES, "0"));
        });
        Arc::new(Self { dev: dev.unwrap(), _directory: directory })
    }

    /// Stops all of it, as a shutdown of its machine would, and starts it again with no spares.
    pub(super) fn restart(&mut self, settings: &[Setting]) {
        self.dev.stop().unwrap();
        let started = DevMesh::start(&programs(), &self.dev.directory, |dev| {
            _ = dev.env(SPARES, "0").envs(settings.iter().copied())
        });
        self.dev = started.unwrap();
    }

    /// The command for one more replica of a service, which knows its peers. It still needs its variables.
    pub fn replica(&self, service: &str, address: SocketAddr) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(programs().service(service));
        command.arg(format!("--listen={address}")).kill_on_drop(true);
        for peer in ["policy", "scheduler", "volume", "snapshot", "data-mount"] {
            command.arg(format!("--{peer}-url={}", self.dev.manifest.urls(peer)));
        }
        command
    }

    pub fn endpoint(&self) -> String {
        self.dev.manifest.url("gateway")
    }

    pub fn admin(&self) -> Client {
        Client::new(self.endpoint(), &self.dev.manifest.admin_token).unwrap()
    }

    pub fn host_directory(&self) -> PathBuf {
        self.dev.directory.join("hosts/host-1")
    }

    pub fn signal(&self, process: &str, signal: Signal) {
        kill_process(self.dev.pid(process).unwrap(), signal).unwrap();
    }

    /// Kills one of the mesh's processes, and waits until `berth dev` has started another.
    pub async fn crash(&self, process: &str) {
        let mut old = self.dev.pid(process).unwrap();
        // Postgres starts and ends again for as long as its old children live.
        eventually("there is a process to kill", async || {
            old = self.dev.pid(process).unwrap();
            kill_process(old, Signal::KILL).is_ok()
        })
        .await;
        eventually("a restart", async || self.dev.pid(process).is_ok_and(|new| new != old)).await;
    }

    /// Waits until each of Berth's own processes answers.
    pub async fn await_serving(&self) {
        for (name, _) in self.dev.manifest.members() {
            self.await_service(name).await;
        }
    }

    pub async fn await_service(&self, name: &str) {
        let port = self.dev.dial(name, &Member::Gateway).unwrap();
        eventually(&format!("{name} serves"), async || {
            let mut health = HealthClient::new(port.clone());
            let answer = health.check(HealthCheckRequest::default()).await;
            answer.is_ok_and(|answer| answer.get_ref().status() == ServingStatus::Serving)
        })
        .await;
    }

    /// The instances that exist on the first host, but for the spares that are ready.
    pub fn instances(&self) -> Vec<Instance> {
        let all = Instance::all(&self.host_directory());
        all.into_iter().filter(|instance| instance.spare().is_none()).collect()
    }

    /// The first host's spares that are `booted`, or `created`.
    pub fn spares(&self, kind: &str) -> Vec<Instance> {
        let all = Instance::all(&self.host_directory());
        all.into_iter().filter(|instance| instance.spare().as_deref() == Some(kind)).collect()
    }

    /// The most memory that one of the mesh's processes has ever had resident, in bytes.
    pub fn peak_memory(&self, process: &str) -> u64 {
        peak_memory_of(self.dev.pid(process).unwrap())
    }
}

pub fn peak_memory_of(pid: Pid) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

impl Drop for Mesh {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in self.dev.manifest.processes.keys() {
                let log = fs::read_to_string(self.dev.directory.join(format!("logs/{name}.log")));
                let errors =
                    log.iter().flat_map(|log| log.lines()).filter(|line| line.contains("ERROR"));
                errors.take(20).for_each(|line| eprintln!("{name}: {line}"));
            }
        }
    }
}
