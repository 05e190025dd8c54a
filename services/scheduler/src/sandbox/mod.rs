//! The life of a sandbox, with one file for each operation.
//!
//! A call commits a [`Plan`] and then carries it out under the sandbox's lock. Each step of a plan
//! is safe to repeat, so after a crash whoever has the lock next runs it again from the top.

mod advance;
mod binding;
mod create;
mod delete;
mod inspect;
mod landing;
mod leave;
pub mod mounts;
mod moving;
mod pause;
mod recover;
mod restore;
mod review;
mod start;
mod stop;
mod template;
mod update;

use std::time::SystemTime;

use berth_api::{
    Fault,
    common::v1::Machine,
    mesh::v1::{EnsureStoppedRequest, Source, TakeHoldRequest},
    name::Kind,
    scheduler::v1::{Carried, Ending, ending::Cause},
};
use berth_service::uid::{OperationUid, TenantUid};
use berth_store::{Attempt, Lock, Proto, Request, Result, Transaction};
use sqlx::PgExecutor;

pub use self::template::{Blueprint, Forking, Origin, Processes};
use crate::{
    Scheduler,
    error::Refusal,
    fleet::Reservation,
    placement::Need,
    quota::{self, Usage},
    runtimes,
    store::{
        holders, moves,
        sandboxes::{self, Plan, Sandbox, State},
    },
};

const ENDED_MEANWHILE: &str = "its runtime ended while it was being changed";

/// A plan, with what is recorded beside it.
struct Intent {
    plan: Plan,
    /// The source of the snapshot that it needs, and what is taken from that.
    snapshot: Option<(Source, Carried)>,
    ending: Option<Ending>,
}

impl From<Plan> for Intent {
    fn from(plan: Plan) -> Self {
        Self { plan, snapshot: None, ending: None }
    }
}

pub fn ending(cause: Cause, message: impl Into<String>) -> Ending {
    Ending { cause: cause.into(), message: message.into(), time: Some(SystemTime::now().into()) }
}

/// What running `machine` asks of a host.
fn need_of(machine: &Machine) -> Need {
    let resources = machine.resources.unwrap_or_default();
    Need {
        runs: true,
        runtime: Some(machine.runtime().or_gvisor()),
        cpus: resources.cpus,
        memory_bytes: resources.memory_bytes,
        labels: machine.host_labels.clone(),
        policies: !machine.policy_uid.is_empty(),
        drivers: machine.mounts.iter().map(|mount| mount.drivers.clone()).collect(),
        ..Need::default()
    }
}

/// Keeps what a move was planned on true until `transaction` commits it.
async fn guard(transaction: &mut Transaction, sandbox: &Sandbox, plan: &Plan) -> Result<()> {
    let Plan::Move(way) = plan else { return Ok(()) };
    if way.lost && !moves::hold_cut_off(transaction, sandbox).await? {
        return Err(Refusal::Overtaken.into());
    }
    // One that is under way keeps its target, and fails there if it must.
    let chosen_now = !matches!(sandbox.plan.as_deref(), Some(Plan::Move(_)));
    if chosen_now && !moves::hold_open(transaction, &way.to).await? {
        return Err(Refusal::HostClosed(way.to.clone()).into());
    }
    Ok(())
}

/// What `plan` adds to the use of a settled sandbox's tenant, if there is a quota to hold that to.
fn more_of_quota(sandbox: &Sandbox, plan: &Plan) -> Option<Usage> {
    let running = sandbox.state == State::Running;
    let before = if running { Usage::of(&sandbox.machine.0) } else { Usage::default() };
    let more = sandbox.usage_under(plan)?.beyond(before);
    Some(more).filter(|more| sandbox.has_quota && *more != Usage::default())
}

/// Refuses to start or wake a sandbox under a runtime that its tenant may no longer use.
async fn check_runtime(
    executor: impl PgExecutor<'_>,
    sandbox: &Sandbox,
    plan: &Plan,
) -> Result<()> {
    if sandbox.state != State::Running && sandbox.usage_under(plan).is_some() {
        runtimes::allowed(executor, sandbox.tenant_uid, sandbox.runtime()).await?;
    }
    Ok(())
}

