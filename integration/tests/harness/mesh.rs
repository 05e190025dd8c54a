use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex, Weak},
};

use berth_client::Client;
use berth_dev::{DevMesh, Programs};
use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use super::{eventually, names};

/// The programs that were built beside this test.
pub fn programs() -> Programs {
    let test = std::env::current_exe().unwrap();
    Programs::in_directory(test.ancestors().nth(2).unwrap())
}

/// A `berth dev`, stopped and deleted when the last test lets go of it.
pub struct Mesh {
    pub dev: DevMesh,
    _directory: TempDir,
}

impl Mesh {
    /// The mesh that tests share, for those that break nothing in it.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Mesh>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let mesh = shared.upgrade().unwrap_or_else(|| Self::private(|_| {}));
        *shared = Arc::downgrade(&mesh);
        mesh
    }

    /// A mesh for one test. `adjust` may add arguments and variables to `berth dev`.
    pub fn private(adjust: impl FnOnce(&mut Command)) -> Arc<Self> {
        // Not /tmp, which may be in memory.
        let directory = TempDir::with_prefix_in("berth-test-", "/var/tmp").unwrap();
        let dev = DevMesh::start(&programs(), directory.path(), |command| {
            adjust(command.env("BERTH_POOL_SIZE", "16GiB"));
        });
        Arc::new(Self { dev: dev.unwrap(), _directory: directory })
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
        let old = self.dev.pid(process).unwrap();
        kill_process(old, Signal::KILL).unwrap();
        eventually("a restart", async || self.dev.pid(process).is_ok_and(|new| new != old)).await;
    }

    /// The gVisor instances that exist on the first host, by the names of their cgroups.
    pub fn instances(&self) -> Vec<String> {
        let uids = names(&self.host_directory().join("gvisor/instances"));
        uids.iter().map(|uid| format!("berth-{}", uid.replace('-', ""))).collect()
    }

    /// The most memory that one of the mesh's processes has ever had resident, in bytes.
    pub fn peak_memory(&self, process: &str) -> u64 {
        let pid = self.dev.pid(process).unwrap().as_raw_nonzero();
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
    }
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
