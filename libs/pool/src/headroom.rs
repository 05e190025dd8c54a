//! A little room beyond a tenant's limit, for the writes that must succeed even when it is full.
//!
//! A limit is a whole number of blocks, and one that has been raised is a byte more. So one that a crash
//! has left raised is told from the rest, is never raised again, and comes down after its next use.

use std::{collections::HashMap, io};

use berth_sys::btrfs;
use uuid::Uuid;

use crate::{Area, Pool, quota::group};

const BLOCK: u64 = 4096;
const HEADROOM: u64 = 16 << 20;
const NEAR: u64 = 2 << 20;

/// How many are using each tenant's headroom.
pub(crate) type Users = HashMap<Uuid, usize>;

impl Pool {
    /// Raises the limit of a tenant who is near it, and says whether it did. If so,
    /// [`Self::close_headroom`] must follow.
    pub fn open_headroom(&self, tenant: Uuid) -> io::Result<bool> {
        let mut users = self.headroom.lock();
        let limit = self.storage_limit(tenant)?;
        if self.claimed_by(tenant)? + HEADROOM < limit {
            return Ok(false);
        }
        self.put_storage_limit(tenant, limit, true)?;
        *users.entry(tenant).or_default() += 1;
        Ok(true)
    }

    pub fn close_headroom(&self, tenant: Uuid) -> io::Result<()> {
        let mut users = self.headroom.lock();
        match users.remove(&tenant) {
            Some(count @ 2..) => _ = users.insert(tenant, count - 1),
            _ => self.put_storage_limit(tenant, self.storage_limit(tenant)?, false)?,
        }
        Ok(())
    }

    /// Whether a tenant is so near its limit that a write may have been refused.
    pub fn is_full(&self, tenant: Uuid) -> io::Result<bool> {
        Ok(self.claimed_by(tenant)? + NEAR > self.storage_limit(tenant)?)
    }

    pub(crate) fn set_storage_limit(&self, tenant: Uuid, limit: u64) -> io::Result<()> {
        let users = self.headroom.lock();
        self.put_storage_limit(tenant, limit, users.contains_key(&tenant))
    }

    fn storage_limit(&self, tenant: Uuid) -> io::Result<u64> {
        let limit = self.storage_figure(tenant, "max_referenced")?;
        Ok(if limit % BLOCK == 1 && limit > HEADROOM { limit - HEADROOM - 1 } else { limit })
    }

    fn put_storage_limit(&self, tenant: Uuid, limit: u64, raised: bool) -> io::Result<()> {
        let limit = limit.next_multiple_of(BLOCK) + if raised { HEADROOM + 1 } else { 0 };
        btrfs::limit_qgroup(&self.handle, group(tenant, Area::Volumes), limit)
    }

    /// What btrfs holds against the limit: what is stored, and what is on its way to the disk.
    fn claimed_by(&self, tenant: Uuid) -> io::Result<u64> {
        let figures = ["referenced", "rsv_data", "rsv_meta_pertrans", "rsv_meta_prealloc"];
        figures.into_iter().map(|figure| self.storage_figure(tenant, figure)).sum()
    }
}
