//! Making, replacing and removing trees.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    path::PathBuf,
};

use berth_sys::btrfs::{self, Charge};
use rustix::fs::{CWD, IFlags, RenameFlags, ioctl_setflags, renameat_with};
use uuid::Uuid;

use crate::{Pool, quota};

/// What a tree is for. Each area is a directory, because btrfs takes snapshots into one directory
/// one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// Read-only.
    Images,
    Volumes,
    Roots,
    /// A snapshot's volume. Read-only.
    SavedVolumes,
    /// A snapshot's root, if it has one. Read-only.
    SavedRoots,
    /// Work in progress, of no use after a crash.
    Staging,
    /// What backs a running sandbox's /scratch and /tmp.
    Scratch,
}

impl Area {
    pub(crate) const ALL: [Self; 7] = [
        Self::Images,
        Self::Volumes,
        Self::Roots,
        Self::SavedVolumes,
        Self::SavedRoots,
        Self::Staging,
        Self::Scratch,
    ];

    fn directory(self) -> &'static str {
        match self {
            Self::Images => "images",
            Self::Volumes => "volumes",
            Self::Roots => "roots",
            Self::SavedVolumes => "saved-volumes",
            Self::SavedRoots => "saved-roots",
            Self::Staging => "staging",
            Self::Scratch => "scratch",
        }
    }

    pub fn tree(self, tenant: impl Into<Uuid>, uid: impl Into<Uuid>) -> Tree {
        Tree { tenant: tenant.into(), area: self, uid: uid.into() }
    }
}

/// Names a tree. It is made of uids alone, so no caller's text is ever part of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tree {
    pub tenant: Uuid,
    pub area: Area,
    pub uid: Uuid,
}

impl Tree {
    fn name(self) -> OsString {
        self.uid.to_string().into()
    }
}

impl Pool {
    pub fn path(&self, tree: Tree) -> PathBuf {
        self.area_path(tree.tenant, tree.area).join(tree.name())
    }

    pub fn exists(&self, tree: Tree) -> io::Result<bool> {
        self.path(tree).try_exists()
    }

    /// Makes `tree` empty, or as a copy of `source`. One that exists is left as it is. It may then
    /// be given `limit` more bytes. Outside staging and scratch, it is on disk on return.
    pub fn create(&self, tree: Tree, source: Option<Tree>, limit: Option<u64>) -> io::Result<()> {
        if self.exists(tree)? {
            return Ok(());
        }
        let parent = self.parent(tree)?;
        let source = source.map(|source| File::open(self.path(source))).transpose()?;
        let charge = Charge { group: quota::group(tree.tenant, tree.area), limit };
        let read_only = matches!(tree.area, Area::Images | Area::SavedVolumes | Area::SavedRoots);
        btrfs::create(&parent, &tree.name(), source.as_ref(), Some(charge), read_only)?;
        match tree.area {
            // Its files are mapped and overwritten in place.
            Area::Scratch => Ok(ioctl_setflags(File::open(self.path(tree))?, IFlags::NOCOW)?),
            // Taking a snapshot commits; making an empty subvolume does not.
            Area::Volumes if source.is_none() => btrfs::commit(&self.handle),
            _ => Ok(()),
        }
    }

    /// Puts each staged tree in its target's place, and removes what was there.
    pub fn install(&self, moves: &[(Tree, Tree)]) -> io::Result<()> {
        for &(staged, target) in moves {
            let how =
                if self.exists(target)? { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
            renameat_with(CWD, self.path(staged), CWD, self.path(target), how)?;
            self.remove(staged)?;
        }
        btrfs::commit(&self.handle)
    }

    /// A tree that does not exist counts as removed. Its space comes back after [`Pool::sync`].
    pub fn remove(&self, tree: Tree) -> io::Result<()> {
        ignore_missing(self.parent(tree).and_then(|parent| btrfs::destroy(&parent, &tree.name())))
    }

    /// Every tenant's trees in one area.
    pub fn list(&self, area: Area) -> io::Result<Vec<Tree>> {
        let mut trees = Vec::new();
        for tenant in uids(self.root.join("tenants"))? {
            trees.extend(self.list_of(tenant, area)?);
        }
        Ok(trees)
    }

    pub(crate) fn list_of(&self, tenant: Uuid, area: Area) -> io::Result<Vec<Tree>> {
        let uids = ignore_missing(uids(self.area_path(tenant, area)))?;
        Ok(uids.into_iter().map(|uid| area.tree(tenant, uid)).collect())
    }

    pub(crate) fn tenant_path(&self, tenant: Uuid) -> PathBuf {
        self.root.join("tenants").join(tenant.to_string())
    }

    pub(crate) fn area_path(&self, tenant: Uuid, area: Area) -> PathBuf {
        self.tenant_path(tenant).join(area.directory())
    }

    fn parent(&self, tree: Tree) -> io::Result<File> {
        File::open(self.area_path(tree.tenant, tree.area))
    }
}

fn uids(directory: PathBuf) -> io::Result<Vec<Uuid>> {
    let mut uids = Vec::new();
    for entry in fs::read_dir(directory)? {
        uids.extend(Uuid::try_parse_ascii(entry?.file_name().as_encoded_bytes()));
    }
    Ok(uids)
}

pub(crate) fn ignore_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}
