//! What isolates a sandbox from its host: the trait that each runtime implements, and all that they
//! have in common. Functions block unless they are async.

mod agents;
mod cpu;
mod instance;
mod process;
mod shape;

use std::{
    collections::BTreeSet,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    time::Duration,
};

pub use berth_api::common::v1::{Engine, Runtime as Kind};
pub use berth_cgroup::Frozen;
use berth_network::Network;

pub use self::{
    agents::{AGENT, Agents},
    cpu::{cpu_features, cpu_model},
    instance::{HELPER_PID, Instance, PANIC_LOG, PID},
    process::Process,
    shape::{Limits, Shape, Stage},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {}: {source}", program.display())]
    NoProgram { program: PathBuf, source: io::Error },
    #[error("cannot install the guest agent {}: {source}", path.display())]
    NoAgent { path: PathBuf, source: io::Error },
    /// Its words name the runtime.
    #[error("{0}")]
    Refused(String),
    #[error("{program} did not finish in {patience:?}")]
    Late { program: &'static str, patience: Duration },
    #[error("a process has the deleted file {0:?} open")]
    DeletedFile(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Whether the runtime was given up on, and so found no fault with what it was asked.
    pub fn is_timeout(&self) -> bool {
        match self {
            Self::Late { .. } => true,
            // How a read from a socket times out.
            Self::Io(error) => error.kind() == io::ErrorKind::WouldBlock,
            _ => false,
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The host directories that an instance has from its start.
pub struct Sources {
    /// The one that has its guest agent, as [`AGENT`].
    pub agent: PathBuf,
    /// Empty and in the pool, for the files that back /scratch, /tmp and the spool.
    pub scratch: PathBuf,
}

/// How the host and a guest agent come to have a socket.
#[derive(Clone)]
pub enum Line {
    /// The guest dials one that the host makes at this path.
    Guest(PathBuf),
    /// The host dials a microVM's vsock device, at this path.
    Vsock(PathBuf),
}

/// What an instance has open.
#[derive(Default)]
pub struct OpenFiles {
    pub workspace: BTreeSet<PathBuf>,
    /// Each as `MOUNT/PATH`.
    pub data: BTreeSet<PathBuf>,
}

pub trait Runtime: Send + Sync {
    fn engine(&self) -> &Engine;

    /// The version of what its guests have mounted, which saved memory depends on.
    fn layout(&self) -> u32;

    /// `None` if a root is the image's own directory tree.
    fn disks(&self) -> Option<&dyn Disks>;

    fn line(&self, instance: &Instance) -> Line;

    /// Starts an instance, with no root or volume yet. With no `network` it has only loopback.
    fn create(
        &self,
        instance: &Instance,
        sources: &Sources,
        shape: &Shape,
        stage: Stage,
        network: Option<Network>,
    ) -> Result<Process>;

    /// Gives it its files, before its guest agent is told to boot or is loaded from an image.
    /// `scratch` is where that of its sources now is.
    fn attach(
        &self,
        instance: &Instance,
        root: &Path,
        workspace: OwnedFd,
        scratch: &Path,
    ) -> Result<()>;

    /// Shows a detached mount at /run/berth/data/NAME, in place of any that is there.
    fn attach_data(&self, instance: &Instance, name: &str, mount: OwnedFd) -> Result<()>;

    /// Stops a guest that is held, and saves it in `image`, an empty directory in the pool. Whatever
    /// the result, it then writes nothing until [`Self::resume`]. The image has nothing of the root
    /// and the volume.
    fn save(&self, instance: &Instance, image: &Path) -> Result<()>;

    /// Completes an image, which the guest need not wait for.
    fn finish_image(&self, _image: &Path) {}

    /// The bytes that count as an image's size. One that is not whole fails, or gives another number.
    fn measure(&self, image: &Path) -> io::Result<u64>;

    /// Does nothing to a guest that is not stopped.
    fn resume(&self, instance: &Instance) -> Result<()>;

    /// Runs the guest in `image`. The instance must be only created, with the shape that was saved
    /// and the files of the same instant.
    fn load(&self, instance: &Instance, image: &Path) -> Result<()>;

    /// Right after a save, this is all that loading will open again.
    fn open_files(&self, instance: &Instance) -> Result<OpenFiles>;

    /// Why an instance that ended by itself did so, if it said.
    fn last_words(&self, instance: &Instance) -> Option<String>;
}

/// For a runtime whose roots are block devices. Its guests cache what they write, so they must be
/// held before their files are captured.
pub trait Disks {
    /// Fills the empty directory `disk` from the tree of an image. A root begins as a copy of that.
    fn convert(&self, image: &Path, disk: &Path) -> Result<()>;

    /// Has a guest that is held check, when it is released, all that it has cached of its workspace.
    fn doubt_workspace(&self, instance: &Instance) -> Result<()>;

    /// Gives a root room for `bytes`, unless it has room already.
    fn make_writable(&self, root: &Path, bytes: u64) -> Result<()>;
}

/// The name of an image's own record, which is no runtime's file.
pub const RECORD: &str = "memory.v1.pb";
