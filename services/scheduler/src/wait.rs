//! Waiting for a sandbox. It reads the sandbox's events, and so misses no state however brief.

use berth_api::{Fault, name};
use berth_service::uid::TenantUid;
use berth_store::{Deadline, LONGEST_WAIT, Result, timed_out};

use crate::{
    Scheduler,
    store::{
        events::{self, Kind},
        sandboxes::{self, Sandbox, State},
    },
};

const SETTLED: [State; 3] = [State::Running, State::Paused, State::Stopped];

impl Scheduler {
    /// Returns the sandbox with the first of `states` that it is in, which it may have left since.
    pub async fn wait(
        &self,
        tenant: TenantUid,
        id: &str,
        states: &[State],
        timeout: Option<prost_types::Duration>,
    ) -> Result<Sandbox> {
        let (pool, deadline) = (&self.database.pool, Deadline::of_wait(timeout)?);
        let states = if states.is_empty() { &SETTLED } else { states };
        // Read before the sandbox, so that every later state has an event after it.
        let mut seen = events::last(pool, tenant).await?.unwrap_or_default();
        let found = sandboxes::find(pool, tenant, id).await?;
        if states.contains(&found.state) {
            return Ok(found);
        }

        let mut subscription = self.notices.wait(tenant, found.uid)?;
        events::mark_awaited(pool, tenant, LONGEST_WAIT).await?;
        let mut state = found.state;
        loop {
            let batch = events::after(pool, tenant, Some(found.uid), seen).await?;
            let caught_up = batch.len() < events::BATCH;
            for event in batch {
                (seen, state) = (event.number, event.state);
                if event.kind == Kind::Deleted {
                    return Err(Fault::not_found(name::Kind::Sandbox, id).into());
                }
                if states.contains(&state) {
                    let now = sandboxes::get(pool, found.uid).await?.unwrap_or(found);
                    let last_ending = event.ending.or(now.last_ending);
                    return Ok(Sandbox { state, last_ending, ..now });
                }
            }
            if caught_up && !subscription.changed(deadline).await {
                return Err(timed_out(name::Kind::Sandbox, id, state).into());
            }
        }
    }
}
