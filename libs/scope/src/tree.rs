//! The files behind the mount. No path here follows a symlink or leaves the tree.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use fuser::INodeNo;
use rustix::{
    fs::{self, AtFlags, OFlags, RawDir, RawDirEntry, SeekFrom, Stat},
    io::Errno,
};

use crate::Outcome;

const LISTING_BYTES: usize = 4096;

pub struct Tree {
    root: OwnedFd,
    pub root_inode: u64,
}

impl Tree {
    pub fn new(root: OwnedFd) -> Outcome<Self> {
        Ok(Self { root_inode: fs::fstat(&root)?.st_ino, root })
    }

    /// What FUSE calls an inode. Its root is always 1, so those two change places.
    pub fn number(&self, inode: u64) -> INodeNo {
        INodeNo(self.inode(INodeNo(inode)))
    }

    pub fn inode(&self, number: INodeNo) -> u64 {
        match number {
            INodeNo::ROOT => self.root_inode,
            INodeNo(other) if other == self.root_inode => INodeNo::ROOT.0,
            INodeNo(other) => other,
        }
    }

    pub fn open(&self, path: &[u8], flags: OFlags) -> Outcome<OwnedFd> {
        berth_sys::beneath::open(&self.root, path, flags)
    }

    /// `None` if there is nothing at `path`.
    pub fn find(&self, path: &[u8]) -> Outcome<Option<Stat>> {
        match self.open(path, OFlags::PATH) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => Ok(None),
            found => fs::fstat(found?).map(Some),
        }
    }

    /// Gives `each` the entries of a directory from `offset`, for as long as it returns true.
    pub fn list(
        &self,
        path: &[u8],
        offset: u64,
        mut each: impl FnMut(&OwnedFd, &RawDirEntry) -> Outcome<bool>,
    ) -> Outcome<()> {
        let directory = self.open(path, OFlags::DIRECTORY)?;
        if offset > 0 {
            fs::seek(&directory, SeekFrom::Start(offset))?;
        }
        entries(&directory, |entry| each(&directory, entry))
    }
}

/// The same, from where an open directory stands.
pub fn entries(
    directory: &OwnedFd,
    mut each: impl FnMut(&RawDirEntry) -> Outcome<bool>,
) -> Outcome<()> {
    let mut buffer = [MaybeUninit::uninit(); LISTING_BYTES];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next()
        && each(&entry?)?
    {}
    Ok(())
}

pub fn stat(directory: impl AsFd, name: &[u8]) -> Outcome<Stat> {
    fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)
}

pub fn is_directory(stat: &Stat) -> bool {
    fs::FileType::from_raw_mode(stat.st_mode).is_dir()
}

pub fn is_dot(name: &[u8]) -> bool {
    matches!(name, b"." | b"..")
}

pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    if directory.is_empty() { name.into() } else { [directory, b"/", name].concat() }
}