/// Records the first plan of an operation, as the last step of `transaction`.
async fn intend_within_quota(
    transaction: &mut Transaction,
    sandbox: &Sandbox,
    operation: OperationUid,
    plan: &Plan,
    ending: Option<Ending>,
) -> Result<Sandbox> {
    check_runtime(&mut **transaction, sandbox, plan).await?;
    let planned = sandboxes::intend(&mut **transaction, sandbox, operation, plan, ending).await?;
    if let Some(more) = more_of_quota(sandbox, plan) {
        quota::admit(transaction, sandbox.tenant_uid, more).await?;
    }
    Ok(planned)
}

impl Scheduler {
    async fn find_locked(&self, tenant: TenantUid, id: &str) -> Result<(Sandbox, Lock)> {
        let uid = sandboxes::find(&self.database.pool, tenant, id).await?.uid;
        let lock = self.database.lock(uid).await?;
        let sandbox = sandboxes::get(&self.database.pool, uid).await?;
        Ok((sandbox.ok_or_else(|| Fault::not_found(Kind::Sandbox, id))?, lock))
    }

    /// A sandbox with nothing planned, and its lock.
    async fn find_settled(&self, tenant: TenantUid, id: &str) -> Result<(Sandbox, Lock)> {
        let (sandbox, lock) = self.find_locked(tenant, id).await?;
        let sandbox = self.advance(sandbox, &lock).await?;
        Ok((sandbox.ok_or_else(|| Fault::not_found(Kind::Sandbox, id))?, lock))
    }

    /// Commits what `decide` intends for a settled sandbox, if anything, and carries it out. One
    /// that is cut off moves first, as a part of the same operation.
    async fn change(
        &self,
        tenant: TenantUid,
        id: &str,
        request: &Request,
        decide: impl FnOnce(&Sandbox) -> Result<Option<Intent>>,
    ) -> Result<Sandbox> {
        let commit = async {
            let (sandbox, lock) = self.find_settled(tenant, id).await?;
            let (mut intent, mut _reservation) = (decide(&sandbox)?, None);
            if sandbox.is_cut_off() {
                let (then, snapshot) = intent.map(|it| (it.plan, it.snapshot)).unzip();
                let snapshot = snapshot.flatten();
                let source = snapshot.as_ref().map(|(source, _)| Proto(source.clone()));
                let asked = Sandbox { source, ..sandbox.clone() };
                let (plan, reservation) = self.plan_recovery(&asked, asked.rest(), then).await?;
                (intent, _reservation) =
                    (Some(Intent { plan, snapshot, ending: None }), Some(reservation));
            }
            Ok((self.commit(sandbox, intent, request).await?, lock))
        };
        match request.once(&self.database, commit).await? {
            Attempt::First((sandbox, lock)) => {
                let changed = self.advance(sandbox, &lock).await?;
                Ok(changed.ok_or_else(|| Fault::not_found(Kind::Sandbox, id))?)
            }
            Attempt::Repeat(_) => self.finish_repeat(tenant, id, request).await,
        }
    }

    /// A sandbox as the first attempt at `request` leaves it.
    async fn finish_repeat(
        &self,
        tenant: TenantUid,
        id: &str,
        request: &Request,
    ) -> Result<Sandbox> {
        let (sandbox, _lock) = self.find_settled(tenant, id).await?;
        request.check_stands(&self.database).await.map(|()| sandbox)
    }

    /// With no intent the request is still recorded, so that a late repeat does nothing either.
    async fn commit(
        &self,
        mut sandbox: Sandbox,
        intent: Option<Intent>,
        request: &Request,
    ) -> Result<Sandbox> {
        let operation = OperationUid::generate();
        let mut transaction = self.database.begin(request, operation).await?;
        if let Some(Intent { plan, snapshot, ending }) = intent {
            guard(&mut transaction, &sandbox, &plan).await?;
            if let Some((source, carried)) = snapshot {
                holders::insert(&mut *transaction, operation).await?;
                sandbox.source = Some(Proto(source.clone()));
                sandboxes::set_source(&mut transaction, sandbox.uid, source, carried).await?;
            }
            sandbox =
                intend_within_quota(&mut transaction, &sandbox, operation, &plan, ending).await?;
        }
        transaction.commit().await?;
        Ok(sandbox)
    }

