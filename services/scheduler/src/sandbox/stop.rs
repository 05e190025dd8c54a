//! Stopping, when asked or at the time limit. The sandbox keeps its root, and stays its volume's
//! writer.

use berth_api::scheduler::v1::ending::Cause;
use berth_service::uid::{SandboxUid, TenantUid};
use berth_store::{Lock, Request, Result};

use super::{advance::Step, ending};
use crate::{
    Scheduler,
    store::sandboxes::{self, Plan, Sandbox, State},
};

impl Scheduler {
    pub async fn stop(&self, tenant: TenantUid, id: &str, request: &Request) -> Result<Sandbox> {
        let plan = |now: &Sandbox| Plan::Stop { was_running: now.has_processes() };
        self.change(tenant, id, request, |now| Ok(Some(plan(now).into()))).await
    }

    /// Stops a sandbox if it is still past its time limit.
    pub async fn expire(&self, uid: SandboxUid, lock: &Lock) -> Result<()> {
        match sandboxes::get_expired(&self.database.pool, uid).await? {
            Some(sandbox) => self.carry_out(&sandbox, Plan::Expire, lock).await.map(drop),
            None => Ok(()),
        }
    }

    pub(super) async fn finish_stop(
        &self,
        sandbox: &Sandbox,
        why: Option<(Cause, &str)>,
    ) -> Result<Step> {
        self.halt(sandbox, Default::default()).await?;
        let failure = self.flush_mounts(sandbox).await?;
        let ending = why.map(|(cause, message)| match &failure {
            Some(unstored) => ending(cause, format!("{message}; {unstored}")),
            None => ending(cause, message),
        });
        let stopped =
            sandboxes::arrive(&self.database.pool, sandbox, State::Stopped, ending).await?;
        Ok(Step { next: Some(stopped), failure })
    }
}
