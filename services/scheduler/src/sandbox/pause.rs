//! Pausing and resuming. A paused sandbox keeps its root, and stays its volume's writer. If either
//! fails, the host has left the sandbox as it was, unless it says that the sandbox has ended.

use berth_api::{Reason, mesh::v1::EnsurePausedRequest, scheduler::v1::ending::Cause};
use berth_service::uid::{SandboxUid, TenantUid};
use berth_store::{Error, Lock, Request, Result};

use super::{ENDED_MEANWHILE, Intent, ending, start::Memory};
use crate::{
    Scheduler,
    error::Refusal,
    store::{
        events,
        sandboxes::{self, Plan, Rest, Sandbox, State},
    },
};

impl Scheduler {
    pub async fn pause(&self, tenant: TenantUid, id: &str, request: &Request) -> Result<Sandbox> {
        let decide = |now: &Sandbox| match now.state {
            State::Running => Ok(Some(Plan::Pause { idle: false }.into())),
            // Its saved memory may not be in the point that it goes back to.
            State::Paused if now.is_cut_off() => Ok(Some(Plan::Pause { idle: false }.into())),
            State::Paused => Ok(None),
            _ => Err(Refusal::stopped(now).into()),
        };
        self.change(tenant, id, request, decide).await
    }

    pub async fn resume(
        &self,
        tenant: TenantUid,
        id: &str,
        files_only: bool,
        request: &Request,
    ) -> Result<Sandbox> {
        let decide = |now: &Sandbox| match now.state {
            State::Running => Ok(None),
            State::Paused if files_only => Ok(Some(Intent {
                ending: Some(ending(Cause::Requested, "a caller dropped its saved memory")),
                ..Plan::Start.into()
            })),
            State::Paused => Ok(Some(Plan::Resume.into())),
            _ => Err(Refusal::stopped(now).into()),
        };
        self.change(tenant, id, request, decide).await
    }

    /// Pauses the sandboxes that a host found idle, each unless it has changed since that revision.
    pub async fn pause_idle(&self, host: &str, idle: Vec<(SandboxUid, u64)>) {
        let pause = async |uid, lock: Lock| {
            let found = sandboxes::get(&self.database.pool, uid).await?;
            match found.filter(|now| now.state == State::Running && now.host == host) {
                Some(now) if idle.contains(&(uid, now.revision)) => {
                    self.carry_out(&now, Plan::Pause { idle: true }, &lock).await.map(drop)
                }
                _ => Ok(()),
            }
        };
        self.database.reconcile(idle.iter().map(|(uid, _)| *uid).collect(), pause).await;
    }

    /// Has the host pause the sandbox. False if it was to be `idle` and is not.
    pub(super) async fn save(&self, sandbox: &Sandbox, idle: bool) -> Result<bool> {
        let request = EnsurePausedRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            sandbox_uid: sandbox.uid.into(),
            revision: sandbox.revision,
            volume_uid: sandbox.volume_uid.into(),
            only_if_idle: idle,
        };
        Ok(self.agent(&sandbox.host).await?.ensure_paused(request).await?.into_inner().paused)
    }

    pub(super) async fn finish_pause(&self, sandbox: &Sandbox, idle: bool) -> Result<Sandbox> {
        let pool = &self.database.pool;
        match self.save(sandbox, idle).await {
            Ok(paused) => {
                let state = if paused { State::Paused } else { State::Running };
                sandboxes::arrive(pool, sandbox, state, None).await
            }
            Err(error) if !error.is_final() => Err(error),
            Err(error) => {
                let (now, error) = self.fall_back(sandbox, State::Running, error).await?;
                if !idle {
                    return Err(error);
                }
                events::save_failed(pool, &now, &error.to_string()).await?;
                Ok(now)
            }
        }
    }

    /// Has the host run the processes that the sandbox had `before`, and never fresh ones.
    pub(super) async fn carry_on(
        &self,
        sandbox: &Sandbox,
        before: Rest,
        may_move: bool,
    ) -> Result<Sandbox> {
        let error = match self.run(sandbox, Memory::OfPause).await {
            Err(error) if error.is_final() => error,
            resumed => return resumed,
        };
        if may_move
            && let Some(moving) = self.go_elsewhere(sandbox, before, Plan::Resume, &error).await?
        {
            return Ok(moving);
        }
        Err(self.fall_back(sandbox, before.into(), error).await?.1)
    }

    /// Records that a sandbox is as `before`, or stopped. Returns it, and what to tell the caller.
    pub(super) async fn fall_back(
        &self,
        sandbox: &Sandbox,
        before: State,
        error: Error,
    ) -> Result<(Sandbox, Error)> {
        if error.reason() != Reason::SandboxNotRunning {
            return Ok((self.give_up(sandbox, before, None).await?, error));
        }
        let how = ending(Cause::Crashed, ENDED_MEANWHILE);
        let stopped = self.give_up(sandbox, State::Stopped, Some(how)).await?;
        let error = Refusal::stopped(&stopped).into();
        Ok((stopped, error))
    }
}
