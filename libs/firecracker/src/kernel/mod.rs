//! The guest's kernel: a directory with `vmlinux`, and `modules.cpio` unless all that a guest needs is
//! built in. The guest agent loads that archive's `modules/` in the order of their names.

mod modules;
mod package;
mod unpack;

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cpio::{NewcBuilder, newc};

/// Only panics reach the console, and one ends the VMM. Joining a cgroup would otherwise wait for every
/// processor. What follows `--` is the guest agent's.
pub const ARGUMENTS: &str = "console=ttyS0 8250.nr_uarts=1 loglevel=1 panic=-1 reboot=k pci=off \
    i8042.nokbd i8042.noaux cryptomgr.notests cgroup_favordynmods=1 rcupdate.rcu_expedited=1 -- microvm";
const IMAGE: &str = "vmlinux";
const MODULES: &str = "modules.cpio";

#[derive(Clone, Debug)]
pub struct GuestKernel(pub PathBuf);

impl GuestKernel {
    pub fn image(&self) -> PathBuf {
        self.0.join(IMAGE)
    }

    pub fn modules(&self) -> io::Result<Vec<u8>> {
        let path = self.0.join(MODULES);
        if path.try_exists()? { fs::read(path) } else { Ok(Vec::new()) }
    }

    /// A refusal says what is needed.
    pub fn check(&self) -> Result<(), String> {
        let shown = self.image().display().to_string();
        match fs::metadata(self.image()) {
            Ok(found) if found.permissions().mode() & 0o004 != 0 => Ok(()),
            Ok(_) => {
                Err(format!("{shown} to be readable by all, since each VMM has a user of its own"))
            }
            Err(error) => {
                Err(format!("a guest kernel at {shown} ({error}): `berth guest-kernel` makes one"))
            }
        }
    }

    /// Fills the directory from a kernel's `.deb`, or a directory that has its `boot/` and `lib/modules/`,
    /// or else from the newest cloud kernel that apt knows. Returns the kernel's release.
    pub fn prepare(&self, source: Option<&Path>) -> Result<String> {
        fs::create_dir_all(&self.0).with_context(|| format!("cannot make {}", self.0.display()))?;
        let work = tempfile::tempdir_in(&self.0)?;
        let (release, compressed, directory) = package::find(&package::open(source, work.path())?)?;
        let image = unpack::kernel(&fs::read(&compressed)?)
            .with_context(|| format!("cannot unpack {}", compressed.display()))?;
        let modules = initramfs(modules::needed(&directory)?)?;
        // Neither is replaced until both are whole.
        for (name, bytes) in [(IMAGE, image), (MODULES, modules)] {
            let mut file = File::create(work.path().join(name))?;
            file.write_all(&bytes)?;
            file.set_permissions(fs::Permissions::from_mode(0o644))?;
            file.sync_all()?;
        }
        [IMAGE, MODULES]
            .iter()
            .try_for_each(|name| fs::rename(work.path().join(name), self.0.join(name)))?;
        Ok(release)
    }
}

/// An archive of programs, or with a name that ends in `/`, directories. A kernel takes several, end to end.
pub fn initramfs(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> io::Result<Vec<u8>> {
    let mut archive = Vec::new();
    for (name, bytes) in files {
        let mode = if name.ends_with('/') { 0o040_755 } else { 0o100_755 };
        let size = bytes.len().try_into().map_err(io::Error::other)?;
        let mut entry =
            NewcBuilder::new(name.trim_end_matches('/')).mode(mode).write(&mut archive, size);
        entry.write_all(&bytes)?;
        entry.finish()?;
    }
    newc::trailer(archive)
}

#[cfg(test)]
mod tests;
