//! What the operator supplies.

use std::{
    io,
    path::{Path, PathBuf},
};

use berth_runtime::{Engine, Error, Result};
use clap::Parser;

use crate::{GuestKernel, version};

#[derive(Clone, Debug, Parser)]
#[command(about = None, long_about = None)]
#[group(id = "firecracker-options")]
pub struct Options {
    /// Firecracker's VMM.
    #[arg(long, env = "BERTH_FIRECRACKER", default_value = "firecracker")]
    pub firecracker: PathBuf,
    /// Its jailer, of the same release.
    #[arg(long, env = "BERTH_JAILER", default_value = "jailer")]
    pub jailer: PathBuf,
    /// The directory that has the guest's kernel, as `berth guest-kernel` fills it.
    #[arg(long, env = "BERTH_GUEST_KERNEL", default_value = "/usr/share/berth/guest-kernel")]
    pub guest_kernel: PathBuf,
}

/// The same, found, with Berth's own file server.
pub struct Programs {
    pub firecracker: PathBuf,
    pub jailer: PathBuf,
    pub kernel: GuestKernel,
    pub file_server: PathBuf,
}

impl Options {
    /// As a host agent that is started from here would have them.
    pub fn from_environment() -> Self {
        Self::parse_from([""])
    }

    pub fn programs(&self, file_server: PathBuf) -> Result<Programs> {
        let kernel = GuestKernel(std::path::absolute(&self.guest_kernel)?);
        Ok(Programs {
            firecracker: find(&self.firecracker)?,
            jailer: find(&self.jailer)?,
            kernel,
            file_server,
        })
    }

    pub fn engine(&self) -> Result<Engine> {
        version::engine(&find(&self.firecracker)?, &find(&self.jailer)?)
    }
}

/// The real file of a program, which is looked for on the PATH unless it has a directory.
pub(crate) fn find(program: &Path) -> Result<PathBuf> {
    which::which(program)
        .map_err(|_| io::Error::new(io::ErrorKind::NotFound, "it is missing, or not executable"))
        .and_then(|it| it.canonicalize())
        .map_err(|source| Error::NoProgram { program: program.into(), source })
}
