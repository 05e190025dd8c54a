//! Limits for trees and tenants.
//!
//! A tenant has two quota groups. Scratch space is kept apart from stored bytes, so that a tenant
//! who is full can still start a sandbox and delete files. Both are capped by the pool's size, so
//! that a quarter of the pool is out of any one tenant's reach whatever its own limit says.

use std::{
    fs::{self, File},
    io,
    path::Path,
    process::Command,
};

use berth_sys::btrfs::{self, Qgroup};
use uuid::Uuid;

use crate::{Area, Pool, Tree, tree::ignore_missing};

/// Less than any chunk that the kernel makes for metadata, and more than the one that mkfs makes.
const LEAST_METADATA: u64 = 64 << 20;

/// A group's number has 48 bits, taken from the random end of the tenant's uid.
pub(crate) fn group(tenant: Uuid, area: Area) -> Qgroup {
    let level = if area == Area::Scratch { 2 } else { 1 };
    Qgroup::new(level, tenant.as_u64_pair().1 & ((1 << 48) - 1))
}

/// btrfs keeps a data chunk open for each of three sizes of extent, each a tenth of the pool up to
/// 1 GiB, and the shares leave those out.
pub(crate) fn usable(pool_bytes: u64) -> u64 {
    pool_bytes - 3 * (pool_bytes / 10).min(1 << 30)
}

impl Pool {
    /// mkfs gives metadata 8 MiB, most of which btrfs holds in reserve, and the kernel counts on
    /// unallocated space for more. Half-empty data chunks can take all of that, and then nobody can
    /// make a tree. A balance moves the metadata to a chunk of full size, which stays for good.
    pub(crate) fn set_metadata_aside(&self, allocation: &Path) {
        let allocated = read_number(&allocation.join("metadata/total_bytes"));
        if allocated.is_ok_and(|bytes| bytes < LEAST_METADATA) {
            // An older pool may have no room for it now. It still works, and the next start tries.
            match Command::new("btrfs").args(["balance", "start", "-m"]).arg(&self.root).output() {
                Ok(output) if output.status.success() => {}
                outcome => tracing::warn!(?outcome, "cannot set room aside for btrfs metadata"),
            }
        }
    }

    /// Whether [`Self::ensure_tenant`] has made all of its part.
    pub fn has_tenant(&self, tenant: Uuid) -> io::Result<bool> {
        self.area_path(tenant, Area::ALL[Area::ALL.len() - 1]).try_exists()
    }

    pub fn ensure_tenant(&self, tenant: Uuid, storage_limit: u64) -> io::Result<()> {
        for area in [Area::Volumes, Area::Scratch] {
            match btrfs::create_qgroup(&self.handle, group(tenant, area)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => created?,
            }
        }
        self.set_storage_limit(tenant, storage_limit.min(self.share()))?;
        btrfs::limit_qgroup(&self.handle, group(tenant, Area::Scratch), self.size / 4)?;
        self.make_areas(tenant)?;
        self.commit()
    }

    pub fn remove_tenant(&self, tenant: Uuid) -> io::Result<()> {
        for area in Area::ALL {
            self.list_of(tenant, area)?
                .into_iter()
                .try_for_each(|tree| self.remove(tree).map(drop))?;
            ignore_missing(fs::remove_dir(self.area_path(tenant, area)))?;
        }
        ignore_missing(fs::remove_dir_all(self.ledger_path(tenant)))?;
        ignore_missing(fs::remove_dir(self.tenant_path(tenant)))?;
        for area in [Area::Volumes, Area::Scratch] {
            match btrfs::destroy_qgroup(&self.handle, group(tenant, area)) {
                // Trees that the kernel is still freeing keep it. It is a few bytes, and never used again.
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                destroyed => ignore_missing(destroyed)?,
            }
        }
        Ok(())
    }

    /// Makes a spare tree `tenant`'s, and charges it to them.
    pub fn assign(&self, spare: Tree, tenant: impl Into<Uuid>) -> io::Result<()> {
        let tree = Tree { tenant: tenant.into(), ..spare };
        let member = Qgroup::new(0, self.number(spare)?);
        btrfs::join_qgroup(&self.handle, member, group(tree.tenant, tree.area))?;
        self.rename(spare, tree)
    }

    /// The most that any tenant may store.
    pub(crate) fn share(&self) -> u64 {
        self.size / 2
    }

    /// All that counts against a tenant's limit.
    pub fn stored_by(&self, tenant: Uuid) -> io::Result<u64> {
        self.storage_figure(tenant, "referenced")
    }

    pub(crate) fn storage_figure(&self, tenant: Uuid, figure: &str) -> io::Result<u64> {
        read_number(&self.qgroups.join(group(tenant, Area::Volumes).name()).join(figure))
    }

    /// It reaches the disk with the next commit.
    pub(crate) fn limit_qgroup(&self, tree: Tree, bytes: u64) -> io::Result<()> {
        btrfs::limit_qgroup(&self.handle, Qgroup::new(0, self.number(tree)?), bytes)
    }

    pub(crate) fn read_qgroup(&self, tree: Tree, figure: &str) -> io::Result<u64> {
        read_number(&self.qgroups.join(Qgroup::new(0, self.number(tree)?).name()).join(figure))
    }

    fn number(&self, tree: Tree) -> io::Result<u64> {
        btrfs::subvolume_id(&File::open(self.path(tree))?)
    }
}

fn read_number(path: &Path) -> io::Result<u64> {
    fs::read_to_string(path)?.trim().parse().map_err(io::Error::other)
}
