//! What a host keeps for each instance, as seen from outside.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{RUNTIME, names};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instance {
    pub directory: PathBuf,
}

impl Instance {
    /// All that a host has: those of sandboxes, spares, and any that are half made or half gone.
    pub fn all(host_directory: &Path) -> Vec<Self> {
        let parent = Self::parent(host_directory);
        names(&parent).iter().map(|uid| Self { directory: parent.join(uid) }).collect()
    }

    pub fn parent(host_directory: &Path) -> PathBuf {
        host_directory.join(format!("{}/instances", *RUNTIME))
    }

    pub fn uid(&self) -> &str {
        self.directory.file_name().unwrap().to_str().unwrap()
    }

    /// `booted` or `created`, for a spare that is ready.
    pub fn spare(&self) -> Option<String> {
        Some(fs::read_to_string(self.directory.join("spare")).ok()?.trim().into())
    }

    /// The uid of the tenant and the id of the sandbox that it runs.
    pub fn serves(&self) -> Option<(String, String)> {
        let record = fs::read(self.directory.join("run.v1.json")).ok()?;
        let record: serde_json::Value = serde_json::from_slice(&record).ok()?;
        Some((record["tenant"].as_str()?.into(), record["sandbox_id"].as_str()?.into()))
    }

    /// A limit of its cgroup, from whichever of the two versions' files this machine has.
    pub fn limit(&self, [version_2, version_1]: [&str; 2]) -> u64 {
        let mut files =
            self.cgroups().into_iter().flat_map(|at| [version_2, version_1].map(|f| at.join(f)));
        let text = files.find_map(|file| fs::read_to_string(file).ok()).unwrap();
        text.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// The microseconds that it may run in each tenth of a second.
    pub fn cpu_quota(&self) -> u64 {
        self.limit(["cpu.max", "cpu.cfs_quota_us"])
    }

    /// Whether its cgroup is frozen.
    pub fn is_frozen(&self) -> bool {
        let says = |at: &Path, file, state| {
            fs::read_to_string(at.join(file)).is_ok_and(|text| text.trim() == state)
        };
        let frozen =
            |at: &PathBuf| says(at, "cgroup.freeze", "1") || says(at, "freezer.state", "FROZEN");
        self.cgroups().iter().any(frozen)
    }

    /// Kills the process that runs its guest.
    pub fn crash(&self) {
        kill_process(self.pid("pid"), Signal::KILL).unwrap();
    }

    /// The process that one of its files names.
    pub fn pid(&self, file: &str) -> Pid {
        Pid::from_raw(
            fs::read_to_string(self.directory.join(file)).unwrap().trim().parse().unwrap(),
        )
        .unwrap()
    }

    /// Its cgroup, in each hierarchy that has it.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        let root = Path::new("/sys/fs/cgroup");
        let hierarchies = names(root).into_iter().chain([String::new()]);
        hierarchies.map(|name| root.join(name).join(self.name())).filter(|at| at.exists()).collect()
    }

    /// The host's processes that were started for it.
    pub fn processes(&self) -> Vec<String> {
        processes_whose("cmdline", &self.name())
    }

    /// Whether anything at all is left of it.
    pub fn exists(&self) -> bool {
        self.directory.exists() || !self.cgroups().is_empty() || !self.processes().is_empty()
    }

    fn name(&self) -> String {
        format!("berth-{}", self.uid().replace('-', ""))
    }
}

/// The ids of the processes that have `text` in one of their files under /proc.
pub fn processes_whose(file: &str, text: &str) -> Vec<String> {
    let mentions = |pid: &String| {
        fs::read(format!("/proc/{pid}/{file}"))
            .is_ok_and(|content| String::from_utf8_lossy(&content).contains(text))
    };
    names(Path::new("/proc")).into_iter().filter(mentions).collect()
}
