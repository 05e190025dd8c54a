//! Moving a run's processes to a new instance, over the same files, since a mount that is in use
//! cannot be exchanged. The old one is ended only once the new one has loaded and is recorded as its
//! successor. After a crash the next agent keeps the successor, or else the old one and tries again.
//!
//! For a merge the new instance loads over an edited copy of the workspace. It is recorded only once that
//! is in place, so a crash just before leaves no run, and the sandbox starts afresh.

use std::{sync::Arc, time::Duration};

use berth_api::{
    mesh::v1::EndedRun,
    scheduler::v1::{Ending, ending::Cause},
};
use berth_runtime::Stage;
use berth_service::{Shared, step, uid::TenantUid};
use futures::future::OptionFuture;
use tokio::{sync::RwLock, time::timeout};

use crate::{
    error::{Error, Result},
    host::Host,
    memory::{Held, image},
    merge::Merge,
    sandbox::{Incarnation, Record, Run},
};

/// How long calls in progress get to end. The new scope waits for this.
const GRACE: Duration = Duration::from_millis(250);

/// The sandboxes whose runs are being replaced, by name. The scheduler knows nothing of that.
#[derive(Default)]
pub struct Replacements(Shared<(TenantUid, String), RwLock<()>>);

impl Replacements {
    /// Returns once the sandbox's run is not being replaced.
    pub async fn finished(&self, tenant: TenantUid, id: &str) {
        if let Some(replacement) = self.0.find(&(tenant, id.to_owned())) {
            drop(replacement.read().await);
        }
    }
}

impl Host {
    /// If this fails and the run has not ended, it is held until [`Self::run_on`].
    pub async fn replace(&self, run: &Arc<Run>, merge: Option<&Merge>) -> Result<()> {
        let name = (run.identity.tenant, run.identity.sandbox_id.clone());
        let replacement = self.replacements.0.get(name, RwLock::default);
        let _calls_wait = replacement.write().await;
        run.traffic.pass_on();
        timeout(GRACE, run.traffic.drained()).await.ok();
        let replaced = self.carry_over(run, merge).await;
        if !run.has_ended() {
            run.traffic.open(Duration::ZERO);
        }
        replaced
    }

    async fn carry_over(&self, run: &Run, merge: Option<&Merge>) -> Result<()> {
        let launch = run.launch().ok_or(Error::NotRunning)?;
        let (memory, shape) = self.save(run).await?;
        let (path, saved, kind) = (self.pool.path(memory.tree), shape.clone(), run.instance.kind);
        let recorded = self.blocking(move |host| {
            Ok(image::record(&path, host.runtimes.get(kind)?, &saved, None)?)
        });
        let files = async {
            recorded.await?;
            OptionFuture::from(merge.map(|merge| self.stage_merge(merge, Some(run))))
                .await
                .transpose()
        };
        let (copy, spare) = self.with_spare(files, kind, shape, Stage::Created).await?;
        let taken_over = async {
            self.load(&spare, &launch, copy.as_slice(), memory.tree, Incarnation::Resumed).await?;
            step("replace.loaded")?;
            Held::SinceLoad.mark(&spare.instance)?;
            if let Some((merge, copy)) = merge.zip(copy) {
                self.end(run).await?;
                return self.install_merge(merge, copy).await;
            }
            Record::of(&launch, &spare, Some(run.instance.uid)).save(&spare.instance)?;
            step("replace.recorded")?;
            self.end(run).await?;
            // Only a crash can stop it here.
            step("replace.ended").ok();
            Ok(())
        };
        let taken_over = taken_over.await;
        let new = self.begin_run(taken_over, spare, &launch, self.runs.reserve().ok()).await;
        if new.is_err() && run.has_ended() {
            // The scheduler hears nothing of an end that was asked for.
            let message = "it could not be carried over to its new scope or files".into();
            let ending = Some(Ending { cause: Cause::Crashed.into(), message, time: None });
            let (sandbox_uid, revision) = (run.identity.sandbox.into(), run.terms().revision);
            self.report_ending(EndedRun { sandbox_uid, revision, ending }).await;
        }
        let new = new?;
        new.bounds.succeed(&run.bounds, &launch).await;
        self.run_on(&new).await
    }
}
