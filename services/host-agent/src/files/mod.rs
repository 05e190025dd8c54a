//! Operations on the pool. A crash leaves only staged trees, which the next start removes.

mod export;
mod headroom;
mod image;
mod rest;
mod root;
mod snapshot;
mod volume;

use std::time::Duration;

use berth_api::{Reason, name::Kind};
use berth_pool::{Area, Tree};
use berth_service::uid::{ImageUid, SnapshotUid, TenantUid, VolumeUid};
use uuid::Uuid;

pub use self::{rest::Unwritten, snapshot::Capture};
use crate::{
    error::{Error, Result},
    host::Host,
};

/// Removals come in bursts, and each sync costs every tenant a flush.
const RECLAIM_DELAY: Duration = Duration::from_secs(1);

/// In the order of removal. A snapshot that has its volume has its root too, if it ever had one.
pub const SNAPSHOT_AREAS: [Area; 3] = [Area::SavedMemory, Area::SavedVolumes, Area::SavedRoots];

/// What trees belong to.
#[derive(Clone, Copy, Debug)]
pub enum Owner {
    Image(ImageUid),
    Volume(VolumeUid),
    Snapshot(SnapshotUid),
}

/// A tree for work in progress, removed when this is dropped.
pub struct Staged {
    host: Host,
    pub tree: Tree,
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Err(error) = tokio::task::block_in_place(|| self.host.discard(self.tree)) {
            tracing::error!(%error, "a staged tree stays until the agent restarts");
        }
    }
}

impl Host {
    pub async fn remove(&self, tenant: TenantUid, owner: Owner) -> Result<()> {
        let (uid, areas, _lock): (Uuid, &[_], _) = match owner {
            Owner::Image(uid) => (uid.into(), &[Area::Images], None),
            Owner::Snapshot(uid) => (uid.into(), &SNAPSHOT_AREAS, None),
            Owner::Volume(uid) => {
                let lock = self.fences.lock(uid).await;
                // The mesh has deleted its sandbox, so this is a run whose order to end is on its way.
                if self.runs.on_volume(uid).is_some() {
                    return Err(Error::Fault(Reason::Unavailable.because(Error::VolumeBusy)));
                }
                (uid.into(), &[Area::Volumes], Some(lock))
            }
        };
        self.fences.mark_removed(uid);
        self.blocking(move |host| {
            areas.iter().try_for_each(|area| host.discard(area.tree(tenant, uid)))?;
            match owner {
                Owner::Volume(volume) => host.forget_volume(tenant, volume),
                _ => Ok(()),
            }
        })
        .await
    }

    /// Gives the space of removed trees back to their tenants, for ever. The kernel would by itself,
    /// within a minute or so.
    pub async fn reclaim(self) {
        loop {
            self.removed.notified().await;
            // The first sync sets the kernel to work, and the second records what it freed.
            for _ in 0..2 {
                tokio::time::sleep(RECLAIM_DELAY).await;
                if let Err(error) = self.blocking(|host| Ok(host.pool.sync()?)).await {
                    tracing::error!(%error, "cannot sync the pool");
                }
            }
        }
    }

    pub fn discard(&self, tree: Tree) -> Result<()> {
        if tree.area == Area::Images {
            self.discard(Tree { area: Area::Disks, ..tree })?;
        }
        if self.pool.remove(tree)? {
            self.removed.notify_one();
        }
        Ok(())
    }

    /// Puts each staged tree in its place, and removes what was there. A failure may leave some done.
    pub fn swap_in(&self, moves: &[(Tree, Tree)]) -> Result<()> {
        let installed = self.pool.install(moves);
        self.removed.notify_one();
        installed.map_err(Error::Unfinished)
    }

    pub fn stage(
        &self,
        tenant: impl Into<Uuid>,
        source: Option<Tree>,
        limit: Option<u64>,
    ) -> Result<Staged> {
        let tree = Area::Staging.tree(tenant, Uuid::now_v7());
        self.pool.create(tree, source, limit)?;
        Ok(Staged { host: self.clone(), tree })
    }

    /// Makes `tree`, unless it has been removed: that may happen at any point of this.
    pub fn create(&self, tree: Tree, source: Option<Tree>, limit: Option<u64>) -> Result<()> {
        if !self.pool.exists(tree)? {
            source.map(|source| self.require(source)).transpose()?;
            self.pool.create(tree, source, limit)?;
        }
        self.discard_if_removed(tree)
    }

    /// For a tree that has just been made.
    pub fn discard_if_removed(&self, tree: Tree) -> Result<()> {
        if self.fences.was_removed(tree.uid) {
            self.discard(tree)?;
            return Err(Error::Removed(kind(tree)));
        }
        Ok(())
    }

    /// `tree`, if it exists.
    pub fn require(&self, tree: Tree) -> Result<Tree> {
        match self.pool.exists(tree)? {
            true => Ok(tree),
            false if self.fences.was_removed(tree.uid) => Err(Error::Removed(kind(tree))),
            false => Err(Error::Missing(kind(tree), tree.uid.to_string())),
        }
    }
}

pub fn kind(tree: Tree) -> Kind {
    match tree.area {
        Area::Images | Area::Disks => Kind::Image,
        Area::Volumes | Area::Staging => Kind::Volume,
        Area::Roots | Area::Scratch | Area::Paused => Kind::Sandbox,
        Area::SavedVolumes | Area::SavedRoots | Area::SavedMemory => Kind::Snapshot,
    }
}
