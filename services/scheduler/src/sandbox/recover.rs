//! Sandboxes that are cut off from their files, by a lost host or a lost pool.
//!
//! The decision to move one, or to end its plan without its host, is committed under a lock on the
//! host's row. So a host that comes back either keeps the run, or is told to end it, and never both.

use std::time::Duration;

use berth_api::{
    Reason,
    mesh::v1::{DescribeHeadsRequest, Head},
    scheduler::v1::Ending,
};
use berth_service::uid::SandboxUid;
use berth_store::{Lock, Request, Result};

use super::{
    advance::{Step, why_stop},
    ending,
};
use crate::{
    Scheduler,
    error::Refusal,
    fleet::Reservation,
    placement::Need,
    store::{
        hosts, moves,
        sandboxes::{self, Move, Plan, Rest, Sandbox, State},
        tenants,
    },
};

/// How soon an evacuation is tried again when it had nowhere to go, and when the move failed.
const RETRY_UNPLANNED: Duration = Duration::from_secs(3);
const RETRY_FAILED: Duration = Duration::from_secs(15);

impl Scheduler {
    /// Moves a sandbox that should run and is cut off. Others wait until they are needed, since
    /// their host may come back with newer files.
    pub async fn evacuate(&self, uid: SandboxUid, lock: &Lock) -> Result<()> {
        let pool = &self.database.pool;
        let found = sandboxes::get(pool, uid).await?;
        let Some(sandbox) = found.filter(|now| now.state == State::Running && now.is_cut_off())
        else {
            return Ok(());
        };
        let Err(error) = self.recover(sandbox.clone(), None, lock).await else { return Ok(()) };
        let began =
            sandboxes::get(pool, uid).await?.is_some_and(|now| now.revision != sandbox.revision);
        moves::postpone_rescue(pool, uid, if began { RETRY_FAILED } else { RETRY_UNPLANNED })
            .await?;
        // It may stay so for days, and whoever calls on it is told.
        if began || error.reason() != Reason::HostLost { Err(error) } else { Ok(()) }
    }

    /// Brings a settled sandbox to a host that has its files, if it is not on one, to do `then` there.
    pub(super) async fn recover(
        &self,
        sandbox: Sandbox,
        then: Option<Plan>,
        lock: &Lock,
    ) -> Result<Sandbox> {
        if !sandbox.is_cut_off() {
            return Ok(sandbox);
        }
        let (plan, reservation) = self.plan_recovery(&sandbox, sandbox.rest(), then).await?;
        self.set_off(&sandbox, plan, reservation, lock).await
    }

    /// Ends a plan whose host was lost under it: by a move where it can, and otherwise in the state
    /// from which the host's return puts things right.
    pub(super) async fn rescue(&self, sandbox: &Sandbox, plan: Plan) -> Result<Step> {
        let before = match plan {
            Plan::Create { .. } | Plan::Fork { .. } => {
                let with_volume = !matches!(plan, Plan::Create { new_volume: false, .. });
                let undo = Plan::Delete { with_volume };
                let lost = Refusal::HostLost(sandbox.host.clone()).into();
                return Ok(Step::failed(self.abandon(sandbox, &undo).await?, lost));
            }
            // Nobody is waiting for its files.
            Plan::Expire => return self.stop_without_host(sandbox, &plan).await,
            Plan::Stop { was_running } => Rest::of(was_running, false),
            Plan::Restore { was_running, was_paused, .. } => Rest::of(was_running, was_paused),
            // The host may have only the saved memory by now, which a start would drop.
            Plan::Pause { .. } | Plan::Resume => Rest::Paused,
            _ => Rest::Running,
        };
        // Any run on another host begins with the policy that the sandbox has by then.
        let then = Some(plan.clone())
            .filter(|plan| !matches!(plan, Plan::Land { .. } | Plan::Rebind { .. }));
        match self.plan_recovery(sandbox, before, then).await {
            Ok((way, _reservation)) => {
                Ok(self.replan(sandbox, sandbox.operation, &way).await?.into())
            }
            Err(error) if !error.is_final() => Err(error),
            Err(_) if matches!(plan, Plan::Stop { .. }) => {
                self.stop_without_host(sandbox, &plan).await
            }
            Err(error) => {
                let left = self.leave_on_lost_host(sandbox, before, None).await?;
                Ok(Step::failed(left.ok_or(Refusal::Overtaken)?, error))
            }
        }
    }

