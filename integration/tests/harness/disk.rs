use std::{ffi::CString, path::Path};

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_remount, unmount};
use tempfile::TempDir;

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
