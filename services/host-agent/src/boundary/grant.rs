//! Asking the policy service what a sandbox may do, and hearing when that changes.

use std::{sync::Arc, time::Duration};

use berth_api::{
    Fault, Reason,
    mesh::v1::{Grant, WatchGrantRequest},
};
use tokio::time::{sleep, timeout};
use tonic::Streaming;

use crate::{
    error::{Error, Result},
    host::Host,
    sandbox::{Identity, Launch, Run},
};

const FIRST_WAIT: Duration = Duration::from_secs(10);
const AFTER_OUTAGE: Duration = Duration::from_millis(500);
/// A refusal can pass too: a change of policy may be undone before this host hears of it.
const AFTER_REFUSAL: Duration = Duration::from_secs(2);

impl Host {
    /// Gives a launch the current grant of its policy.
    pub async fn granted(&self, launch: Launch) -> Result<Launch> {
        if launch.machine.policy_uid.is_empty() {
            return Ok(launch);
        }
        let (grant, _) = self.watch_grant(&launch.identity, &launch.machine.policy_uid).await?;
        let granted = Launch { grant: Arc::new(grant), ..launch };
        match granted.has_grant() {
            true => Ok(granted),
            false => Err(Error::Overtaken),
        }
    }

    /// For ever puts in force the grants of whichever policy the run has.
    pub(super) async fn follow_grants(&self, run: &Run) {
        let mut launches = run.bounds.launch.subscribe();
        let policy_of = |launch: &Option<Launch>| {
            launch.as_ref().map(|it| it.machine.policy_uid.clone()).unwrap_or_default()
        };
        loop {
            let policy = policy_of(&launches.borrow_and_update());
            tokio::select! {
                () = self.follow_policy(run, &policy), if !policy.is_empty() => {}
                _ = launches.wait_for(|launch| policy_of(launch) != policy) => {}
            }
        }
    }

    async fn follow_policy(&self, run: &Run, policy: &str) {
        let (sandbox, mut last_failure) = (run.identity.sandbox, None);
        loop {
            let fault = match self.watch_grant(&run.identity, policy).await {
                Ok((mut grant, mut later)) => loop {
                    last_failure = None;
                    run.bounds.regrant(policy, |_| grant).await;
                    match next(&mut later).await {
                        Ok(next) => grant = next,
                        Err(fault) => break fault,
                    }
                },
                Err(fault) => fault,
            };
            let refused = matches!(fault.reason, Reason::NotAllowed | Reason::NotFound);
            if last_failure.replace(fault.reason) != Some(fault.reason) {
                tracing::warn!(%sandbox, refused, error = %fault, "cannot follow a policy");
                if refused {
                    run.bounds.regrant(policy, closed).await;
                }
            }
            sleep(if refused { AFTER_REFUSAL } else { AFTER_OUTAGE }).await;
        }
    }

    async fn watch_grant(
        &self,
        who: &Identity,
        policy: &str,
    ) -> Result<(Grant, Streaming<Grant>), Fault> {
        let request = WatchGrantRequest {
            host: self.name.clone(),
            tenant_uid: who.tenant.into(),
            sandbox_uid: who.sandbox.into(),
            policy_uid: policy.into(),
            knows_effects: true,
        };
        let first = async {
            let mut grants = self.mesh.policies().watch_grant(request).await?.into_inner();
            Ok((next(&mut grants).await?, grants))
        };
        let late = |_| Reason::Unavailable.because("the policy service does not answer the host");
        timeout(FIRST_WAIT, first).await.map_err(late)?
    }
}

async fn next(grants: &mut Streaming<Grant>) -> Result<Grant, Fault> {
    let ended = || Reason::Unavailable.because("the policy service has ended the watch");
    grants.message().await?.ok_or_else(ended)
}

/// Lets nothing out, and keeps the scope.
fn closed(last: &Grant) -> Grant {
    Grant {
        policy_id: last.policy_id.clone(),
        policy_version: last.policy_version,
        scope: last.scope.clone(),
        require_handoff: last.require_handoff,
        root_certificate: last.root_certificate.clone(),
        ..Grant::default()
    }
}
