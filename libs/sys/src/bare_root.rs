//! A root directory that has only what one program needs. The caller has a mount namespace of its own.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

use crate::namespace;

const LIBRARIES: [&str; 5] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"];

/// Moves into a read-only root, made at `root`, that has the system's libraries and what `furnish` adds.
pub fn enter(root: &Path, furnish: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    mount("berth", root, "tmpfs", MountFlags::NOSUID, c"mode=755,size=64k")?;
    LIBRARIES.iter().try_for_each(|path| bind_if_there(root, path))?;
    ["/dev/null", "/dev/urandom"].iter().try_for_each(|at| bind(root, Path::new(at), at, true))?;
    furnish(root)?;
    namespace::enter_root(root)?;
    Ok(mount_remount("/", MountFlags::RDONLY | MountFlags::NOSUID, "")?)
}

pub fn bind_if_there(root: &Path, path: &str) -> io::Result<()> {
    if Path::new(path).exists() { bind(root, Path::new(path), path, false) } else { Ok(()) }
}

pub fn bind(root: &Path, source: &Path, at: &str, writable: bool) -> io::Result<()> {
    let target = root.join(&at[1..]);
    let bound = || {
        if source.is_dir() {
            fs::create_dir_all(&target)?;
        } else {
            fs::create_dir_all(target.parent().unwrap_or(root))?;
            File::create(&target)?;
        }
        mount_bind(source, &target)?;
        if !writable {
            mount_remount(&target, MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID, "")?;
        }
        Ok(())
    };
    bound().map_err(|error: io::Error| {
        io::Error::other(format!("cannot bind {}: {error}", source.display()))
    })
}
