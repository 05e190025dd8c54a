//! What uploads and restores have in common. Each runs on a thread that sees its one tree and
//! nothing else, so no name that a tenant chose can lead out of it.

use std::{path::Path, sync::Arc, time::Duration};

use berth_api::{
    Fault, Reason,
    mesh::v1::{JoinTenantRequest, LocateFilesRequest, StoreAccess, Stored},
};
use berth_pool::{Area, Tree};
use berth_service::{
    Shared, Slots,
    uid::{TenantUid, VolumeUid},
};
use berth_sys::namespace;
use berth_tree::{Archive, Index, Progress, Root, TenantKey};
use bytes::Bytes;
use moka::sync::Cache;
use tokio::{
    runtime::Handle,
    sync::{Mutex, OnceCell},
};
use uuid::Uuid;

use crate::{error::Result, files::Staged, host::Host, lru};

const UPLOADS: usize = 8;
const RESTORES: usize = 8;
const INDEXES: u64 = 8;
const INDEX_LIFETIME: Duration = Duration::from_secs(600);

pub struct Transfers {
    pub(super) uploads: Slots,
    /// Apart from uploads, since a restore may be waiting for one.
    restores: Slots,
    /// By tenant and epoch.
    pub(super) indexes: Cache<(TenantUid, u64), Arc<Index>>,
    /// All who wait for one tree share one fetch and its result.
    pub(super) fetches: Shared<Tree, OnceCell<Result<(), Fault>>>,
    pub(super) adoptions: Shared<VolumeUid, Mutex<()>>,
}

impl Default for Transfers {
    fn default() -> Self {
        Self {
            uploads: Slots::new(UPLOADS),
            restores: Slots::new(RESTORES),
            indexes: lru::holding(INDEXES).time_to_idle(INDEX_LIFETIME).build(),
            fetches: Shared::default(),
            adoptions: Shared::default(),
        }
    }
}

/// Ends the work on its thread when the task that waits for that is dropped.
#[derive(Default)]
pub struct Leash(pub Arc<Progress>);

impl Drop for Leash {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// An image, snapshot or point in the object store.
pub struct Located {
    pub tenant: TenantUid,
    pub archive: Archive,
    pub stored: Stored,
    pub bases: Vec<Stored>,
    /// As the latest scrub found it.
    pub damaged: bool,
}

/// A stored tree, written out.
pub struct Restored {
    pub staged: Staged,
    pub root: Bytes,
    pub written_bytes: u64,
    /// What it began as a copy of.
    pub base: Option<Tree>,
}

/// The root of the tree that belongs in `area`. It is empty if there is none.
pub fn part(stored: &Stored, area: Area) -> &Bytes {
    match area {
        Area::Volumes | Area::SavedVolumes => &stored.volume,
        Area::Paused | Area::SavedMemory => &stored.memory,
        _ => &stored.root,
    }
}

impl Host {
    /// Has the scheduler make the tenant's part of the pool, if there is none.
    pub async fn join(&self, tenant: TenantUid) -> Result<()> {
        if !self.pool.has_tenant(tenant.into())? {
            let request = JoinTenantRequest { host: self.name.clone(), tenant_uid: tenant.into() };
            self.mesh.scheduler().join_tenant(request).await.map_err(Fault::from)?;
        }
        Ok(())
    }

    pub(super) fn archive(&self, tenant: TenantUid, access: &StoreAccess) -> Result<Archive> {
        let store = self.store.clone().ok_or_else(|| {
            Reason::NotDurable.because(format!("host \"{}\" has no object store", self.name))
        })?;
        let key = TenantKey::from_bytes(&access.key).map_err(berth_tree::Error::from)?;
        Ok(Archive::new(store, tenant.into(), key))
    }

    /// With `keep`, the bases include what this host has, and it is told when its copy can go.
    pub async fn locate(&self, tenant: TenantUid, uid: Uuid, keep: bool) -> Result<Located> {
        let host = if keep { self.name.clone() } else { String::new() };
        let request = LocateFilesRequest { tenant_uid: tenant.into(), uid: uid.to_string(), host };
        let found = self.mesh.snapshots().locate_files(request).await.map_err(Fault::from)?;
        let found = found.into_inner();
        let (stored, access) = (found.stored.unwrap_or_default(), found.access.unwrap_or_default());
        let archive = self.archive(tenant, &access)?;
        Ok(Located { tenant, archive, stored, bases: access.bases, damaged: found.damaged })
    }

    /// The nearest relative that the pool has of the tree that belongs in `area`, and its root.
    pub(super) fn local_base(&self, from: &Located, area: Area) -> Option<(Tree, Bytes)> {
        let areas: &[Area] = match area {
            Area::Volumes | Area::SavedVolumes => &[Area::SavedVolumes],
            Area::Paused | Area::SavedMemory => &[Area::SavedMemory],
            _ => &[Area::SavedRoots, Area::Images],
        };
        [&from.stored].into_iter().chain(&from.bases).find_map(|base| {
            let (uid, root) = (base.uid.parse::<Uuid>().ok()?, part(base, area));
            let mut trees = areas.iter().map(|area| area.tree(from.tenant, uid));
            Some((trees.find(|&tree| self.pool.equals(tree, root))?, root.clone()))
        })
    }

    /// Writes out the tree that belongs in `area`, if there is one.
    pub(super) async fn restore(&self, from: &Located, area: Area) -> Result<Option<Restored>> {
        let root = part(&from.stored, area);
        if root.is_empty() {
            return Ok(None);
        }
        let _slot = self.transfers.restores.take(from.tenant).await;
        if let Some(base) = self.local_base(from, area) {
            self.cache.touch(base.0.uid);
            match self.restore_over(from, root, Some(base)).await {
                // The base may have gone from the pool or the store since.
                Err(error) if !error.is(Reason::StoreFailed) => {
                    tracing::warn!(%error, "cannot restore over a base, so all is fetched");
                }
                restored => return restored.map(Some),
            }
        }
        self.restore_over(from, root, None).await.map(Some)
    }

    async fn restore_over(
        &self,
        from: &Located,
        root: &Bytes,
        base: Option<(Tree, Bytes)>,
    ) -> Result<Restored> {
        let (tenant, archive, root) = (from.tenant, from.archive.clone(), root.clone());
        let (leash, (base, base_root)) = (Leash::default(), base.unzip());
        let progress = leash.0.clone();
        self.blocking(move |host| {
            let wanted = Root::from_bytes(&root)?;
            let base_root = base_root.map(|root| Root::from_bytes(&root)).transpose()?;
            let staged = host.stage(tenant, base, None)?;
            confined(&host.pool.path(staged.tree), |runtime, top| {
                archive.restore(runtime, &wanted, top, base_root.as_ref(), &progress)
            })?;
            Ok(Restored { staged, root, written_bytes: progress.done_bytes(), base })
        })
        .await
    }
}

/// Blocks while `work` runs with `directory` as all that it can see.
pub fn confined<T: Send>(
    directory: &Path,
    work: impl FnOnce(&Handle, &Path) -> Result<T, berth_tree::Error> + Send,
) -> Result<T> {
    let runtime = Handle::current();
    Ok(namespace::confined_to(directory, || work(&runtime, "/".as_ref()))??)
}
