//! Finishes what a crash cut off, and lets go of snapshots and images off the caller's path.

use berth_api::mesh::v1::ReleaseHoldsRequest;
use berth_store::Result;

use crate::{
    Scheduler,
    store::{holders, sandboxes},
};

impl Scheduler {
    pub async fn reconcile(self) -> Result<()> {
        let (this, pool) = (&self, &self.database.pool);
        let settle = |uid, lock| async move { this.settle(uid, &lock).await };
        self.database.reconcile(sandboxes::unsettled(pool).await?, settle).await;

        let finished = holders::finished(pool).await?;
        if !finished.is_empty() {
            let holder_uids = finished.iter().map(ToString::to_string).collect();
            let request = ReleaseHoldsRequest { holder_uids, keep_lineage: false };
            self.mesh.snapshots().release_holds(request).await?;
            holders::delete(pool, &finished).await?;
        }
        Ok(())
    }
}
