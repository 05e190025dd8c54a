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

/// Stands in for the tenant of spare trees.
pub(crate) const NOBODY: Uuid = Uuid::nil();

/// What a tree is for. Each area is a directory, because btrfs takes snapshots into one directory
/// one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    /// Read-only.
    Images,
    /// An image as a block device, under the image's uid. Read-only, and made again if it is missing.
    Disks,
    Volumes,
    Roots,
    /// A snapshot's volume. Read-only.
    SavedVolumes,
    /// A snapshot's root, if it has one. Read-only.
    SavedRoots,
    /// A snapshot's memory, if it has any.
    SavedMemory,
    /// A paused sandbox's memory. It exists only while that sandbox's files are as the pause left them.
    Paused,
    /// Work in progress, of no use after a crash.
    Staging,
    /// What backs a running sandbox's /scratch and /tmp.
    Scratch,
}

impl Area {
    pub(crate) const ALL: [Self; 10] = [
        Self::Images,
        Self::Disks,
        Self::Volumes,
        Self::Roots,
        Self::SavedVolumes,
        Self::SavedRoots,
        Self::SavedMemory,
        Self::Paused,
        Self::Staging,
        Self::Scratch,
    ];

    fn directory(self) -> &'static str {
        match self {
            Self::Images => "images",
            Self::Disks => "disks",
            Self::Volumes => "volumes",
            Self::Roots => "roots",
            Self::SavedVolumes => "saved-volumes",
            Self::SavedRoots => "saved-roots",
            Self::SavedMemory => "saved-memory",
            Self::Paused => "paused",
            Self::Staging => "staging",
            Self::Scratch => "scratch",
        }
    }

    pub fn tree(self, tenant: impl Into<Uuid>, uid: impl Into<Uuid>) -> Tree {
        Tree { tenant: tenant.into(), area: self, uid: uid.into() }
    }
}

/// Names a tree. It is made of uids alone, so no caller's text is ever part of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tree {
    pub tenant: Uuid,
    pub area: Area,
    pub uid: Uuid,
}

impl Tree {
    /// Scratch space for a sandbox whose tenant is not known yet. See [`Pool::assign`].
    pub fn spare(uid: Uuid) -> Self {
        Area::Scratch.tree(NOBODY, uid)
    }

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
    /// be given `limit` more bytes. A copy is on disk on return, and an empty tree after the next commit.
    pub fn create(&self, tree: Tree, source: Option<Tree>, limit: Option<u64>) -> io::Result<()> {
        if self.exists(tree)? {
            return Ok(());
        }
        let parent = self.parent(tree)?;
        let source = source.map(|source| File::open(self.path(source))).transpose()?;
        let charge = Charge { group: quota::group(tree.tenant, tree.area), limit };
        let charge = (tree.tenant != NOBODY).then_some(charge);
        let read_only =
            matches!(tree.area, Area::Images | Area::Disks | Area::SavedVolumes | Area::SavedRoots);
        btrfs::create(&parent, &tree.name(), source.as_ref(), charge, read_only)?;
        if let Some(source) = &source {
            // Without it, an upload only reads more.
            self.record_descent(tree, source).ok();
        }
        if tree.area == Area::Scratch {
            // Its files are mapped and overwritten in place.
            ioctl_setflags(File::open(self.path(tree))?, IFlags::NOCOW)?;
        }
        Ok(())
    }

    /// Gives a tree another name, and leaves its charges as they are. That reaches the disk with the next commit.
    pub fn rename(&self, tree: Tree, to: Tree) -> io::Result<()> {
        Ok(renameat_with(CWD, self.path(tree), CWD, self.path(to), RenameFlags::NOREPLACE)?)
    }

    /// Differs from an earlier one if the tree was changed or replaced, up to the last [`Pool::sync`].
    pub fn version(&self, tree: Tree) -> io::Result<String> {
        let info = self.info(tree)?;
        Ok(format!("{}@{}", Uuid::from_bytes(info.uuid).simple(), info.changed))
    }

    pub(crate) fn info(&self, tree: Tree) -> io::Result<btrfs::Info> {
        btrfs::subvolume_info(&File::open(self.path(tree))?)
    }

    /// Names the subvolume itself, whatever it is renamed to and whatever takes its place.
    pub fn identity(&self, tree: Tree) -> io::Result<Uuid> {
        Ok(Uuid::from_bytes(self.info(tree)?.uuid))
    }

    /// Puts each staged tree in its target's place, and removes what was there.
    pub fn install(&self, moves: &[(Tree, Tree)]) -> io::Result<()> {
        for &(staged, target) in moves {
            let how =
                if self.exists(target)? { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
            renameat_with(CWD, self.path(staged), CWD, self.path(target), how)?;
            self.remove(staged)?;
        }
        self.commit()
    }

    /// Says whether the tree existed. Its space comes back after [`Pool::sync`].
    pub fn remove(&self, tree: Tree) -> io::Result<bool> {
        if tree.area == Area::SavedMemory {
            // A live fork's memory is usually still in the page cache alone. The kernel would write
            // it out even for a removed subvolume, but not for removed files. A read-only tree
            // refuses this, and is on disk anyway.
            for file in fs::read_dir(self.path(tree)).into_iter().flatten().flatten() {
                fs::remove_file(file.path()).ok();
            }
        }
        let identity = self.identity(tree);
        let destroy = |parent| btrfs::destroy(&parent, &tree.name()).map(|()| true);
        let existed = ignore_missing(self.parent(tree).and_then(destroy))?;
        if let Ok(identity) = identity {
            self.settle_loans(tree.tenant, identity)?;
            self.drop_pages(tree.tenant, identity)?;
        }
        Ok(existed)
    }

    /// Every tenant's trees in one area.
    pub fn list(&self, area: Area) -> io::Result<Vec<Tree>> {
        let mut trees = Vec::new();
        for tenant in self.tenants()? {
            trees.extend(self.list_of(tenant, area)?);
        }
        Ok(trees)
    }

    pub(crate) fn tenants(&self) -> io::Result<Vec<Uuid>> {
        uids(self.root.join("tenants"))
    }

    pub(crate) fn list_of(&self, tenant: Uuid, area: Area) -> io::Result<Vec<Tree>> {
        let uids = ignore_missing(uids(self.area_path(tenant, area)))?;
        Ok(uids.into_iter().map(|uid| area.tree(tenant, uid)).collect())
    }

    /// Makes the areas that this release has, and an earlier one may not have had.
    pub(crate) fn add_areas(&self) -> io::Result<()> {
        fs::create_dir_all(self.area_path(NOBODY, Area::Scratch))?;
        self.tenants()?
            .into_iter()
            .filter(|&uid| uid != NOBODY)
            .try_for_each(|uid| self.make_areas(uid))
    }

    pub(crate) fn make_areas(&self, tenant: Uuid) -> io::Result<()> {
        Area::ALL.iter().try_for_each(|&area| fs::create_dir_all(self.area_path(tenant, area)))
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

pub(crate) fn uids(directory: PathBuf) -> io::Result<Vec<Uuid>> {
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
