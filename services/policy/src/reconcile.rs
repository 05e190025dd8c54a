//! Finishes the changes to tenants that a crash cut off, and makes each deleted one's last sweep.

use berth_store::Result;

use crate::{Policy, store::tenants, tenant::LAST_SWEEP_AFTER};

impl Policy {
    pub async fn reconcile(self) -> Result<()> {
        let unsettled = tenants::unsettled(&self.database.pool, LAST_SWEEP_AFTER).await?;
        self.database.reconcile(unsettled, |uid, lock| self.settle(uid, lock)).await;
        Ok(())
    }
}
