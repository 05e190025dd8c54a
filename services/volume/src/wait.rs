//! Waiting for a volume. It changes nothing, so it may be cut off anywhere.

use berth_api::{Fault, name::Kind};
use berth_service::uid::TenantUid;
use berth_store::{Deadline, Result, timed_out};

use crate::{
    Volumes,
    store::{self, State, Volume},
};

impl Volumes {
    /// Returns the volume once it is ready.
    pub async fn wait(&self, tenant: TenantUid, id: &str, deadline: Deadline) -> Result<Volume> {
        let pool = &self.database.pool;
        let found = self.find(tenant, id).await?;
        if found.state == State::Ready {
            return Ok(found);
        }
        let mut subscription = self.notices.wait(tenant, found.uid)?;
        store::mark_awaited(pool, found.uid).await?;
        while let Some(volume) = store::get(pool, found.uid).await? {
            if volume.state == State::Ready {
                return Ok(volume);
            }
            if !subscription.changed(deadline).await {
                return Err(timed_out(Kind::Volume, id, volume.state).into());
            }
        }
        Err(Fault::not_found(Kind::Volume, id).into())
    }
}
