//! One run of a sandbox, in `RUNTIME/instances/UID/` below a host's data directory.
//!
//! An instance outlives the process that started it. All that a crash can leave is its processes,
//! its cgroup and its directory, with the gate of its network mounted there, and
//! [`Instance::destroy`] removes those from any state.
//!
//! Ending it needs nothing of its runtime. `runsc delete` is slow, and signals the process ids that
//! it has on record, which after a reboot are somebody else's.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use berth_cgroup::{Cgroup, Frozen};
use berth_network::{Gate, Network};
use rustix::process::Pid;
use uuid::Uuid;

use crate::{Kind, Process};

/// Names the process that runs the guest.
pub const PID: &str = "pid";
/// Names another that the instance ends with, if it has one.
pub const HELPER_PID: &str = "helper.pid";
/// Has what it said as it died.
pub const PANIC_LOG: &str = "panic.log";
const PANIC_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub struct Instance {
    pub kind: Kind,
    pub uid: Uuid,
    /// Goes with the instance. The caller may keep files of its own here.
    pub directory: PathBuf,
    /// It holds all that writes for the guest, so freezing it stops every write.
    pub cgroup: Cgroup,
}

impl Instance {
    /// Names a new one. Nothing exists of it yet.
    pub fn new(data_dir: &Path, kind: Kind) -> Self {
        Self::named(data_dir, kind, Uuid::now_v7())
    }

    /// Those that exist under `data_dir`, running or not.
    pub fn all(data_dir: &Path) -> io::Result<Vec<Self>> {
        let mut found = Vec::new();
        for kind in Kind::ALL {
            let parent = Self::parent(data_dir, kind);
            if !parent.try_exists()? {
                continue;
            }
            for entry in fs::read_dir(parent)? {
                let uid = Uuid::try_parse_ascii(entry?.file_name().as_encoded_bytes());
                found.extend(uid.map(|uid| Self::named(data_dir, kind, uid)));
            }
        }
        Ok(found)
    }

    /// The directory that has a runtime's instances.
    pub fn parent(data_dir: &Path, kind: Kind) -> PathBuf {
        data_dir.join(kind.to_string()).join("instances")
    }

    fn named(data_dir: &Path, kind: Kind, uid: Uuid) -> Self {
        let cgroup = Cgroup::new(format!("berth-{}", uid.simple()));
        Self { kind, uid, directory: Self::parent(data_dir, kind).join(uid.to_string()), cgroup }
    }

    /// What its runtime knows it by.
    pub fn name(&self) -> &str {
        &self.cgroup.name
    }

    /// Shown read-only and uncached at /run/berth, so the host can change it at any time.
    pub fn contract(&self) -> PathBuf {
        self.directory.join("contract")
    }

    pub fn keep_gate(&self, network: &Network) -> io::Result<()> {
        network.gate.keep_at(&self.gate_path())
    }

    /// `None` if it has only loopback.
    pub fn gate(&self) -> io::Result<Option<Gate>> {
        Gate::find(&self.gate_path())
    }

    pub fn has_network(&self) -> bool {
        self.gate_path().exists()
    }

    /// Takes over an instance that another process started, and may have left frozen.
    pub fn adopt(&self) -> io::Result<Option<Process>> {
        let process = self.process()?;
        if process.is_some() {
            self.cgroup.set_frozen(false)?;
        }
        Ok(process)
    }

    pub fn runs(&self) -> bool {
        matches!(self.process(), Ok(Some(process)) if !process.has_ended())
    }

    /// Until the result is dropped, the instance writes nothing.
    pub fn freeze(&self) -> io::Result<Frozen> {
        self.cgroup.freeze()
    }

    /// Whether the host's kernel killed any part of it for passing its memory limit.
    pub fn ran_out_of_memory(&self) -> bool {
        self.cgroup.saw_oom_kill()
    }

    /// The bytes that have left its network namespace. Nothing once it has ended.
    pub fn sent_bytes(&self) -> Option<u64> {
        let table =
            fs::read_to_string(format!("/proc/{}/net/dev", self.pid()?.as_raw_nonzero())).ok()?;
        let figures = table.lines().find_map(|line| line.trim_start().strip_prefix("eth0:"))?;
        // Eight figures of what it has received come first.
        figures.split_whitespace().nth(8)?.parse().ok()
    }

    /// The start of its [`PANIC_LOG`], which a guest may have written.
    pub fn panic_log(&self) -> String {
        let (log, mut bytes) = (fs::File::open(self.directory.join(PANIC_LOG)), Vec::new());
        log.and_then(|log| log.take(PANIC_BYTES).read_to_end(&mut bytes)).ok();
        String::from_utf8_lossy(&bytes).into()
    }

    /// Ends every process of the instance, frozen or not. Nothing of it writes after this returns.
    pub fn kill(&self) -> io::Result<()> {
        self.cgroup.kill()
    }

    pub fn destroy(&self) -> io::Result<()> {
        self.kill()?;
        self.cgroup.remove()?;
        Gate::remove(&self.gate_path())?;
        match fs::remove_dir_all(&self.directory) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.pid_in(PID)
    }

    /// `None` unless all of them still exist.
    pub fn process(&self) -> io::Result<Option<Process>> {
        let Some(main) = self.pid() else { return Ok(None) };
        let pids = Vec::from_iter([main].into_iter().chain(self.pid_in(HELPER_PID)));
        let opened = Process::open(&pids).ok();
        let members = self.cgroup.members()?;
        Ok(opened.filter(|_| pids.iter().all(|pid| members.contains(pid))))
    }

    fn pid_in(&self, file: &str) -> Option<Pid> {
        Pid::from_raw(fs::read_to_string(self.directory.join(file)).ok()?.trim().parse().ok()?)
    }

    fn gate_path(&self) -> PathBuf {
        self.directory.join("gate")
    }
}
