//! Failures on request: a process that stays down, and a host that loses all it has. These work
//! from any process, on a mesh that runs or one that is stopped, and last across its restarts.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{Manifest, host};

const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn pid_file(directory: &Path, name: &str) -> PathBuf {
    directory.join("run").join(format!("{name}.pid"))
}

pub(crate) fn down_file(directory: &Path, name: &str) -> PathBuf {
    directory.join("run").join(format!("{name}.down"))
}

/// Kills a process, and keeps it down until [`bring_up`]. A host's sandboxes run on.
pub fn take_down(directory: &Path, name: &str) -> Result<()> {
    check(directory, name)?;
    let path = down_file(directory, name);
    File::create(&path).with_context(|| format!("cannot make {}", path.display()))?;
    until_listed(directory, name, false)
}

/// Returns once the process has been started, which is before it serves.
pub fn bring_up(directory: &Path, name: &str) -> Result<()> {
    check(directory, name)?;
    remove_if_there(&down_file(directory, name))?;
    until_listed(directory, name, true)
}

/// Takes a host's agent down, kills its sandboxes and deletes its directory. After [`bring_up`] it
/// is the same host with an empty disk.
pub fn destroy_host(directory: &Path, name: &str) -> Result<()> {
    ensure!(name.starts_with("host-"), "{name:?} is not a host");
    take_down(directory, name)?;
    host::erase(&host::directory(&directory.canonicalize()?, name))
        .with_context(|| format!("cannot destroy {name}"))
}

/// Only a name from the manifest is ever made into a path.
fn check(directory: &Path, name: &str) -> Result<()> {
    let manifest = Manifest::load(directory)?;
    let manifest = manifest.with_context(|| format!("{} has no mesh", directory.display()))?;
    let names: Vec<_> = manifest.processes.into_keys().collect();
    ensure!(
        names.iter().any(|known| known == name),
        "the mesh has no {name:?}; it has {}",
        names.join(", ")
    );
    Ok(())
}

fn until_listed(directory: &Path, name: &str, listed: bool) -> Result<()> {
    let start = Instant::now();
    while pid_file(directory, name).exists() != listed && is_running(directory)? {
        ensure!(start.elapsed() < PATIENCE, "berth dev did not act on {name} in {PATIENCE:?}");
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn is_running(directory: &Path) -> io::Result<bool> {
    match File::open(directory.join("run/lock"))?.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(crate) fn remove_if_there(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
