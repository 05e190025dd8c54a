//! Stopping a sandbox, running or paused, and then putting its files back or removing its root.

use berth_pool::{Area, Tree};
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid};

use crate::{
    durable::When,
    error::{Error, Result},
    files::{Staged, Unwritten},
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
        let _pin = match restore {
            Some(snapshot) => Some(self.need(Area::SavedVolumes.tree(tenant, snapshot)).await?),
            None => None,
        };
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
        if let Some(run) = self.runs.of(sandbox, volume) {
            self.write_out(&run, Unwritten::IsLeftOut).await?;
            self.end(&run).await?;
        }
        if remove {
            self.flush_audit(sandbox).await;
        }
        let paused = Area::Paused.tree(tenant, sandbox);
        self.blocking(move |host| {
            if !copies.is_empty() {
                return host.install(copies, paused);
            }
            host.forget_pause(paused)?;
            if remove { host.discard(root) } else { Ok(host.pool.sync()?) }
        })
        .await?;
        self.timer.look(tenant, volume, When::Now);
        Ok(())
    }

    /// Puts copies in place of a sandbox's trees, whose `paused` memory no longer fits then.
    pub fn install(&self, copies: Vec<(Staged, Tree)>, paused: Tree) -> Result<()> {
        let moves: Vec<_> = copies.iter().map(|(copy, target)| (copy.tree, *target)).collect();
        if moves.is_empty() {
            return Ok(());
        }
        self.discard(paused).map_err(Error::unfinished)?;
        self.swap_in(&moves)
    }

    /// Writable copies of a snapshot's trees, each with the tree that it replaces and that one's limit.
    pub fn copy_saved(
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
