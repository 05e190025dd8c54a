use std::{
    ffi::CString,
    fs::{self, File},
    path::Path,
};

use rustix::{
    fs::{FallocateFlags, fallocate, syncfs},
    mount::{MountFlags, UnmountFlags, mount, mount_remount, unmount},
};
use tempfile::TempDir;
use tokio::task::spawn_blocking;

/// A filesystem in memory, unmounted when dropped.
pub struct SmallDisk {
    directory: TempDir,
    bytes: u64,
}

/// Its disk has no room until it is dropped.
pub struct Full<'a>(&'a SmallDisk);

impl SmallDisk {
    pub fn new(bytes: u64) -> Self {
        let (directory, size) = (TempDir::new().unwrap(), CString::new(format!("size={bytes}")));
        mount("berth-test", directory.path(), "tmpfs", MountFlags::empty(), &*size.unwrap())
            .unwrap();
        Self { directory, bytes }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Shrinks it to what it holds.
    pub fn fill(&self) -> Full<'_> {
        let used = || {
            let space = rustix::fs::statvfs(self.path()).unwrap();
            // A size of zero is no limit.
            (space.f_blocks - space.f_bfree).max(1) * space.f_frsize
        };
        // It is refused if something has been written since.
        assert!((0..100).any(|_| self.resize(used()).is_ok()), "it does not shrink");
        Full(self)
    }

    fn resize(&self, bytes: u64) -> rustix::io::Result<()> {
        mount_remount(self.path(), MountFlags::empty(), format!("size={bytes}"))
    }
}

impl Drop for Full<'_> {
    fn drop(&mut self) {
        self.0.resize(self.0.bytes).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        unmount(self.path(), UnmountFlags::DETACH).unwrap();
    }
}

/// Takes every free block of the pool in a host's directory, for as long as `work` lasts.
pub async fn with_full_pool<T>(host: &Path, work: impl Future<Output = T>) -> T {
    let (pool, path) = (File::open(host.join("pool")).unwrap(), host.join("pool/filler"));
    let filler = File::create(&path).unwrap();
    let take_all = move || {
        let mut length = 0;
        for step in (12..=30).rev().step_by(3).map(|power| 1 << power) {
            while fallocate(&filler, FallocateFlags::empty(), length, step).is_ok() {
                length += step;
            }
        }
    };
    spawn_blocking(take_all).await.unwrap();
    let result = work.await;
    fs::remove_file(path).unwrap();
    spawn_blocking(|| syncfs(pool)).await.unwrap().unwrap();
    result
}
