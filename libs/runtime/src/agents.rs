//! Guest agents, each under its digest, where a sandbox that runs one will always find it.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// The guest agent's name in its directory.
pub const AGENT: &str = "berth-guest-agent";

pub struct Agents {
    directory: PathBuf,
    /// The digest of the one that new sandboxes get.
    pub current: String,
    installing: Mutex<()>,
}

impl Agents {
    pub fn open(data_dir: &Path, current: &Path) -> Result<Self> {
        // Sandboxes of earlier releases run in these directories, so they stay there for any runtime.
        let directory = data_dir.join("gvisor/agents");
        let mut agents = Self { directory, current: String::new(), installing: Mutex::default() };
        agents.current = fs::read(current)
            .and_then(|program| agents.install(&program))
            .map_err(|source| Error::NoAgent { path: current.into(), source })?;
        Ok(agents)
    }

    /// Whether one with this digest was ever installed here.
    pub fn has(&self, digest: &str) -> bool {
        hex::decode(digest).is_ok() && self.directory(digest).join(AGENT).exists()
    }

    /// Installs the one that some saved memory ran. False if `program` is another.
    pub fn add(&self, digest: &str, program: &[u8]) -> io::Result<bool> {
        if digest_of(program) != digest {
            return Ok(false);
        }
        self.install(program).map(|_| true)
    }

    /// The directory that has one, as [`AGENT`].
    pub fn directory(&self, digest: &str) -> PathBuf {
        self.directory.join(digest)
    }

    fn install(&self, program: &[u8]) -> io::Result<String> {
        let digest = digest_of(program);
        let directory = self.directory(&digest);
        if fs::read(directory.join(AGENT)).is_ok_and(|installed| installed == program) {
            return Ok(digest);
        }
        fs::create_dir_all(&directory)?;
        let partial = self.directory.join("partial");
        let _only_writer = self.installing.lock();
        fs::write(&partial, program)?;
        fs::set_permissions(&partial, fs::Permissions::from_mode(0o755))?;
        // Nothing would put a fetched one back after a power cut.
        fs::File::open(&partial)?.sync_all()?;
        fs::rename(partial, directory.join(AGENT))?;
        Ok(digest)
    }
}

fn digest_of(program: &[u8]) -> String {
    hex::encode(Sha256::digest(program))
}
