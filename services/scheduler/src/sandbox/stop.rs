//! Stopping, when asked or at the time limit. The sandbox keeps its root, and stays its volume's
//! writer.

use berth_service::uid::{SandboxUid, TenantUid};
use berth_store::{Lock, Request, Result};

use super::{
    advance::{Step, why_stop},
    ending,
};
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

    pub(super) async fn finish_stop(&self, sandbox: &Sandbox, plan: &Plan) -> Result<Step> {
        self.halt(sandbox, Default::default()).await?;
        let failure = self.flush_mounts(sandbox).await?;
        let ending = why_stop(plan).map(|(cause, message)| match &failure {
            Some(unstored) => ending(cause, format!("{message}; {unstored}")),
            None => ending(cause, message),
        });
        let stopped =
            sandboxes::arrive(&self.database.pool, sandbox, State::Stopped, ending).await?;
        if failure.is_some() && matches!(plan, Plan::Stop { .. }) {
            sandboxes::note_told(&self.database.pool, sandbox.uid).await?;
        }
        Ok(Step { next: Some(stopped), failure })
    }
}
