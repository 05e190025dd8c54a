//! Path scopes. A run with one gets its workspace through a filter of its own, which is found by the
//! instance's directory and outlives this agent. Any other run has the subvolume itself.

mod replace;

use std::{io, os::fd::OwnedFd, sync::Arc};

use berth_api::policy::v1::{AuditEvent, Scope};
use berth_pool::Tree;
use berth_runtime::Instance;
use berth_scope::{Filter, Stale};

pub use self::replace::Replacements;
use crate::{
    error::{Error, Result},
    host::Host,
    sandbox::Run,
};

fn needs_filter(scope: &Scope) -> bool {
    !scope.read_only.is_empty() || !scope.hidden.is_empty()
}

/// Blocks. Gives an order to an instance's filter, if it has one.
pub fn with_filter<T>(
    instance: &Instance,
    order: impl FnOnce(Filter) -> Result<T, berth_scope::Error>,
) -> io::Result<Option<T>> {
    Ok(Filter::find(&instance.directory)?.map(order).transpose()?)
}

impl Host {
    /// Blocks. The mount that an instance is to have as its workspace.
    pub fn workspace_for(&self, instance: &Instance, tree: Tree, scope: &Scope) -> Result<OwnedFd> {
        let tree = self.pool.path(tree);
        if !needs_filter(scope) {
            return Ok(berth_sys::mount::detached(&tree)?);
        }
        Filter::start(&self.scope_filter, &instance.directory, &tree, scope)
            .map_err(|error| Error::Start(error.to_string()))
    }

    /// Puts `scope` in force, which may replace the run. `stale` is what its filter, if it has one,
    /// said on being given that. The caller has the volume's lock.
    pub async fn rescope(&self, run: &Arc<Run>, scope: &Scope, stale: Option<Stale>) -> Result<()> {
        if self.caches_writes(run) && stale.is_some() {
            // The filter cannot tell what a microVM remembers. It has been held, and can be told.
            let instance = run.instance.clone();
            self.blocking(move |host| {
                let disks = host.runtime_of(&instance).disks();
                Ok(disks.map_or(Ok(()), |disks| disks.doubt_workspace(&instance))?)
            })
            .await?;
            self.let_go(run).await;
            return Ok(());
        }
        let refreshed = match stale {
            None if needs_filter(scope) => return self.replace(run, None).await,
            None | Some(Stale::Nothing) => return Ok(()),
            // gVisor keeps files open after their last use. A save closes those.
            Some(Stale::Handles) => self.save(run).await.map(drop),
            // Only a new kernel forgets what it has seen in a directory.
            Some(Stale::Names) => self.replace(run, None).await,
        };
        match refreshed {
            Err(error) if run.has_ended() => return Err(error),
            Ok(()) if run.has_ended() => return Ok(()),
            Err(error) => {
                let sandbox = run.identity.sandbox;
                tracing::warn!(%sandbox, %error, "a new scope holds, but the guest's caches predate it");
            }
            Ok(()) => {}
        }
        self.run_on(run).await
    }

    /// Blocks. An instance whose filter has died has no workspace left, and is ended.
    pub fn scope_denials(&self, instance: &Instance) -> Vec<AuditEvent> {
        let take = |filter: Filter| match filter.take_denials() {
            Err(error @ berth_scope::Error::Ended(_)) if instance.runs() => {
                tracing::error!(instance = %instance.uid, %error, "a sandbox is ended with its filter");
                Ok(instance.kill().map(|()| Vec::new())?)
            }
            taken => taken,
        };
        with_filter(instance, take).ok().flatten().unwrap_or_default()
    }

    /// Blocks. For an instance whose processes have ended.
    pub fn remove_filter(&self, instance: &Instance) -> io::Result<()> {
        with_filter(instance, |filter| filter.stop()).map(drop)
    }
}
