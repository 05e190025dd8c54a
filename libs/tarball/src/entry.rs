//! One member of an archive, whichever dialect of tar spelled it.

use std::{
    ffi::OsString,
    ops::Range,
    path::{Component, Path, PathBuf},
};

use rustix::fs::{Timespec, Timestamps};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// From a [`Reader`](crate::Reader), this has only plain names, and none for the root.
    pub path: PathBuf,
    pub kind: Kind,
    /// Permissions, with the setuid, setgid and sticky bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: Timespec,
    pub xattrs: Vec<(OsString, Vec<u8>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Directory,
    File(Content),
    Symlink(PathBuf),
    /// Another name for an earlier entry.
    HardLink(PathBuf),
    Fifo,
    Device,
}

/// Where a file's stored bytes belong. The rest of it is holes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub size: u64,
    /// In order, apart, and within `size`.
    pub extents: Vec<Range<u64>>,
}

impl Entry {
    pub fn times(&self) -> Timestamps {
        Timestamps { last_access: self.mtime, last_modification: self.mtime }
    }
}

impl Content {
    pub fn dense(size: u64) -> Self {
        Self { size, extents: std::iter::once(0..size).collect() }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end - extent.start).sum()
    }
}

/// `name` as plain names below a root, or nothing if it climbs above that root. A leading `/`
/// means the root.
pub fn normalize(name: &Path) -> Option<PathBuf> {
    name.components().try_fold(PathBuf::new(), |mut path, component| {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir if !path.pop() => return None,
            _ => {}
        }
        Some(path)
    })
}
