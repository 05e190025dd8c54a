//! Changing labels, the policy, and what Berth does with a sandbox unasked.

use berth_api::{Fault, common::v1::Machine, name::Kind};
use berth_service::uid::{OperationUid, TenantUid};
use berth_store::{Attempt, Proto, Request, Result, Update};
use uuid::Uuid;

use crate::{
    Scheduler,
    error::Refusal,
    lifecycle,
    store::{
        hosts,
        sandboxes::{self, Binding, Plan, Sandbox, State},
    },
};

impl Scheduler {
    /// `policy` is `Some(None)` to take the policy away.
    pub async fn update(
        &self,
        tenant: TenantUid,
        id: &str,
        update: &Update,
        change: &lifecycle::Change,
        policy: Option<Option<&str>>,
        request: &Request,
    ) -> Result<Sandbox> {
        let pool = &self.database.pool;
        let commit = async {
            // Only these two involve a host, which has to be told if it runs the sandbox.
            let (sandbox, lock) = match change.idle_timeout.is_some() || policy.is_some() {
                true => self.find_settled(tenant, id).await?,
                false => self.find_locked(tenant, id).await?,
            };
            update.check_etag(sandbox.update_time)?;
            let old = &sandbox.machine.0;
            let mut new = Machine { lifecycle: change.apply(old.lifecycle)?, ..old.clone() };
            if let Some(policy) = policy {
                new = self.binding_to(tenant, policy).await?.onto(new);
            }
            let plan = self.plan_to_tell(&sandbox, &new, policy.is_some()).await?;
            let restarts = [change.time_limit.is_some(), change.snapshot_schedule.is_some()];

            // A change of policy may be undone, and its request is then forgotten by its operation.
            let operation = OperationUid::generate();
            let target: Uuid = if policy.is_some() { operation.into() } else { sandbox.uid.into() };
            let mut transaction = self.database.begin(request, target).await?;
            let labels = update.labels.as_ref();
            sandboxes::update(&mut transaction, sandbox.uid, labels, &new, restarts).await?;
            if let Some(plan) = &plan {
                sandboxes::intend(&mut *transaction, &sandbox, operation, plan, None).await?;
            }
            transaction.commit().await?;
            let previous = Binding::of(old);
            Ok((Sandbox { machine: Proto(new), operation, ..sandbox }, previous, plan, lock))
        };
        let updated = match request.once(&self.database, commit).await? {
            Attempt::First((sandbox, _, Some(_), lock)) => self.settle(sandbox.uid, &lock).await?,
            Attempt::First((sandbox, previous, None, _lock)) => {
                if previous != Binding::of(&sandbox.machine.0) {
                    self.confirm_binding(&sandbox, previous).await?;
                }
                sandboxes::get(pool, sandbox.uid).await?
            }
            Attempt::Repeat(_) if policy.is_some() => {
                Some(self.finish_repeat(tenant, id, request).await?)
            }
            Attempt::Repeat(uid) => sandboxes::get(pool, uid.into()).await?,
        };
        Ok(updated.ok_or_else(|| Fault::not_found(Kind::Sandbox, id))?)
    }

    /// How the host of a settled sandbox comes to know of `new`, if it must.
    async fn plan_to_tell(
        &self,
        sandbox: &Sandbox,
        new: &Machine,
        binds: bool,
    ) -> Result<Option<Plan>> {
        if sandbox.state != State::Running {
            return Ok(None);
        }
        let (previous, next) = (Binding::of(&sandbox.machine.0), Binding::of(new));
        // A lost host may have a frozen run that missed an earlier try at the same change.
        if previous == next && !(binds && sandbox.is_cut_off()) {
            let idle = |machine: &Machine| machine.lifecycle.and_then(|it| it.idle_timeout);
            return Ok((idle(&sandbox.machine.0) != idle(new)).then_some(Plan::Renew));
        }
        let host = hosts::find(&self.database.pool, &sandbox.host).await?;
        if !next.is_none() && !host.traits.policies && !sandbox.is_cut_off() {
            return Err(Refusal::CannotBind { sandbox: sandbox.id.clone(), host: host.id }.into());
        }
        Ok(Some(Plan::Rebind { previous: Some(previous) }))
    }
}
