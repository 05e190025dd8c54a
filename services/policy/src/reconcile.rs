//! Finishes the changes to tenants that a crash cut off, makes each deleted one's last sweep, and
//! removes what has expired.

use berth_store::Result;
use uuid::Uuid;

use crate::{
    Policy,
    store::{audit, keys, previews, runners, stamps, tenants},
    tenant::LAST_SWEEP_AFTER,
};

/// The lock that lets one replica at a time prune.
const PRUNING: Uuid = Uuid::max();

impl Policy {
    pub async fn reconcile(self) -> Result<()> {
        let unsettled = tenants::unsettled(&self.database.pool, LAST_SWEEP_AFTER).await?;
        self.database.reconcile(unsettled, |uid, lock| self.settle(uid, lock)).await;
        Ok(())
    }

    pub async fn prune(self) -> Result<()> {
        let Some(_lock) = self.database.try_lock(PRUNING).await? else { return Ok(()) };
        let pool = &self.database.pool;
        audit::prune(pool).await?;
        runners::prune(pool).await?;
        keys::prune(pool).await?;
        stamps::prune(pool).await?;
        previews::prune(pool).await
    }
}
