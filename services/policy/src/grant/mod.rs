//! Grants: what a host must know to enforce a sandbox's policy.
//!
//! A host gets a secret or an issuer's key only just after the scheduler has said that it runs the
//! sandbox, and that the sandbox has the policy. While the scheduler is away, a watch still passes on
//! new rules and takes secrets back, so that an outage keeps nothing open.

mod feed;

use std::{sync::Arc, time::Duration};

use berth_api::{Fault, Reason, mesh::v1::Grant};
use berth_service::uid::PolicyUid;
use berth_store::Result;
use futures::TryFutureExt;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::feed::Feeds;
use self::feed::Follower;
use crate::{Policy, binding::Claim, error::Refusal, store::runners};

/// How often a watch is checked when nothing changes.
const RECHECK: Duration = Duration::from_mins(10);
/// How long a change waits for the scheduler, before all of it but its new keys goes out.
const HOLD_BACK: Duration = Duration::from_millis(600);
/// How long the scheduler is waited for when nothing could go out without it.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

pub struct Watch {
    service: Policy,
    claim: Claim,
    policy: PolicyUid,
    follower: Follower,
    /// What the host has.
    sent: Arc<Grant>,
    recheck: Instant,
}

impl Policy {
    /// The first grant has every change that was committed before this call.
    pub async fn watch_grant(&self, claim: Claim, policy: PolicyUid) -> Result<(Grant, Watch)> {
        let authorized = self.authorize(&claim, policy).err_into();
        tokio::try_join!(authorized, self.outwait_delete(policy))?;
        let mut follower = self.follow(claim.tenant, policy).await?;
        let (sent, recheck) = (follower.current()?, Instant::now() + RECHECK);
        let first = Grant::clone(&sent);
        Ok((first, Watch { service: self.clone(), claim, policy, follower, sent, recheck }))
    }

    async fn authorize(&self, claim: &Claim, policy: PolicyUid) -> Result<(), Fault> {
        let binding = self.confirm(claim).await?;
        if binding.at_rest {
            return Err(Refusal::OtherHost(claim.host.clone()).into());
        }
        if PolicyUid::parse_optional(&binding.policy_uid)? != Some(policy) {
            return Err(Refusal::OtherPolicy.into());
        }
        // Apart, so that no start waits for it.
        let (pool, claim) = (self.database.pool.clone(), claim.clone());
        self.tasks.spawn(async move {
            if let Err(error) = runners::note(&pool, &claim, &binding.sandbox_id).await {
                tracing::warn!(%error, "cannot note which host runs a sandbox");
            }
        });
        Ok(())
    }
}

impl Watch {
    /// A watch ends only with an error.
    pub async fn next(&mut self) -> Result<Grant, Fault> {
        loop {
            timeout_at(self.recheck, self.follower.changed()).await.ok();
            let newest = self.follower.current()?;
            let unconfirmed = Arc::new(without_new_keys(&newest, &self.sent));
            let urgent = unconfirmed != self.sent;
            let check = self.service.authorize(&self.claim, self.policy);
            let checked = tokio::select! {
                checked = timeout(if urgent { HOLD_BACK } else { PATIENCE }, check) => checked,
                () = self.follower.changed(), if !urgent => {
                    self.recheck = Instant::now();
                    continue;
                }
            };
            let (grant, pause) = match checked {
                Ok(Ok(())) => (newest, RECHECK),
                Ok(Err(fault)) if matches!(fault.reason, Reason::NotFound | Reason::NotAllowed) => {
                    return Err(fault);
                }
                Ok(Err(_)) => (unconfirmed, RETRY),
                Err(_) => (unconfirmed, Duration::ZERO),
            };
            self.recheck = Instant::now() + pause;
            if grant != self.sent {
                self.sent = grant;
                return Ok(Grant::clone(&self.sent));
            }
        }
    }
}

fn without_new_keys(newest: &Grant, sent: &Grant) -> Grant {
    let mut grant = newest.clone();
    grant.secrets.retain(|id, value| sent.secrets.get(id) == Some(value));
    if !grant.issuer_key.is_empty() {
        grant.issuer_certificate = sent.issuer_certificate.clone();
        grant.issuer_key = sent.issuer_key.clone();
    }
    grant
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(version: u64, secrets: &[(&str, &'static str)], issuer: &'static str) -> Grant {
        Grant {
            policy_version: version,
            secrets: secrets.iter().map(|&(id, value)| (id.into(), value.into())).collect(),
            issuer_certificate: issuer.into(),
            issuer_key: issuer.into(),
            ..Grant::default()
        }
    }

    #[test]
    fn a_host_that_is_not_confirmed_loses_keys_and_gains_none() {
        let sent = grant(1, &[("kept", "a"), ("rotated", "b"), ("revoked", "c")], "old");
        let newest = grant(2, &[("kept", "a"), ("rotated", "d"), ("added", "e")], "new");
        assert_eq!(without_new_keys(&newest, &sent), grant(2, &[("kept", "a")], "old"));
        assert_eq!(without_new_keys(&newest, &grant(1, &[], "")), grant(2, &[], ""));
        assert_eq!(without_new_keys(&grant(2, &[], ""), &sent), grant(2, &[], ""));
    }
}
