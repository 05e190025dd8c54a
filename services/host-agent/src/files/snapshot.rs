//! Capturing one instant. A crash may leave one of a snapshot's two trees; a repeat then takes both
//! again, so that they are never of different instants.

use std::thread;

use berth_pool::{Area, Tree};
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid};

use super::Unwritten;
use crate::{error::Result, host::Host};

/// What a snapshot is taken of.
#[derive(Clone, Copy)]
pub struct Capture {
    pub tenant: TenantUid,
    pub snapshot: SnapshotUid,
    pub volume: VolumeUid,
    pub sandbox: Option<SandboxUid>,
}

impl Capture {
    /// The snapshot's trees of files.
    pub fn saved(self) -> impl Iterator<Item = Tree> {
        self.pairs().map(|(saved, _)| saved)
    }

    /// Each of those, with its source.
    fn pairs(self) -> impl Iterator<Item = (Tree, Tree)> {
        let Self { tenant, snapshot, volume, sandbox } = self;
        let root = |uid| (Area::SavedRoots.tree(tenant, snapshot), Area::Roots.tree(tenant, uid));
        [(Area::SavedVolumes.tree(tenant, snapshot), Area::Volumes.tree(tenant, volume))]
            .into_iter()
            .chain(sandbox.map(root))
    }
}

impl Host {
    pub async fn ensure_snapshot(&self, what: Capture) -> Result<()> {
        let lock = self.fences.lock(what.volume).await;
        let capture = move |host: &Host| {
            let found = what.saved().map(|tree| host.pool.exists(tree));
            let found = found.collect::<Result<Vec<_>, _>>()?;
            if found.contains(&true) && found.contains(&false) {
                what.saved().try_for_each(|tree| host.discard(tree))?;
            }
            host.save_files(what)
        };
        self.at_rest(what.volume, &lock, Unwritten::Fails, capture).await
    }

    pub async fn is_same_as(&self, what: Capture, earlier: SnapshotUid) -> Result<bool> {
        self.blocking(move |host| {
            for (new, old) in what.saved().zip(Capture { snapshot: earlier, ..what }.saved()) {
                if !host.pool.exists(old)? || !host.pool.is_unchanged_since(new, old)? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
        .await
    }

    /// Nothing may write the sources meanwhile.
    pub fn save_files(&self, what: Capture) -> Result<()> {
        let save = |(saved, source)| self.create(saved, Some(source), None);
        let mut pairs = what.pairs();
        // Side by side, the two can share one commit.
        thread::scope(|scope| {
            let workspace = pairs.next();
            let root = pairs.next().map(|root| scope.spawn(move || save(root)));
            workspace.map(save).transpose()?;
            root.map_or(Ok(()), |thread| thread.join().expect("saving does not panic"))
        })
    }
}
