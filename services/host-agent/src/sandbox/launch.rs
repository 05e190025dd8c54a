//! The steps that starting afresh and reviving have in common.

use std::sync::Arc;

use berth_api::{
    common::v1::{Machine, Resources, Runtime},
    mesh::v1::{Gate, Grant},
    name::Kind,
    policy::v1::Scope,
};
use berth_pool::{Area, Tree};
use berth_rules::scope_behind;
use berth_runtime::{AGENT, Limits, Stage};
use tokio::sync::OwnedSemaphorePermit;

use super::{Identity, Incarnation, Run, Spare, Terms, contract, record::Record};
use crate::{
    error::{Error, Result},
    fence::VolumeLock,
    host::Host,
};

#[derive(Clone)]
pub struct Launch {
    pub identity: Identity,
    pub terms: Terms,
    pub tenant_id: String,
    pub volume_id: String,
    pub machine: Machine,
    /// What to make the root from, for a new sandbox.
    pub root_source: Option<Tree>,
    /// Empty until the policy service has been asked. It has secrets, so it is never recorded.
    pub grant: Arc<Grant>,
    /// What its volume's session allows.
    pub gate: Arc<Gate>,
}

impl Launch {
    pub(super) fn resources(&self) -> Resources {
        self.machine.resources.unwrap_or_default()
    }

    pub fn runtime(&self) -> Runtime {
        self.machine.runtime().or_gvisor()
    }

    pub fn limits(&self) -> Limits {
        self.resources().into()
    }

    /// Whether it is known what it may do.
    pub fn has_grant(&self) -> bool {
        self.machine.policy_uid.is_empty() || !self.grant.policy_id.is_empty()
    }

    /// Its policy's, narrowed by its session.
    pub fn scope(&self) -> Scope {
        let Grant { scope, require_handoff, .. } = &*self.grant;
        if self.gate.revision == 0 && !require_handoff {
            return scope.clone().unwrap_or_default();
        }
        let nothing = |_| Scope { hidden: vec![".".into()], ..Scope::default() };
        scope_behind(&self.gate, scope.as_ref(), *require_handoff)
            .map_or_else(nothing, |it| it.describe())
    }
}

impl Host {
    /// Takes the volume's lock for a launch that is not late, if no other sandbox runs on it.
    pub async fn admit(&self, launch: &Launch) -> Result<VolumeLock> {
        let who = &launch.identity;
        let lock = self.fences.lock(who.volume).await;
        self.lease.check()?;
        self.fences.pass(who.sandbox, launch.terms.revision)?;
        self.fences.pass(who.volume, launch.terms.generation)?;
        match self.runs.on_volume(who.volume) {
            Some(run) if run.identity.sandbox != who.sandbox => Err(Error::VolumeBusy),
            _ => Ok(lock),
        }
    }

    /// Makes a new sandbox's root. Nothing empty ever stands in for a tree that is missing.
    pub fn ensure_files(&self, launch: &Launch) -> Result<()> {
        let who = &launch.identity;
        if !self.pool.exists(who.workspace())? {
            return Err(Error::Missing(Kind::Volume, launch.volume_id.clone()));
        }
        match launch.root_source {
            Some(source) => self.make_root(launch, source),
            None if self.pool.exists(who.root())? => Ok(()),
            None => Err(Error::Missing(Kind::Sandbox, who.sandbox_id.clone())),
        }
    }

    /// Gives a spare its tenant, its contract, its files and its mounts. It never serves anyone else.
    pub async fn furnish(
        &self,
        spare: &Spare,
        launch: &Launch,
        [root, workspace]: [Tree; 2],
        incarnation: Incarnation,
    ) -> Result<()> {
        let (instance, asked) = (spare.instance.clone(), launch.clone());
        let agent = self.agents.directory(&spare.shape.guest_agent).join(AGENT);
        self.blocking(move |host| {
            let launch = asked;
            let (contract, pool) = (instance.contract(), &host.pool);
            pool.assign(Tree::spare(instance.uid), launch.identity.tenant)?;
            contract::write(&contract, &launch, incarnation, &agent, &host.boundary.public_roots)?;
            let workspace = host.workspace_for(&instance, workspace, &launch.scope())?;
            let scratch = pool.path(Area::Scratch.tree(launch.identity.tenant, instance.uid));
            Ok(host.runtime_of(&instance).attach(
                &instance,
                &pool.path(root),
                workspace,
                &scratch,
            )?)
        })
        .await?;
        self.attach_mounts(&spare.instance, launch).await
    }

    /// Makes a spare the sandbox's run if it is `ready`, and otherwise destroys it.
    pub async fn begin_run(
        &self,
        ready: Result<()>,
        spare: Spare,
        launch: &Launch,
        room: Option<OwnedSemaphorePermit>,
    ) -> Result<Arc<Run>> {
        self.spares.expect((launch.runtime(), launch.limits()));
        let record = Record::of(launch, &spare, None);
        let recorded = async {
            ready?;
            let bounds = self.set_bounds(&spare.instance, launch).await?;
            record.save(&spare.instance)?;
            let (who, revived) = (record.identity.clone(), spare.stage == Stage::Created);
            self.blocking(move |host| {
                host.note_sandbox(who.tenant, who.volume, who.sandbox);
                // In this order, a crash cannot lose both the run and the pause that it came from.
                // A fresh start has dropped it before it booted.
                if revived { host.forget_pause(who.paused()) } else { Ok(()) }
            })
            .await
            .map(|()| bounds)
        };
        let recorded = recorded.await;
        if recorded.is_err() {
            self.clean_up(&spare.instance, Some(launch.identity.tenant)).await;
        }
        Ok(self.watch(record, spare.instance, spare.process, spare.guest, recorded?, room))
    }
}
