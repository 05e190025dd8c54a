//! What the pool's ledger keeps about each volume.

use berth_pool::{Area, Page, Tree};
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid};
use serde::{Deserialize, Serialize};

use crate::{error::Result, host::Host, merge::Merges};

/// A volume that has none is due for a point, and that says which sandbox it has.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// The last one to have it.
    pub sandbox: Option<SandboxUid>,
    /// Its mark when it was last made durable.
    pub durable: Option<String>,
}

impl Page for Note {
    const KIND: &str = "volume.v1";
}

/// How a volume came to this host. Without it, a late order to disown would remove a live volume.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    /// Zero for a volume that was made here.
    pub generation: u64,
    /// Set once all of it is in place.
    pub point: Option<SnapshotUid>,
}

impl Page for Arrival {
    const KIND: &str = "arrival.v1";
    const VITAL: bool = true;
}

impl Host {
    pub(super) fn page<P: Page>(&self, tenant: TenantUid, volume: VolumeUid) -> Result<P> {
        Ok(self.pool.page(tenant.into(), volume.into())?)
    }

    pub fn note_sandbox(&self, tenant: TenantUid, volume: VolumeUid, sandbox: SandboxUid) {
        if self.store.is_some() {
            self.note(tenant, volume, |note| note.sandbox = Some(sandbox));
        }
    }

    /// A note that cannot be written fails nothing: a pool that is full must still start sandboxes.
    pub(super) fn note(
        &self,
        tenant: TenantUid,
        volume: VolumeUid,
        change: impl FnOnce(&mut Note),
    ) {
        let tree = Area::Volumes.tree(tenant, volume);
        let noted = self.pool.amend(tree.tenant, tree.uid, change).and_then(|()| {
            match self.pool.exists(tree)? {
                true => Ok(()),
                false => self.pool.drop_page::<Note>(tree.tenant, tree.uid),
            }
        });
        if let Err(error) = noted {
            tracing::warn!(%volume, %error, "cannot write a volume's note");
            // An old one could name the wrong sandbox.
            self.pool.drop_page::<Note>(tree.tenant, tree.uid).ok();
        }
    }

    pub(super) fn note_stored(&self, tree: Tree, root: &[u8], bytes: u64) {
        if let Err(error) = self.pool.record_stored(tree, root, bytes) {
            tracing::warn!(%error, "cannot note a stored tree, so the next upload reads more");
        }
    }

    /// For a volume whose tree has been removed.
    pub fn forget_volume(&self, tenant: TenantUid, volume: VolumeUid) -> Result<()> {
        self.pool.drop_page::<Note>(tenant.into(), volume.into())?;
        self.pool.drop_page::<Merges>(tenant.into(), volume.into())?;
        Ok(self.pool.drop_page::<Arrival>(tenant.into(), volume.into())?)
    }

    /// Differs from an earlier one if the volume, its sandbox's root or its paused memory does, up
    /// to the pool's last sync. None if the volume has gone.
    pub(super) fn durable_mark(
        &self,
        tenant: TenantUid,
        volume: VolumeUid,
        sandbox: Option<SandboxUid>,
    ) -> Result<Option<String>> {
        let version = |tree| match self.pool.version(tree) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            version => version.map(Some),
        };
        let Some(mut mark) = version(Area::Volumes.tree(tenant, volume))? else { return Ok(None) };
        for area in [Area::Roots, Area::Paused] {
            let part = sandbox.map(|uid| version(area.tree(tenant, uid))).transpose()?.flatten();
            mark.extend(part.map(|part| format!(" {part}")));
        }
        Ok(Some(mark))
    }
}
