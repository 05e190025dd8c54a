//! Mounting the pool. It stays mounted when its agent ends, as the sandboxes in it keep running.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use berth_sys::loop_device::LoopDevice;
use rustix::{
    fs::{AtFlags, CWD, FsWord, StatxAttributes, StatxFlags, statfs, statvfs, statx},
    mount::{self, MountFlags, UnmountFlags},
};

use crate::{OpenError, failed};

const BTRFS_MAGIC: u32 = 0x9123_683E;
/// Guest uids are stored unshifted, so nothing in the pool may give its owner's rights.
const FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOATIME);
/// In a much smaller pool, what btrfs keeps for itself leaves tenants' shares no room.
const SMALLEST_POOL: u64 = 2 << 30;
const RELEASE_WAIT: Duration = Duration::from_secs(30);

pub(crate) fn ensure_mounted(data_dir: &Path, size: Option<u64>) -> Result<PathBuf, OpenError> {
    let (root, file) = (data_dir.join("pool"), data_dir.join("pool.img"));
    fs::create_dir_all(&root).map_err(failed("make the pool's directory"))?;
    if is_mounted(&root).map_err(failed("look at the pool"))? {
        return Ok(root);
    }
    let below = statfs(data_dir).map_err(failed("look at the data directory"))?;
    if below.f_type == FsWord::from(BTRFS_MAGIC) && !file.exists() {
        mount::mount_bind(&root, &root)
            .and_then(|()| mount::mount_remount(&root, FLAGS | MountFlags::BIND, ""))
            .map_err(failed("mount the pool"))?;
        return Ok(root);
    }
    if !file.exists() {
        format(&file, size).map_err(failed("make the pool's file"))?;
    }
    let device = LoopDevice::attach(&claim(&file)?).map_err(failed("attach a loop device"))?;
    // With discard, space that the pool frees goes back to the filesystem below.
    mount::mount(device.path(), &root, "btrfs", FLAGS, c"discard=async")
        .map_err(failed("mount the pool"))?;
    Ok(root)
}

/// Unmounts the pool of `data_dir`, if it is mounted, and waits until its loop device is free.
pub fn unmount(data_dir: &Path) -> Result<(), OpenError> {
    let (root, file) = (data_dir.join("pool"), data_dir.join("pool.img"));
    if root.exists() && is_mounted(&root).map_err(failed("look at the pool"))? {
        mount::unmount(&root, UnmountFlags::DETACH).map_err(failed("unmount the pool"))?;
    }
    if file.exists() {
        claim(&file)?;
    }
    Ok(())
}

fn is_mounted(path: &Path) -> io::Result<bool> {
    let status = statx(CWD, path, AtFlags::empty(), StatxFlags::empty())?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Opens and locks the pool's file. A loop device keeps the lock for as long as it lives, in any
/// mount namespace, so the file is never mounted twice.
fn claim(path: &Path) -> Result<File, OpenError> {
    let file = File::options()
        .read(true)
        .write(true)
        .open(path)
        .map_err(failed("open the pool's file"))?;
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(failed("lock the pool's file")(error)),
            Err(TryLockError::WouldBlock) if start.elapsed() > RELEASE_WAIT => {
                return Err(OpenError::InUse);
            }
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(20)),
        }
    }
}

fn format(path: &Path, size: Option<u64>) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let file = File::create(&partial)?;
    let space = statvfs(&partial)?;
    let size = size.unwrap_or(space.f_bavail * space.f_frsize / 5 * 4);
    if size < SMALLEST_POOL {
        return Err(io::Error::other(format!("it would have {size} bytes, and needs 2 GiB")));
    }
    file.set_len(size)?;
    // A second copy of the metadata in the same file would only slow every commit.
    let made = Command::new("mkfs.btrfs")
        .args(["--quiet", "--metadata", "single"])
        .arg(&partial)
        .output()?;
    if !made.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&made.stderr).trim().to_owned()));
    }
    fs::rename(partial, path)
}
