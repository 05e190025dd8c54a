//! Clearing up after a host whose agent has ended. Each step is safe to repeat, and copes with a
//! directory that is gone.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::Result;
use berth_mounts::Station;
use berth_runtime::{Instance, Kind};
use rustix::mount::{UnmountFlags, unmount};

/// The inode number of every btrfs subvolume's top.
const SUBVOLUME: u64 = 256;

pub(crate) fn directory(mesh: &Path, name: &str) -> PathBuf {
    mesh.join("hosts").join(name)
}

/// Kills its sandboxes and its mounts' drivers, and unmounts its pool.
pub(crate) fn release(data_dir: &Path) -> Result<()> {
    list_orphans(data_dir)?;
    let destroy = || Instance::all(data_dir)?.iter().try_for_each(|it| it.destroy());
    // Sandboxes go first, so that the files which they have open are uploaded. One that waits for a
    // driver cannot go before that does.
    let destroyed = destroy();
    Station::list(&data_dir.join("mounts"))?.iter().try_for_each(Station::stop)?;
    destroyed.or_else(|_| destroy())?;
    // A mount namespace that anything on this machine made while the pool was mounted has its own
    // copy of the mount, and only the removal of the mount point ends those. A pool that is a
    // directory on btrfs is not empty, and stays. Any other failure is reported below.
    let pool = data_dir.join("pool");
    unmount(&pool, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).ok();
    fs::remove_dir(&pool).ok();
    Ok(berth_pool::unmount(data_dir)?)
}

/// Gives a directory back to each runtime that has outlived its own, so that it is found and ended.
fn list_orphans(data_dir: &Path) -> io::Result<()> {
    let parents = Kind::ALL.map(|kind| Instance::parent(data_dir, kind));
    for process in fs::read_dir("/proc")?.flatten() {
        let arguments = fs::read(process.path().join("cmdline")).unwrap_or_default();
        // runsc and the file server are each given theirs.
        let bundle =
            arguments.split(|&byte| byte == 0).find_map(|it| it.strip_prefix(b"--bundle="));
        let bundle = bundle.map(|path| Path::new(OsStr::from_bytes(path)));
        if let Some(bundle) =
            bundle.filter(|it| parents.iter().any(|parent| it.parent() == Some(parent)))
        {
            fs::create_dir_all(bundle)?;
        }
    }
    Ok(())
}

/// Releases it, and deletes all that it has.
pub(crate) fn erase(data_dir: &Path) -> Result<()> {
    release(data_dir)?;
    let pool = data_dir.join("pool");
    if pool.exists() {
        destroy_subvolumes(&pool)?;
    }
    if data_dir.exists() {
        fs::remove_dir_all(data_dir)?;
    }
    Ok(())
}

/// For a pool that is a directory on btrfs, whose read-only trees cannot be emptied.
fn destroy_subvolumes(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_dir() && metadata.ino() == SUBVOLUME {
            berth_sys::btrfs::destroy(&File::open(directory)?, &entry.file_name())?;
        } else if metadata.is_dir() {
            destroy_subvolumes(&entry.path())?;
        }
    }
    Ok(())
}
