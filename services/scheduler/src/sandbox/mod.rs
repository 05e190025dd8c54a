//! The life of a sandbox, with one file for each operation.
//!
//! A call commits a [`Plan`] and then carries it out under the sandbox's lock. Each step of a plan
//! is safe to repeat, so after a crash whoever has the lock next runs it again from the top.

mod create;
mod delete;
mod inspect;
mod restore;
mod start;
mod stop;
mod update;

use std::time::SystemTime;

use berth_api::{
    Fault,
    mesh::v1::{EnsureStoppedRequest, Source, TakeHoldRequest},
    name::Kind,
    scheduler::v1::{Ending, ending::Cause},
};
use berth_service::uid::{OperationUid, SandboxUid, TenantUid};
use berth_store::{Attempt, Lock, Request, Result};

pub use self::create::{Blueprint, Origin};
use crate::{
    Scheduler,
    store::{
        holders,
        sandboxes::{self, Plan, Sandbox},
    },
};

pub fn ending(cause: Cause, message: impl Into<String>) -> Ending {
    Ending { cause: cause.into(), message: message.into(), time: Some(SystemTime::now().into()) }
}

impl Scheduler {
    /// Carries out what is planned for a sandbox. Returns it, running or stopped, unless it is gone.
    pub async fn settle(&self, uid: SandboxUid, lock: &Lock) -> Result<Option<Sandbox>> {
        match sandboxes::get(&self.database.pool, uid).await? {
            Some(sandbox) => self.advance(sandbox, lock).await,
            None => Ok(None),
        }
    }

    /// `settle`, for a row that was read or written under `_lock`.
    async fn advance(&self, sandbox: Sandbox, _lock: &Lock) -> Result<Option<Sandbox>> {
        let Some(plan) = sandbox.plan.clone() else { return Ok(Some(sandbox)) };
        Ok(Some(match plan.0 {
            Plan::Start => self.finish_start(&sandbox).await?,
            Plan::Stop { was_running } => self.finish_stop(&sandbox, was_running).await?,
            Plan::Create { image, new_volume } => {
                self.finish_create(&sandbox, image, new_volume).await?
            }
            Plan::Fork { snapshot, capture } => {
                self.finish_fork(&sandbox, snapshot, capture).await?
            }
            Plan::Restore { snapshot, was_running } => {
                self.finish_restore(&sandbox, snapshot, was_running).await?
            }
            Plan::Delete { with_volume } => {
                return self.finish_delete(&sandbox, with_volume).await.map(|()| None);
            }
        }))
    }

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

    /// Commits the plan that `decide` makes for a settled sandbox, and carries it out. A plan that
    /// needs a snapshot comes with that snapshot's source.
    async fn change(
        &self,
        tenant: TenantUid,
        id: &str,
        request: &Request,
        decide: impl FnOnce(&Sandbox) -> Result<(Plan, Option<Source>)>,
    ) -> Result<Sandbox> {
        let commit = async {
            let (sandbox, lock) = self.find_settled(tenant, id).await?;
            let (plan, source) = decide(&sandbox)?;
            Ok((self.commit(&sandbox, &plan, source, request).await?, lock))
        };
        match request.once(&self.database, commit).await? {
            Attempt::First((sandbox, lock)) => {
                let changed = self.advance(sandbox, &lock).await?;
                Ok(changed.ok_or_else(|| Fault::not_found(Kind::Sandbox, id))?)
            }
            Attempt::Repeat(_) => Ok(self.find_settled(tenant, id).await?.0),
        }
    }

    async fn commit(
        &self,
        sandbox: &Sandbox,
        plan: &Plan,
        source: Option<Source>,
        request: &Request,
    ) -> Result<Sandbox> {
        let operation = OperationUid::generate();
        let mut transaction = self.database.begin(request, operation).await?;
        if let Some(source) = source {
            holders::insert(&mut transaction, operation).await?;
            sandboxes::set_source(&mut transaction, sandbox.uid, source).await?;
        }
        let sandbox = sandboxes::intend(&mut transaction, sandbox, operation, plan).await?;
        transaction.commit().await?;
        Ok(sandbox)
    }

    /// Gives up on a sandbox's operation for `plan`, so that a retry of that call starts afresh.
    async fn abandon(&self, sandbox: &Sandbox, plan: &Plan) -> Result<Sandbox> {
        let mut transaction = self.database.pool.begin().await?;
        Request::forget(&mut transaction, sandbox.operation).await?;
        let sandbox = sandboxes::intend(&mut transaction, sandbox, sandbox.operation, plan).await?;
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
