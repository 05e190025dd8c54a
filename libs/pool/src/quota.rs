//! Limits for trees and tenants.
//!
//! A tenant has two quota groups. Scratch space is kept apart from stored bytes, so that a tenant
//! who is full can still start a sandbox and delete files. Both are capped by the pool's size, so
//! that a quarter of the pool is out of any one tenant's reach whatever its own limit says.

use std::{
    fs::{self, File},
    io,
};

use berth_sys::btrfs::{self, Qgroup};
use uuid::Uuid;

use crate::{Area, Pool, Tree, tree::ignore_missing};

/// A group's number has 48 bits, taken from the random end of the tenant's uid.
pub(crate) fn group(tenant: Uuid, area: Area) -> Qgroup {
    let level = if area == Area::Scratch { 2 } else { 1 };
    Qgroup::new(level, tenant.as_u64_pair().1 & ((1 << 48) - 1))
}

/// btrfs keeps a data chunk open for each of three sizes of extent, each a tenth of the pool up to
/// 1 GiB. Were those to take the last free space, nobody could write metadata.
pub(crate) fn usable(pool_bytes: u64) -> u64 {
    pool_bytes - 3 * (pool_bytes / 10).min(1 << 30)
}

impl Pool {
    pub fn ensure_tenant(&self, tenant: Uuid, storage_limit: u64) -> io::Result<()> {
        let limits =
            [(Area::Volumes, storage_limit.min(self.size / 2)), (Area::Scratch, self.size / 4)];
        for (area, limit) in limits {
            match btrfs::create_qgroup(&self.handle, group(tenant, area)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => btrfs::limit_qgroup(&self.handle, group(tenant, area), limit)?,
            }
        }
        Area::ALL.iter().try_for_each(|&area| fs::create_dir_all(self.area_path(tenant, area)))?;
        btrfs::commit(&self.handle)
    }

    pub fn remove_tenant(&self, tenant: Uuid) -> io::Result<()> {
        for area in Area::ALL {
            self.list_of(tenant, area)?.into_iter().try_for_each(|tree| self.remove(tree))?;
            ignore_missing(fs::remove_dir(self.area_path(tenant, area)))?;
        }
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

    pub fn set_limit(&self, tree: Tree, bytes: u64) -> io::Result<()> {
        btrfs::limit_qgroup(&self.handle, Qgroup::new(0, self.number(tree)?), bytes)?;
        btrfs::commit(&self.handle)
    }

    pub fn limit(&self, tree: Tree) -> io::Result<u64> {
        self.read_qgroup(tree, "max_referenced")
    }

    /// The bytes charged to a tree, as of the last commit.
    pub fn used(&self, tree: Tree) -> io::Result<u64> {
        self.read_qgroup(tree, "referenced")
    }

    fn number(&self, tree: Tree) -> io::Result<u64> {
        btrfs::subvolume_id(&File::open(self.path(tree))?)
    }

    fn read_qgroup(&self, tree: Tree, figure: &str) -> io::Result<u64> {
        let path = self.qgroups.join(format!("0_{}", self.number(tree)?)).join(figure);
        fs::read_to_string(path)?.trim().parse().map_err(io::Error::other)
    }
}
