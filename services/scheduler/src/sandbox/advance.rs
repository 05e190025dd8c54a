//! Carrying out plans. One plan may lead to another, which is committed before it is begun. A plan
//! whose host is lost is handed to recovery, whether that is found before a step or during one.

use berth_api::scheduler::v1::ending::Cause;
use berth_service::uid::SandboxUid;
use berth_store::{Error, Lock, Result};

use crate::{
    Scheduler,
    error::Refusal,
    store::sandboxes::{self, Plan, Rest, Sandbox},
};

/// More than any one call needs. Should hosts keep failing under it, the reconciler goes on.
const MOST_STEPS: usize = 12;

/// Where one plan led.
pub(super) struct Step {
    /// `None` once it is deleted.
    pub next: Option<Sandbox>,
    /// What to tell the caller, once the plans that put things right are done.
    pub failure: Option<Error>,
}

impl Step {
    pub fn failed(next: Sandbox, failure: Error) -> Self {
        Self { next: Some(next), failure: Some(failure) }
    }
}

impl From<Sandbox> for Step {
    fn from(next: Sandbox) -> Self {
        Self { next: Some(next), failure: None }
    }
}

impl Scheduler {
    /// Carries out what is planned for a sandbox. Returns it, settled, unless it is gone.
    pub async fn settle(&self, uid: SandboxUid, lock: &Lock) -> Result<Option<Sandbox>> {
        match sandboxes::get(&self.database.pool, uid).await? {
            Some(sandbox) => self.advance(sandbox, lock).await,
            None => Ok(None),
        }
    }

    /// `settle`, for a row that was read or written under `_lock`.
    pub(super) async fn advance(&self, mut now: Sandbox, _lock: &Lock) -> Result<Option<Sandbox>> {
        let (mut failure, mut may_move) = (None, true);
        for _ in 0..MOST_STEPS {
            let Some(plan) = now.plan.clone() else { return failure.map_or(Ok(Some(now)), Err) };
            may_move &= !matches!(plan.0, Plan::Move(_) | Plan::Land { .. });
            // Boxed, since every call's future would otherwise hold a copy of every plan's.
            let step = match Box::pin(self.take_step(&now, plan.0, may_move)).await {
                Ok(step) => step,
                Err(error) if error.is_final() || now.is_cut_off() => return Err(error),
                Err(error) => match sandboxes::get(&self.database.pool, now.uid).await {
                    Ok(Some(lost)) if lost.is_cut_off() && lost.plan.is_some() => lost.into(),
                    _ => return Err(error),
                },
            };
            failure = failure.or(step.failure);
            let Some(next) = step.next else { return failure.map_or(Ok(None), Err) };
            now = next;
        }
        Err(Refusal::Overtaken.into())
    }

    async fn take_step(&self, sandbox: &Sandbox, plan: Plan, may_move: bool) -> Result<Step> {
        let host = &sandbox.host;
        match plan {
            Plan::Move(way) => Box::pin(self.finish_move(sandbox, way)).await,
            Plan::Delete { with_volume } => {
                Ok(Step { next: None, failure: self.finish_delete(sandbox, with_volume).await? })
            }
            plan if sandbox.is_cut_off() => Box::pin(self.rescue(sandbox, plan)).await,
            plan => {
                self.unless_lost(host, Box::pin(self.on_own_host(sandbox, plan, may_move))).await
            }
        }
    }

    async fn on_own_host(&self, sandbox: &Sandbox, plan: Plan, may_move: bool) -> Result<Step> {
        let next = match plan {
            Plan::Start => self.finish_start(sandbox, None, may_move).await?,
            Plan::StartToPause => {
                self.finish_start(sandbox, Some(Plan::Pause { idle: false }), false).await?
            }
            Plan::Stop { .. } | Plan::Expire => {
                return self.finish_stop(sandbox, &plan).await;
            }
            Plan::Pause { idle } => self.finish_pause(sandbox, idle).await?,
            Plan::Resume => self.carry_on(sandbox, Rest::Paused, may_move).await?,
            Plan::Renew => self.carry_on(sandbox, Rest::Running, false).await?,
            Plan::Create { image, new_volume } => {
                self.finish_create(sandbox, image, new_volume).await?
            }
            Plan::Fork { snapshot, capture } => {
                self.finish_fork(sandbox, snapshot, capture).await?
            }
            Plan::Restore { snapshot, was_running, was_paused } => {
                let before = Rest::of(was_running, was_paused);
                self.finish_restore(sandbox, snapshot, before, may_move).await?
            }
            Plan::Rebind { previous } => return self.finish_rebind(sandbox, previous).await,
            Plan::Land { from } => return self.finish_landing(sandbox, from).await,
            Plan::Move(_) | Plan::Delete { .. } => unreachable!("they need no host of their own"),
        };
        Ok(next.into())
    }
}

/// The ending that a plan to stop records, if any.
pub(super) fn why_stop(plan: &Plan) -> Option<(Cause, &'static str)> {
    match plan {
        Plan::Stop { was_running: true } => Some((Cause::Requested, "a caller stopped it")),
        Plan::Expire => Some((Cause::TimeLimit, "its time limit passed")),
        _ => None,
    }
}