    /// Commits and carries out a plan that no request asked for.
    async fn carry_out(&self, sandbox: &Sandbox, plan: Plan, lock: &Lock) -> Result<Sandbox> {
        let planned = self.begin_unasked(sandbox, &plan).await?;
        let changed = self.advance(planned, lock).await?;
        Ok(changed.ok_or_else(|| Fault::not_found(Kind::Sandbox, &sandbox.id))?)
    }

    /// [`Self::carry_out`], for a move.
    async fn set_off(
        &self,
        sandbox: &Sandbox,
        plan: Plan,
        reservation: Reservation,
        lock: &Lock,
    ) -> Result<Sandbox> {
        let planned = self.begin_unasked(sandbox, &plan).await?;
        drop(reservation);
        let moved = self.advance(planned, lock).await?;
        Ok(moved.ok_or_else(|| Fault::not_found(Kind::Sandbox, &sandbox.id))?)
    }

    async fn begin_unasked(&self, sandbox: &Sandbox, plan: &Plan) -> Result<Sandbox> {
        let (pool, operation) = (&self.database.pool, OperationUid::generate());
        if !matches!(plan, Plan::Move(_)) && more_of_quota(sandbox, plan).is_none() {
            check_runtime(pool, sandbox, plan).await?;
            return sandboxes::intend(pool, sandbox, operation, plan, None).await;
        }
        let mut transaction = pool.begin().await?;
        guard(&mut transaction, sandbox, plan).await?;
        let planned = intend_within_quota(&mut transaction, sandbox, operation, plan, None).await?;
        transaction.commit().await?;
        Ok(planned)
    }

    /// Commits a move, in place of whatever was planned.
    async fn replan(
        &self,
        sandbox: &Sandbox,
        operation: OperationUid,
        plan: &Plan,
    ) -> Result<Sandbox> {
        let mut transaction = self.database.pool.begin().await?;
        guard(&mut transaction, sandbox, plan).await?;
        let planned = sandboxes::intend(&mut *transaction, sandbox, operation, plan, None).await?;
        transaction.commit().await?;
        Ok(planned)
    }

    /// Gives up on a sandbox's operation for `plan`, so that a retry of that call starts afresh.
    async fn abandon(&self, sandbox: &Sandbox, plan: &Plan) -> Result<Sandbox> {
        let mut transaction = self.database.pool.begin().await?;
        Request::forget(&mut transaction, sandbox.operation).await?;
        let planned = sandboxes::intend(&mut *transaction, sandbox, sandbox.operation, plan, None);
        let sandbox = planned.await?;
        transaction.commit().await?;
        Ok(sandbox)
    }

    /// [`Self::abandon`], for a sandbox that is in `state` already.
    async fn give_up(
        &self,
        sandbox: &Sandbox,
        state: State,
        ending: Option<Ending>,
    ) -> Result<Sandbox> {
        let mut transaction = self.database.pool.begin().await?;
        Request::forget(&mut transaction, sandbox.operation).await?;
        let sandbox = sandboxes::arrive(&mut *transaction, sandbox, state, ending).await?;
        transaction.commit().await?;
        Ok(sandbox)
    }

    /// Keeps an image or snapshot for as long as the sandbox's operation lasts.
    async fn hold(
        &self,
        sandbox: &Sandbox,
        target: impl Into<String>,
        capture: Option<Source>,
    ) -> Result<()> {
        let request = TakeHoldRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            holder_uid: sandbox.operation.into(),
            target_uid: target.into(),
            capture,
            lineage_only: false,
        };
        self.mesh.snapshots().take_hold(request).await?;
        Ok(())
    }

    /// Ends the sandbox's processes, and does what else `then` asks.
    async fn halt(&self, sandbox: &Sandbox, then: EnsureStoppedRequest) -> Result<()> {
        let request = EnsureStoppedRequest {
            tenant_uid: sandbox.tenant_uid.into(),
            sandbox_uid: sandbox.uid.into(),
            revision: sandbox.revision,
            volume_uid: sandbox.volume_uid.into(),
            ..then
        };
        self.agent(&sandbox.host).await?.ensure_stopped(request).await?;
        Ok(())
    }
}
