//! Which policy a sandbox has. Its row says, and a snapshot's copy counts only for a fork of a
//! deleted sandbox that never had another.
//!
//! A running sandbox's change is committed with a plan, under a new revision, before its host is told.
//! So the host finds it when it asks for the grant, the reconciler delivers it after a crash, and a
//! call that was sent earlier is refused as late.

use berth_api::{
    Fault, Reason,
    mesh::v1::{DescribePolicyRequest, Source},
    name::Kind,
    scheduler::v1::ending::Cause,
};
use berth_service::uid::{SandboxUid, TenantUid};
use berth_store::{Error, Proto, Request, Result};

use super::{advance::Step, ending, start::Memory};
use crate::{
    Scheduler,
    error::Refusal,
    store::{
        bindings,
        sandboxes::{self, Binding, Plan, Sandbox, State},
    },
};

impl Sandbox {
    /// The hosts that may run it: its own, and during a move the next.
    pub fn hosts(&self) -> Vec<String> {
        let next = match self.plan.as_deref() {
            Some(Plan::Move(way)) if way.to != self.host => Some(way.to.clone()),
            _ => None,
        };
        [self.host.clone()].into_iter().chain(next).collect()
    }

    pub fn is_at_rest(&self) -> bool {
        self.plan.is_none() && matches!(self.state, State::Stopped | State::Paused)
    }
}

impl Scheduler {
    /// Takes no lock: hosts cause this in the middle of calls that hold the sandbox's.
    pub async fn find_unlocked(
        &self,
        tenant: TenantUid,
        uid: Option<SandboxUid>,
        id: &str,
    ) -> Result<Sandbox> {
        let pool = &self.database.pool;
        let Some(uid) = uid else { return sandboxes::find(pool, tenant, id).await };
        let found = sandboxes::get(pool, uid).await?.filter(|found| found.tenant_uid == tenant);
        Ok(found.ok_or_else(|| Fault::not_found(Kind::Sandbox, uid))?)
    }

    pub(super) async fn binding_to(&self, tenant: TenantUid, id: Option<&str>) -> Result<Binding> {
        let Some(id) = id else { return Ok(Binding::default()) };
        let request = DescribePolicyRequest {
            tenant_uid: tenant.into(),
            policy_id: id.into(),
            with_rules: false,
        };
        let uid = self.mesh.policies().describe_policy(request).await?.into_inner().policy_uid;
        Ok(Binding { id: id.into(), uid })
    }

    /// Whether the policy is still there, and not another under its name.
    pub(super) async fn still_exists(&self, tenant: TenantUid, binding: &Binding) -> Result<bool> {
        if binding.is_none() {
            return Ok(true);
        }
        match self.binding_to(tenant, Some(&binding.id)).await {
            Err(error) if error.reason() == Reason::NotFound => Ok(false),
            now => Ok(now? == *binding),
        }
    }

    /// The policy for the children of a snapshot that are given none.
    pub(super) async fn inherited_binding(
        &self,
        tenant: TenantUid,
        source: &Source,
    ) -> Result<Binding> {
        let (pool, uid) = (&self.database.pool, SandboxUid::parse(&source.sandbox_uid)?);
        let binding = match sandboxes::get(pool, uid).await? {
            Some(now) if now.state != State::Deleting => return Ok(Binding::of(&now.machine.0)),
            Some(going) => Binding::of(&going.machine.0),
            None => {
                let last = bindings::last(pool, tenant, uid).await?;
                last.or_else(|| source.machine.as_ref().map(Binding::of)).unwrap_or_default()
            }
        };
        match self.still_exists(tenant, &binding).await? {
            true => Ok(binding),
            false => Err(Refusal::PolicyGone(binding.id).into()),
        }
    }

    /// A host that refuses may have either policy in force, or a part of each. So it is given the
    /// previous one again, and if it refuses that too the sandbox does not run on.
    pub(super) async fn finish_rebind(
        &self,
        sandbox: &Sandbox,
        previous: Option<Binding>,
    ) -> Result<Step> {
        let error = match self.run(sandbox, Memory::OfPause).await {
            Err(error) if error.is_final() => error,
            renewed => return Ok(renewed?.into()),
        };
        if let Some(previous) = previous {
            let again = Plan::Rebind { previous: None };
            return Ok(Step::failed(self.unbind(sandbox, previous, Some(&again)).await?, error));
        }
        if error.reason() == Reason::SandboxNotRunning {
            let (stopped, error) = self.fall_back(sandbox, State::Running, error).await?;
            return Ok(Step::failed(stopped, error));
        }
        self.halt(sandbox, Default::default()).await?;
        let why = ending(Cause::StartFailed, format!("its policy could not be applied: {error}"));
        Ok(Step::failed(self.give_up(sandbox, State::Stopped, Some(why)).await?, error))
    }

    /// A policy is deleted if no sandbox has it, and one that does not run has no host to notice. So
    /// once a binding is committed it is looked at again, and undone if it came too late.
    pub(super) async fn confirm_binding(&self, sandbox: &Sandbox, previous: Binding) -> Result<()> {
        let binding = Binding::of(&sandbox.machine.0);
        if self.still_exists(sandbox.tenant_uid, &binding).await? {
            return Ok(());
        }
        self.unbind(sandbox, previous, None).await?;
        Err(Error::from(Fault::not_found(Kind::Policy, binding.id)))
    }

    /// Goes back to `previous`, and forgets the request that was to replace it.
    async fn unbind(
        &self,
        sandbox: &Sandbox,
        previous: Binding,
        then: Option<&Plan>,
    ) -> Result<Sandbox> {
        let machine = Proto(previous.onto(sandbox.machine.0.clone()));
        let mut now = Sandbox { machine, ..sandbox.clone() };
        let mut transaction = self.database.pool.begin().await?;
        Request::forget(&mut transaction, now.operation).await?;
        sandboxes::set_machine(&mut transaction, now.uid, &now.machine.0).await?;
        if let Some(plan) = then {
            now = sandboxes::intend(&mut *transaction, &now, now.operation, plan, None).await?;
        }
        transaction.commit().await?;
        Ok(now)
    }
}
