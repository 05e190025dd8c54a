//! Stopping a sandbox, and then putting its files back or removing its root.

use berth_pool::{Area, Tree};
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid};

use crate::{
    error::{Error, Result},
    files::Staged,
    host::Host,
};

pub struct Halt {
    pub tenant: TenantUid,
    pub sandbox: SandboxUid,
    pub revision: u64,
    pub volume: VolumeUid,
    pub restore: Option<SnapshotUid>,
    pub remove: bool,
}

impl Host {
    pub async fn ensure_stopped(&self, halt: Halt) -> Result<()> {
        let Halt { tenant, sandbox, revision, volume, restore, remove } = halt;
        let _lock = self.fences.lock(volume).await;
        if remove {
            self.fences.mark_removed(sandbox.into());
        } else {
            self.fences.pass(sandbox, revision)?;
        }
        let (root, workspace) =
            (Area::Roots.tree(tenant, sandbox), Area::Volumes.tree(tenant, volume));

        // Copied first, so that a restore which cannot be done leaves the sandbox running.
        let copies = match restore {
            Some(snapshot) => {
                self.blocking(move |host| host.copy_saved(snapshot, root, workspace)).await?
            }
            None => Vec::new(),
        };
        if let Some(run) = self.runs.on_volume(volume).filter(|run| run.identity.sandbox == sandbox)
        {
            self.end(&run).await?;
        }
        self.blocking(move |host| {
            let moves: Vec<_> = copies.iter().map(|(copy, target)| (copy.tree, *target)).collect();
            if remove {
                host.discard(root)
            } else if moves.is_empty() {
                Ok(host.pool.sync()?)
            } else {
                host.pool.install(&moves).map_err(Error::Unfinished)
            }
        })
        .await
    }

    /// Writable copies of a snapshot's trees, each with the tree that it replaces and that one's limit.
    fn copy_saved(
        &self,
        snapshot: SnapshotUid,
        root: Tree,
        workspace: Tree,
    ) -> Result<Vec<(Staged, Tree)>> {
        let mut pairs =
            vec![(self.require(Area::SavedVolumes.tree(root.tenant, snapshot))?, workspace)];
        let saved_root = Area::SavedRoots.tree(root.tenant, snapshot);
        if self.pool.exists(saved_root)? {
            pairs.push((saved_root, root));
        }
        let copy = |(saved, target)| {
            let limit = self.pool.limit(self.require(target)?)?;
            Ok((self.stage(root.tenant, Some(saved), Some(limit))?, target))
        };
        pairs.into_iter().map(copy).collect()
    }
}
