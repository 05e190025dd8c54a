//! Capturing one instant. A crash may leave one of a snapshot's two trees; a repeat then takes both
//! again, so that they are never of different instants.

use std::thread;

use berth_gvisor::Frozen;
use berth_pool::Area;
use berth_service::uid::{SandboxUid, SnapshotUid, TenantUid, VolumeUid};

use crate::{error::Result, fence::VolumeLock, host::Host};

impl Host {
    pub async fn ensure_snapshot(
        &self,
        tenant: TenantUid,
        snapshot: SnapshotUid,
        volume: VolumeUid,
        sandbox: Option<SandboxUid>,
    ) -> Result<()> {
        let lock = self.fences.lock(volume).await;
        let workspace =
            (Area::SavedVolumes.tree(tenant, snapshot), Area::Volumes.tree(tenant, volume));
        let root = sandbox
            .map(|uid| (Area::SavedRoots.tree(tenant, snapshot), Area::Roots.tree(tenant, uid)));
        self.blocking(move |host| {
            if let Some((saved_root, _)) = root
                && host.pool.exists(saved_root)? != host.pool.exists(workspace.0)?
            {
                host.discard(saved_root)?;
                host.discard(workspace.0)?;
            }
            let _frozen = host.freeze_writer(volume, &lock)?;
            let save = |(saved, source)| host.create(saved, Some(source), None);
            // Side by side, the two can share one commit.
            thread::scope(|scope| {
                let root = root.map(|root| scope.spawn(move || save(root)));
                save(workspace)?;
                root.map_or(Ok(()), |thread| thread.join().expect("saving does not panic"))
            })
        })
        .await
    }

    /// btrfs flushes a tree and then snapshots it. A writer that ran in between would have some of
    /// its later changes captured without its earlier ones.
    pub(super) fn freeze_writer(
        &self,
        volume: VolumeUid,
        _lock: &VolumeLock,
    ) -> Result<Option<Frozen>> {
        Ok(self.runs.on_volume(volume).map(|run| run.instance.freeze()).transpose()?)
    }
}
