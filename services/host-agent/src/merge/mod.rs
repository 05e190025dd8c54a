//! Applying a merge. The edits are made in a copy of the volume, which then takes its place, so all of
//! them show or none. A guest caches its files, so its processes are carried over to a new instance.
//!
//! A page of the ledger names the copy before it is installed, and so tells after a crash whether it was.

mod edit;
mod source;

use std::collections::BTreeSet;

use berth_api::{Reason, mesh::v1::Edit};
use berth_pool::{Area, Page, Tree};
use berth_service::{
    step,
    uid::{SandboxUid, TenantUid, VolumeUid},
};
use berth_sys::namespace;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use uuid::Uuid;

use self::source::Source;
use crate::{
    durable::When,
    error::{Error, Result},
    files::Staged,
    host::Host,
    sandbox::Run,
    scope::with_filter,
};

/// Far more than can be waiting to be settled.
const REMEMBERED: usize = 64;
const QUEUED_STEPS: usize = 8;

pub struct Order {
    pub uid: Uuid,
    pub tenant: TenantUid,
    pub volume: VolumeUid,
    pub generation: u64,
    pub sandbox: Option<SandboxUid>,
    pub from: Uuid,
    pub edits: Vec<Edit>,
}

pub struct Merge {
    order: Order,
    source: Source,
}

/// A volume's latest merges.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Merges {
    applied: Vec<Uuid>,
    /// A merge, and the subvolume that the volume is if it has been applied.
    pending: Option<(Uuid, Uuid)>,
}

impl Page for Merges {
    const KIND: &str = "merges.v1";
    const VITAL: bool = true;
}

impl Order {
    fn workspace(&self) -> Tree {
        Area::Volumes.tree(self.tenant, self.volume)
    }
}

impl Host {
    pub async fn apply_merge(&self, order: Order) -> Result<()> {
        let source = Source::new(self.locate(order.tenant, order.from, false).await?)?;
        let _lock = self.fences.lock(order.volume).await;
        self.lease.check()?;
        self.fences.pass(order.volume, order.generation)?;
        let paused = order.sandbox.map(|sandbox| Area::Paused.tree(order.tenant, sandbox));
        if self.fences.was_removed(order.uid)
            || paused.map_or(Ok(false), |it| self.pool.exists(it))?
        {
            return Err(Error::Overtaken);
        }
        let merge = &Merge { order, source };
        let Some(run) = self.runs.on_volume(merge.order.volume) else {
            return self.install_merge(merge, self.stage_merge(merge, None).await?).await;
        };
        let replaced = self.replace(&run, Some(merge)).await;
        if !run.has_ended() {
            self.run_on(&run).await?;
        }
        replaced.map_err(|error| match error {
            Error::Unusable(why) => {
                let advice = "stop the sandbox, and merge again";
                Reason::Conflict
                    .because(format!(
                        "its processes cannot go on with the merged files: {why}; {advice}"
                    ))
                    .into()
            }
            error => error,
        })
    }

    /// Makes the edited copy. `run` has just been saved, and writes nothing.
    pub async fn stage_merge(&self, merge: &Merge, run: Option<&Run>) -> Result<(Staged, Tree)> {
        let (workspace, instance) = (merge.order.workspace(), run.map(|run| run.instance.clone()));
        let (uid, (steps, mut queued)) = (merge.order.uid, mpsc::channel(QUEUED_STEPS));
        let edited = self.blocking(move |host| {
            let mut open = BTreeSet::new();
            if let Some(instance) = instance {
                with_filter(&instance, |filter| filter.flush())?;
                open = host.runtime_of(&instance).open_files(&instance)?.workspace;
            }
            let limit = host.pool.limit(host.require(workspace)?)?;
            let copy = host.stage(workspace.tenant, Some(workspace), Some(limit))?;
            let steps = std::iter::from_fn(|| queued.blocking_recv());
            namespace::confined_to(&host.pool.path(copy.tree), || edit::perform(steps, &open))??;
            // Nothing names the copy before all of it is on disk.
            host.pool.sync()?;
            host.note_merges(workspace, Some((uid, host.pool.identity(copy.tree)?)))?;
            step("merge.staged")?;
            Ok((copy, workspace))
        });
        let (fed, edited) = tokio::join!(merge.source.feed(&merge.order.edits, steps), edited);
        edited.and_then(|copy| fed.map(|()| copy))
    }

    /// Nothing runs on the volume.
    pub async fn install_merge(
        &self,
        merge: &Merge,
        (copy, workspace): (Staged, Tree),
    ) -> Result<()> {
        let Order { tenant, volume, .. } = merge.order;
        self.blocking(move |host| {
            host.swap_in(&[(copy.tree, workspace)])?;
            step("merge.installed").ok();
            host.note_merges(workspace, None)
        })
        .await?;
        self.timer.look(tenant, volume, When::Now);
        Ok(())
    }

    /// Whether a merge was applied. If not, it never is.
    pub async fn settle_merge(
        &self,
        tenant: TenantUid,
        volume: VolumeUid,
        merge: Uuid,
    ) -> Result<bool> {
        let (_lock, workspace) =
            (self.fences.lock(volume).await, Area::Volumes.tree(tenant, volume));
        self.fences.mark_removed(merge);
        self.blocking(move |host| {
            host.note_merges(workspace, None)?;
            Ok(host.pool.page::<Merges>(workspace.tenant, workspace.uid)?.applied.contains(&merge))
        })
        .await
    }

    /// Decides the merge that was pending, and has `next` take its place. The caller has the volume's lock.
    fn note_merges(&self, workspace: Tree, next: Option<(Uuid, Uuid)>) -> Result<()> {
        let present = self.pool.identity(workspace).ok();
        Ok(self.pool.amend(workspace.tenant, workspace.uid, |page: &mut Merges| {
            let last = std::mem::replace(&mut page.pending, next);
            page.applied
                .extend(last.filter(|&(_, copy)| Some(copy) == present).map(|(merge, _)| merge));
            page.applied.drain(..page.applied.len().saturating_sub(REMEMBERED));
        })?)
    }
}
