//! Stopping. The sandbox keeps its root, and stays its volume's writer.

use berth_api::scheduler::v1::ending::Cause;
use berth_service::uid::TenantUid;
use berth_store::{Request, Result};

use super::ending;
use crate::{
    Scheduler,
    store::sandboxes::{self, Plan, Sandbox, State},
};

impl Scheduler {
    pub async fn stop(&self, tenant: TenantUid, id: &str, request: &Request) -> Result<Sandbox> {
        let decide =
            |now: &Sandbox| Ok((Plan::Stop { was_running: now.state == State::Running }, None));
        self.change(tenant, id, request, decide).await
    }

    pub(super) async fn finish_stop(
        &self,
        sandbox: &Sandbox,
        was_running: bool,
    ) -> Result<Sandbox> {
        self.halt(sandbox, Default::default()).await?;
        let ending = was_running.then(|| ending(Cause::Requested, "a caller stopped it"));
        sandboxes::arrive(&self.database.pool, sandbox, State::Stopped, ending).await
    }
}
