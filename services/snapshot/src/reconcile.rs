//! Finishes captures and undoes imports that a crash cut off, deletes periodic snapshots that are
//! past their age, and collects what nothing holds.

use berth_api::mesh::v1::{ForgetSnapshotRequest, files::Owner};
use berth_service::uid::{ImageUid, SnapshotUid};
use berth_store::{Lock, Result};

use crate::{
    Snapshots,
    store::{State, holds, images, manifests, merges, periodic, release, snapshots},
};

impl Snapshots {
    pub async fn reconcile(self) -> Result<()> {
        let (database, pool) = (&self.database, &self.database.pool);
        periodic::expire(pool).await?;
        let snapshots = snapshots::unsettled(pool).await?;
        database.reconcile(snapshots, |uid, lock| self.settle_snapshot(uid, lock)).await;
        let images = images::unsettled(pool).await?;
        database.reconcile(images, |uid, lock| self.settle_image(uid, lock)).await;
        Ok(())
    }

    /// A pass of its own, since these may wait for an upload.
    pub async fn finish_runs(self) -> Result<()> {
        let (this, database, pool) = (&self, &self.database, &self.database.pool);
        let settle = |uid, lock| async move { this.settle_merge(uid, &lock).await };
        database.reconcile(merges::unfinished(pool).await?, settle).await;
        let settle = |uid, lock| async move { this.settle_manifest(uid, &lock).await };
        database.reconcile(manifests::unfinished(pool).await?, settle).await;
        Ok(())
    }

    async fn settle_snapshot(&self, uid: SnapshotUid, lock: Lock) -> Result<()> {
        let pool = &self.database.pool;
        let Some(snapshot) = snapshots::get(pool, uid).await? else { return Ok(()) };
        match snapshot.state {
            State::Making => self.capture(snapshot, &lock).await.map(drop),
            State::Ready | State::Collected => Ok(()),
            State::Deleted if holds::keep_files(pool, uid).await? => Ok(()),
            State::Deleted if self.store_as_ancestor(&snapshot).await? => Ok(()),
            State::Deleted | State::Collecting => {
                snapshots::advance(pool, uid, State::Collecting).await?;
                release::retire(pool, uid).await?;
                let files = Owner::SnapshotUid(uid.into());
                self.mesh.remove_files(&snapshot.source.0.host, snapshot.tenant_uid, files).await?;
                self.mesh
                    .volumes()
                    .forget_snapshot(ForgetSnapshotRequest { snapshot_uid: uid.into() })
                    .await?;
                snapshots::advance(pool, uid, State::Collected).await
            }
        }
    }

    async fn settle_image(&self, uid: ImageUid, lock: Lock) -> Result<()> {
        let pool = &self.database.pool;
        let Some(image) = images::get(pool, uid).await? else { return Ok(()) };
        match image.state {
            State::Making => self.undo_import(uid, &lock).await,
            State::Ready => Ok(()),
            State::Deleted if holds::keep_files(pool, uid).await? => Ok(()),
            State::Deleted | State::Collecting | State::Collected => {
                images::advance(pool, uid, State::Collecting).await?;
                release::retire(pool, uid).await?;
                self.mesh
                    .remove_files(&image.host, image.tenant_uid, Owner::ImageUid(uid.into()))
                    .await?;
                images::delete(pool, uid).await
            }
        }
    }
}
