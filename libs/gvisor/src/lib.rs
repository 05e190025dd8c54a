//! Runs sandboxes under gVisor.
//!
//! ```text
//! agents/DIGEST/     a guest agent, in the skeleton of a root that it boots in
//! instances/UID/     one run of a sandbox: its bundle, runsc's state, and the caller's own files
//! ```
//!
//! An instance outlives the process that started it. All that a crash can leave is its processes,
//! its cgroup and its directory, with the gate of its network mounted there, and
//! [`Instance::destroy`] removes those from any state. Functions block unless they are async.

mod gofer;
mod instance;
mod layout;
mod memory;
mod network;
mod process;
mod repair;
mod runsc;
mod spec;
mod version;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub use berth_cgroup::{Frozen, missing_controllers};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::{
    instance::{Instance, Stage},
    layout::{AGENT, HOST_SOCKET, LAYOUT, Sources},
    memory::CPU_FEATURES,
    process::Process,
    repair::repair,
    spec::{FLAGS, Limits},
    version::{OLDEST_RELEASE, version},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {}: {source}", runsc.display())]
    NoRunsc { runsc: PathBuf, source: io::Error },
    #[error("runsc {0} is older than release {OLDEST_RELEASE}")]
    TooOld(String),
    #[error("cannot install the guest agent {}: {source}", path.display())]
    NoAgent { path: PathBuf, source: io::Error },
    #[error("runsc failed: {}", runsc::gist(.0))]
    Refused(String),
    #[error("a process has the deleted file {0:?} open")]
    DeletedFile(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// All that is fixed when an instance is created. Memory loads only into the shape that saved it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub limits: Limits,
    /// The guest agent's digest.
    pub guest_agent: String,
    pub runtime_version: String,
    pub layout: u32,
}

pub struct Gvisor {
    runsc: PathBuf,
    directory: PathBuf,
    guest_agent: String,
    pub version: String,
}

impl Gvisor {
    /// Keeps its state under `data_dir`.
    pub fn open(data_dir: &Path, runsc: &Path, guest_agent: &Path) -> Result<Self, Error> {
        let directory = directory(data_dir);
        fs::create_dir_all(directory.join("instances"))?;
        let guest_agent = fs::read(guest_agent)
            .and_then(|program| layout::install(&directory.join("agents"), &program))
            .map_err(|source| Error::NoAgent { path: guest_agent.into(), source })?;
        Ok(Self { version: version(runsc)?, runsc: runsc.into(), directory, guest_agent })
    }

    /// The shape of a sandbox that starts afresh.
    pub fn shape(&self, limits: Limits) -> Shape {
        Shape {
            limits,
            guest_agent: self.guest_agent.clone(),
            runtime_version: self.version.clone(),
            layout: LAYOUT,
        }
    }

    /// Whether a guest agent with this digest was ever installed here.
    pub fn has_guest_agent(&self, digest: &str) -> bool {
        hex::decode(digest).is_ok() && self.skeleton(digest).join(layout::AGENT).exists()
    }

    /// Installs the guest agent that some saved memory ran. False if `program` is another.
    pub fn add_guest_agent(&self, digest: &str, program: &[u8]) -> io::Result<bool> {
        if layout::digest(program) != digest {
            return Ok(false);
        }
        layout::install(&self.directory.join("agents"), program).map(|_| true)
    }

    /// The directory that has a guest agent, as [`AGENT`].
    pub fn skeleton(&self, digest: &str) -> PathBuf {
        self.directory.join("agents").join(digest)
    }

    /// Names a new instance. Nothing exists of it yet.
    pub fn instance(&self) -> Instance {
        Instance::new(&self.directory.join("instances"), Uuid::now_v7())
    }
}

/// The instances that exist under `data_dir`, running or not.
pub fn instances(data_dir: &Path) -> io::Result<Vec<Instance>> {
    let parent = directory(data_dir).join("instances");
    let mut found = Vec::new();
    if parent.try_exists()? {
        for entry in fs::read_dir(&parent)? {
            let uid = Uuid::try_parse_ascii(entry?.file_name().as_encoded_bytes());
            found.extend(uid.map(|uid| Instance::new(&parent, uid)));
        }
    }
    Ok(found)
}

fn directory(data_dir: &Path) -> PathBuf {
    data_dir.join("gvisor")
}
