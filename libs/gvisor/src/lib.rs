//! Runs sandboxes under gVisor.
//!
//! ```text
//! agents/DIGEST/     a guest agent, in the skeleton of a root that it boots in
//! instances/UID/     one run of a sandbox: its bundle, runsc's state, and the caller's own files
//! ```
//!
//! An instance outlives the process that started it. Its mounts are in no namespace but its own, so
//! all that a crash can leave is its processes, its cgroup and its directory, and
//! [`Instance::destroy`] removes those from any state. Functions block unless they are async.

mod cgroup;
mod instance;
mod layout;
mod spec;
mod version;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use uuid::Uuid;

pub use self::{
    cgroup::{Frozen, missing_controllers},
    instance::{Instance, Process},
    layout::{HOST_SOCKET, Sources},
    spec::Limits,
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
    #[error("runsc failed: {0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Gvisor {
    runsc: PathBuf,
    directory: PathBuf,
    skeleton: PathBuf,
    pub version: String,
}

impl Gvisor {
    /// Keeps its state under `data_dir`.
    pub fn open(data_dir: &Path, runsc: &Path, guest_agent: &Path) -> Result<Self, Error> {
        let directory = directory(data_dir);
        fs::create_dir_all(directory.join("instances"))?;
        let skeleton = layout::skeleton(&directory.join("agents"), guest_agent)
            .map_err(|source| Error::NoAgent { path: guest_agent.into(), source })?;
        Ok(Self { version: version(runsc)?, runsc: runsc.into(), directory, skeleton })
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
