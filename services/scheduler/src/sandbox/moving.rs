//! Moving to another host: pause if it runs, relocate the volume with root and memory, and go on
//! there. The volume service knows a repeat by the move's uid, and after a final error has moved
//! nothing. The sandbox's host changes in the transaction that plans what follows.

use berth_api::{
    Reason,
    mesh::v1::{RelocateVolumeRequest, RelocateVolumeResponse, Source},
    scheduler::v1::ending::Cause,
};
use berth_service::{step, uid::OperationUid};
use berth_store::{Error, Proto, Request, Result};

use super::{
    ENDED_MEANWHILE,
    advance::Step,
    ending,
    landing::{Next, Processes, after_move, went_back},
    restore::machine_after,
};
use crate::{
    Scheduler,
    fleet::Chosen,
    placement::Need,
    store::{
        moves,
        sandboxes::{self, Move, Plan, Rest, Sandbox},
    },
};

impl Move {
    pub(super) fn new(to: Chosen, before: Rest, then: Option<Plan>) -> Self {
        Self {
            uid: OperationUid::generate(),
            to: to.id,
            pool_uid: to.pool_uid,
            before,
            then: then.map(Box::new),
            lost: false,
            paused: false,
        }
    }
}

impl Sandbox {
    /// What it asks of another host, apart from what its memory needs.
    pub(super) fn need_elsewhere(&self, runs: bool, liked: Vec<String>) -> Need {
        let leaving = (!self.stranded).then(|| self.host.clone());
        // With no host for its data, it must come from the store to any host, its own too.
        let data = vec![leaving.clone().filter(|_| !self.host_lost).unwrap_or_default()];
        Need { runs, data, liked, leaving, ..super::need_of(&self.machine.0) }
    }
}

impl Scheduler {
    pub(super) async fn finish_move(&self, sandbox: &Sandbox, way: Move) -> Result<Step> {
        if way.before == Rest::Running && !way.paused && !way.lost {
            return self.pause_to_move(sandbox, way).await;
        }
        let request = RelocateVolumeRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            volume_uid: sandbox.volume_uid.into(),
            operation_uid: way.uid.into(),
            host: way.to.clone(),
            sandbox_uid: sandbox.uid.into(),
            sandbox_id: sandbox.id.clone(),
            machine: Some(sandbox.machine.0.clone()),
        };
        match self.mesh.volumes().relocate_volume(request).await.map_err(Error::from) {
            Ok(moved) => Ok(self.change_host(sandbox, way, moved.into_inner()).await?.into()),
            Err(error) if error.is_final() => self.turn_back(sandbox, &way, error).await,
            Err(error) => Err(error),
        }
    }

    /// That it is paused is committed: once the volume has gone, its old host could not say.
    async fn pause_to_move(&self, sandbox: &Sandbox, way: Move) -> Result<Step> {
        if sandbox.is_cut_off() {
            let plan = Plan::Move(Move { lost: true, ..way });
            return Ok(self.replan(sandbox, sandbox.operation, &plan).await?.into());
        }
        let paused = self.unless_lost(&sandbox.host, self.save(sandbox, false)).await;
        let (way, ending) = match paused {
            Ok(_) => (Move { paused: true, ..way }, None),
            Err(error) if error.reason() == Reason::SandboxNotRunning => (
                Move { before: Rest::Stopped, ..way },
                Some(ending(Cause::Crashed, ENDED_MEANWHILE)),
            ),
            Err(error) if error.is_final() => return self.turn_back(sandbox, &way, error).await,
            Err(error) => return Err(error),
        };
        let (pool, plan) = (&self.database.pool, Plan::Move(way));
        let planned = sandboxes::intend(pool, sandbox, sandbox.operation, &plan, ending).await?;
        Ok(planned.into())
    }

    async fn change_host(
        &self,
        sandbox: &Sandbox,
        way: Move,
        moved: RelocateVolumeResponse,
    ) -> Result<Sandbox> {
        let (source, recovery) = (moved.source.unwrap_or_default(), moved.recovery);
        let with_memory = source.memory.is_some();
        // With no recovery its host came back in time to give the files, but had to end the run.
        let set_back =
            recovery.is_some() || (way.lost && way.before != Rest::Stopped && !with_memory);
        let next = after_move(&way, &sandbox.host, with_memory, set_back);
        let ending = match &next {
            _ if !set_back => None,
            // It says so once it knows whether the memory loads.
            Next::Plan(Plan::Land { .. }) => None,
            Next::Rest(Rest::Paused) => Some(Processes::Saved),
            Next::Plan(Plan::Start | Plan::StartToPause) => Some(Processes::Fresh),
            _ => Some(Processes::None),
        };
        let ending = ending.map(|processes| went_back(recovery.as_ref(), processes));

        let (mut transaction, mut seen) = (self.database.pool.begin().await?, sandbox.clone());
        let recovered = recovery.is_some();
        moves::set_host(&mut transaction, seen.uid, &way.to, &way.pool_uid, recovery).await?;
        if recovered {
            seen.machine = Proto(machine_after(&seen.machine.0, Source { with_memory, ..source }));
            sandboxes::set_machine(&mut transaction, seen.uid, &seen.machine.0).await?;
        }
        let arrived = match next {
            Next::Rest(rest) => {
                sandboxes::arrive(&mut *transaction, &seen, rest.into(), ending).await?
            }
            Next::Plan(plan) => {
                sandboxes::intend(&mut *transaction, &seen, seen.operation, &plan, ending).await?
            }
        };
        transaction.commit().await?;
        step("move.arrived")?;
        Ok(arrived)
    }

    /// Leaves the sandbox where and as it was, and gives up on what was to follow the move.
    async fn turn_back(&self, sandbox: &Sandbox, way: &Move, error: Error) -> Result<Step> {
        let next = if way.paused {
            self.abandon(sandbox, &Plan::Resume).await?
        } else if !way.lost {
            let starting = matches!(way.then.as_deref(), Some(Plan::Start));
            let ending = starting.then(|| ending(Cause::StartFailed, error.to_string()));
            self.give_up(sandbox, way.before.into(), ending).await?
        } else if let Some(left) = self.leave_on_lost_host(sandbox, way.before, None).await? {
            left
        } else if way.before == Rest::Running {
            // Its host is back, and was told to end the run.
            let mut transaction = self.database.pool.begin().await?;
            Request::forget(&mut transaction, sandbox.operation).await?;
            let (start, ending) = (OperationUid::generate(), went_back(None, Processes::Fresh));
            let planned =
                sandboxes::intend(&mut *transaction, sandbox, start, &Plan::Start, Some(ending));
            let planned = planned.await?;
            transaction.commit().await?;
            planned
        } else {
            self.give_up(sandbox, way.before.into(), None).await?
        };
        Ok(Step::failed(next, error))
    }
}