    /// Its run is frozen, and will be ended without being thawed.
    async fn stop_without_host(&self, sandbox: &Sandbox, plan: &Plan) -> Result<Step> {
        let ending = why_stop(plan).map(|(cause, message)| ending(cause, message));
        let stopped = self.leave_on_lost_host(sandbox, Rest::Stopped, ending).await?;
        Ok(stopped.ok_or(Refusal::Overtaken)?.into())
    }

    /// Gives up on the sandbox's operation and leaves it in `rest`, unless its host is back.
    pub(super) async fn leave_on_lost_host(
        &self,
        sandbox: &Sandbox,
        rest: Rest,
        ending: Option<Ending>,
    ) -> Result<Option<Sandbox>> {
        let mut transaction = self.database.pool.begin().await?;
        if !moves::hold_cut_off(&mut transaction, sandbox).await? {
            return Ok(None);
        }
        // An ending means that the operation did what it was for.
        if ending.is_none() {
            Request::forget(&mut transaction, sandbox.operation).await?;
            if let Some(Plan::Rebind { previous: Some(previous) }) = sandbox.plan.as_deref() {
                let machine = previous.clone().onto(sandbox.machine.0.clone());
                sandboxes::set_machine(&mut transaction, sandbox.uid, &machine).await?;
            }
        }
        moves::mark_outdated(&mut transaction, sandbox.uid).await?;
        let left = sandboxes::arrive(&mut *transaction, sandbox, rest.into(), ending).await?;
        transaction.commit().await?;
        Ok(Some(left))
    }

    /// A move from the sandbox's last durable point, or why there can be none.
    pub(super) async fn plan_recovery(
        &self,
        sandbox: &Sandbox,
        before: Rest,
        then: Option<Plan>,
    ) -> Result<(Plan, Reservation)> {
        let pool = &self.database.pool;
        let host = hosts::find(pool, &sandbox.host).await?.traits;
        if host.stranding && !host.lost {
            return Err(Refusal::HostAway(sandbox.host.clone()).into());
        }
        let stuck = |why: String| Refusal::CutOff {
            sandbox: sandbox.id.clone(),
            host: sandbox.host.clone(),
            what: if sandbox.stranded { "has lost its pool" } else { "is lost" },
            why,
        };
        let head = self.head(sandbox).await?;
        let source = head.ok_or_else(|| stuck("it has no durable point".into()))?.source;
        let mut saved = source.and_then(|source| source.memory);
        let runs = match then {
            Some(Plan::Stop { .. }) => false,
            None => before == Rest::Running || (before == Rest::Paused && saved.is_none()),
            _ => true,
        };
        if before == Rest::Stopped || matches!(then, Some(Plan::Start | Plan::Stop { .. })) {
            saved = None;
        }
        if let Some(Plan::Restore { .. }) = then {
            saved = sandbox.memory_to_restore();
        }

        let liked = tenants::hosts(pool, sandbox.tenant_uid).await?.unwrap_or_default();
        let need = Need { saved, ..sandbox.need_elsewhere(runs, liked) };
        let placed = match self.place(&need).await {
            // Its files are worth having even where its memory will not load.
            Err(error) if error.reason() == Reason::MemoryUnusable => {
                self.place(&Need { saved: None, ..need }).await
            }
            placed => placed,
        };
        let (to, reservation) = placed.map_err(|error| match error.reason() {
            Reason::NoCapacity => stuck(error.to_string()).into(),
            _ => error,
        })?;
        Ok((Plan::Move(Move { lost: true, ..Move::new(to, before, then) }), reservation))
    }

    /// The last durable point of the sandbox's volume, if that has the sandbox's root.
    pub(super) async fn head(&self, sandbox: &Sandbox) -> Result<Option<Head>> {
        let (volume, own) = (sandbox.volume_uid.to_string(), sandbox.uid.to_string());
        let request = DescribeHeadsRequest { volume_uids: vec![volume.clone()] };
        let mut heads = self.mesh.snapshots().describe_heads(request).await?.into_inner().heads;
        let has_root = |head: &Head| head.point.as_ref().is_some_and(|it| it.sandbox_uid == own);
        Ok(heads.remove(&volume).filter(has_root))
    }
}
