//! Finishes captures and undoes imports that a crash cut off, deletes periodic snapshots that are
//! past their age, and collects what nothing holds.

use berth_api::mesh::v1::files::Owner;
use berth_service::uid::{ImageUid, SnapshotUid};
use berth_store::{Lock, Result};

use crate::{
    Snapshots,
    store::{State, holds, images, periodic, release, snapshots},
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

    async fn settle_snapshot(&self, uid: SnapshotUid, lock: Lock) -> Result<()> {
        let pool = &self.database.pool;
        let Some(snapshot) = snapshots::get(pool, uid).await? else { return Ok(()) };
        match snapshot.state {
            State::Making => self.capture(snapshot, &lock).await.map(drop),
            State::Ready | State::Collected => Ok(()),
            State::Deleted if holds::keep_files(pool, uid).await? => Ok(()),
            State::Deleted | State::Collecting => {
                snapshots::advance(pool, uid, State::Collecting).await?;
                release::retire(pool, uid).await?;
                let files = Owner::SnapshotUid(uid.into());
                self.mesh.remove_files(&snapshot.source.0.host, snapshot.tenant_uid, files).await?;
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
