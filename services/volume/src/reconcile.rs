//! Finishes what a crash cut off, and lets go of source snapshots off the caller's path.

use berth_api::mesh::v1::ReleaseHoldsRequest;
use berth_store::Result;

use crate::{Volumes, store};

impl Volumes {
    /// A pass of its own, since a move may take long.
    pub async fn finish_moves(self) -> Result<()> {
        let this = &self;
        let settle = |uid, lock| async move { this.settle(uid, &lock).await };
        self.database.reconcile(store::moves::unfinished(&self.database.pool).await?, settle).await;
        Ok(())
    }

    pub async fn reconcile(self) -> Result<()> {
        let (this, pool) = (&self, &self.database.pool);
        let settle = |uid, lock| async move { this.settle(uid, &lock).await };
        self.database.reconcile(store::unsettled(pool).await?, settle).await;

        let made = store::needlessly_holding(pool).await?;
        if !made.is_empty() {
            let holder_uids = made.iter().map(ToString::to_string).collect();
            let request = ReleaseHoldsRequest { holder_uids, keep_lineage: true };
            self.mesh.snapshots().release_holds(request).await?;
            store::mark_released(pool, &made).await?;
        }
        Ok(())
    }
}
