//! A guest with disks writes to its root just to mount it. So a tenant who is full has a little more room
//! while such a guest begins a run, and can still start a sandbox to delete files.

use std::io;

use berth_runtime::Instance;
use berth_service::uid::TenantUid;
use tokio::task::block_in_place;
use uuid::Uuid;

use super::Unwritten;
use crate::{
    error::{Error, Result},
    host::Host,
    sandbox::Run,
};

/// btrfs refuses writes before it counts nothing as free.
const LEAST_FREE: u64 = 16 << 20;

/// Lasts until it is dropped.
pub struct Headroom<'a> {
    host: &'a Host,
    /// `None` if there was no need.
    tenant: Option<Uuid>,
}

impl Host {
    pub fn headroom(&self, instance: &Instance, tenant: TenantUid) -> Headroom<'_> {
        let tenant = tenant.into();
        let opened = self.has_disks(instance)
            && block_in_place(|| self.pool.open_headroom(tenant)).unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot give a tenant headroom");
                false
            });
        Headroom { host: self, tenant: opened.then_some(tenant) }
    }

    pub fn is_pool_full(&self) -> bool {
        self.pool.free_bytes().is_ok_and(|free| free < LEAST_FREE)
    }

    /// A guest whose write was refused knows only that its disk has failed. And gVisor, which maps its
    /// scratch space from the pool, crashes if that has no room for a page.
    pub fn unless_full(&self, instance: &Instance, tenant: TenantUid, error: Error) -> Error {
        if self.is_pool_full() {
            tracing::info!(%error, "a guest has failed while the pool is full");
            return Error::Io(io::ErrorKind::StorageFull.into());
        }
        if self.has_disks(instance) && self.pool.is_full(tenant.into()).unwrap_or(false) {
            tracing::info!(%error, "a guest has failed while its tenant is full");
            return Error::Io(io::ErrorKind::QuotaExceeded.into());
        }
        error
    }
}

impl Headroom<'_> {
    /// Has a new run hand over what it wrote as it began. The caller has the volume's lock.
    pub async fn close_after(self, run: &Run) -> Result<()> {
        if self.tenant.is_some() {
            self.host.write_out(run, Unwritten::IsLeftOut).await?;
            self.host.let_go(run).await;
        }
        Ok(())
    }
}

impl Drop for Headroom<'_> {
    fn drop(&mut self) {
        let close = |tenant| block_in_place(|| self.host.pool.close_headroom(tenant));
        if let Some(Err(error)) = self.tenant.map(close) {
            tracing::warn!(%error, "a tenant keeps its headroom until the next use");
        }
    }
}
