//! A host's btrfs pool. Every tree in it is a subvolume, so that copying one copies no data.
//!
//! ```text
//! format                       the layout's version
//! uid                          tells this pool from any other that its host has had
//! ledger/TENANT/               what is known of its trees; see `Page`
//! templates/                   what microVMs start from; no tenant's, and made again if missing
//! tenants/TENANT/AREA/UID      one tree; see `Area`
//! ```
//!
//! A tree appears whole or not at all, and has its limit from its first instant. Simple quotas
//! charge each extent to the tree that wrote it and to that tree's tenant, until its last reference
//! goes. All functions block.

mod cache;
mod changes;
mod descent;
mod headroom;
mod items;
mod ledger;
mod mount;
mod quota;
mod room;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use berth_sys::btrfs;
use parking_lot::Mutex;
use uuid::Uuid;

pub use self::{
    cache::Cached,
    changes::Difference,
    ledger::Page,
    mount::unmount,
    tree::{Area, Tree},
};

const FORMAT: &str = "1";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot {doing}: {source}")]
    Io { doing: &'static str, source: io::Error },
    #[error("the pool's file is still mounted somewhere else")]
    InUse,
    #[error("the pool has format {0:?}, and this release reads {FORMAT:?}")]
    Format(String),
    #[error("the pool needs btrfs's simple quotas: Linux 6.7 or later, with full quotas off")]
    NoSimpleQuotas,
}

fn failed<E: Into<io::Error>>(doing: &'static str) -> impl FnOnce(E) -> OpenError {
    move |source| OpenError::Io { doing, source: source.into() }
}

pub struct Pool {
    root: PathBuf,
    handle: File,
    /// Where the kernel shows each quota group.
    qgroups: PathBuf,
    /// What tenants' shares are counted from.
    size: u64,
    uid: Uuid,
    /// Held to change a page of the ledger.
    pages: Mutex<()>,
    /// Held to change a tree's limit.
    limits: Mutex<()>,
    /// Held to change a tenant's limit.
    headroom: Mutex<headroom::Users>,
}

impl Pool {
    /// Mounts the pool at `data_dir/pool`, making it first if need be. Unless `data_dir` is on
    /// btrfs it is a sparse file of `size` bytes, by default four fifths of the free space.
    pub fn open(data_dir: &Path, size: Option<u64>) -> Result<Self, OpenError> {
        let root = mount::ensure_mounted(data_dir, size)?;
        let handle = File::open(&root).map_err(failed("open the pool"))?;
        btrfs::enable_simple_quotas(&handle).map_err(|_| OpenError::NoSimpleQuotas)?;
        let id = btrfs::filesystem_id(&handle).map_err(failed("identify the pool"))?;
        let qgroups = PathBuf::from(format!("/sys/fs/btrfs/{}/qgroups", Uuid::from_bytes(id)));
        if !fs::read_to_string(qgroups.join("mode")).is_ok_and(|mode| mode.trim() == "squota") {
            return Err(OpenError::NoSimpleQuotas);
        }
        check_format(&root)?;
        let space = rustix::fs::fstatvfs(&handle).map_err(failed("measure the pool"))?;
        let size = quota::usable(space.f_blocks * space.f_frsize);
        let uid = ensure_uid(&root).map_err(failed("name the pool"))?;
        let (pages, limits, headroom) = Default::default();
        let pool = Self { root, handle, qgroups, size, uid, pages, limits, headroom };
        if data_dir.join("pool.img").exists() {
            pool.set_metadata_aside(&pool.qgroups.with_file_name("allocation"));
        }
        pool.add_areas().map_err(failed("lay out the pool"))?;
        pool.sweep_ledger().map_err(failed("tidy the ledger"))?;
        Ok(pool)
    }

    pub fn uid(&self) -> Uuid {
        self.uid
    }

    /// A directory whose files can be cloned into any tree.
    pub fn templates(&self) -> PathBuf {
        self.root.join("templates")
    }

    pub fn size_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.handle)?;
        Ok(space.f_blocks * space.f_frsize)
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.handle)?;
        Ok(space.f_bavail * space.f_frsize)
    }

    /// Puts on disk which trees exist, and not what was written in them.
    pub fn commit(&self) -> io::Result<()> {
        btrfs::commit(&self.handle)
    }

    /// Puts all that was written on disk, and has the kernel start freeing removed trees.
    pub fn sync(&self) -> io::Result<()> {
        btrfs::sync(&self.handle)
    }
}

fn ensure_uid(root: &Path) -> io::Result<Uuid> {
    let path = root.join("uid");
    if !path.try_exists()? {
        ledger::replace(&path, format!("{}\n", Uuid::new_v4()).as_bytes(), true)?;
    }
    fs::read_to_string(path)?.trim().parse().map_err(io::Error::other)
}

fn check_format(root: &Path) -> Result<(), OpenError> {
    let path = root.join("format");
    match fs::read_to_string(&path) {
        Ok(format) if format.trim() == FORMAT => Ok(()),
        Ok(format) if !format.is_empty() => Err(OpenError::Format(format.trim().into())),
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(failed("read the format")(error))
        }
        _ => fs::create_dir_all(root.join("tenants"))
            .and_then(|()| fs::write(&path, format!("{FORMAT}\n")))
            .map_err(failed("lay out the pool")),
    }
}
