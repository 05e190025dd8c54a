//! One policy's current grant, shared by all who watch it on this replica.
//!
//! A feed reads again at each notice for its tenant, and every few seconds in case one was lost. It
//! keeps no connection, and unless the tenant's revision has changed a reading is one small query.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use berth_api::{Fault, Reason, mesh::v1::Grant, name::Kind};
use berth_service::{
    Shared,
    uid::{PolicyUid, TenantUid},
};
use berth_store::{Deadline, Result, Subscription};
use time::OffsetDateTime;
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};
use uuid::Uuid;

use crate::{
    Policy,
    authority::Issuer,
    error::Refusal,
    store::{policies, secrets, tenants},
};

const POLL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

pub type Feeds = Shared<(TenantUid, PolicyUid), Feed>;

pub struct Feed {
    tenant: TenantUid,
    policy: PolicyUid,
    /// `None` until it has been read, and once the policy is deleted.
    grant: watch::Sender<Option<Arc<Grant>>>,
    /// Held while reading, so that an older reading never replaces a newer one.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When the last reading that succeeded began.
    read_time: Option<Instant>,
    revision: Option<Uuid>,
    issuer: Option<Issuer>,
}

pub struct Follower {
    feed: Arc<Feed>,
    grant: watch::Receiver<Option<Arc<Grant>>>,
}

impl Follower {
    pub fn current(&mut self) -> Result<Arc<Grant>, Fault> {
        let grant = self.grant.borrow_and_update().clone();
        grant.ok_or_else(|| Fault::not_found(Kind::Policy, self.feed.policy))
    }

    pub async fn changed(&mut self) {
        self.grant.changed().await.expect("it keeps the sender alive");
    }
}

impl Policy {
    pub(super) async fn follow(&self, tenant: TenantUid, policy: PolicyUid) -> Result<Follower> {
        let mut is_new = false;
        let feed = self.feeds.get((tenant, policy), || {
            is_new = true;
            Feed { tenant, policy, grant: watch::Sender::new(None), state: Mutex::default() }
        });
        if is_new {
            let notices = self.notices.follow(tenant);
            self.tasks.spawn(self.clone().keep_fresh(Arc::downgrade(&feed), notices));
        }
        self.refresh(&feed).await?;
        Ok(Follower { grant: feed.grant.subscribe(), feed })
    }

    /// Ends once nobody follows the feed.
    async fn keep_fresh(self, feed: Weak<Feed>, mut notices: Subscription) {
        let mut pause = POLL;
        loop {
            notices.changed(Deadline::after(pause)).await;
            let Some(feed) = feed.upgrade() else { return };
            pause = match self.refresh(&feed).await {
                Ok(()) => POLL,
                Err(error) => {
                    tracing::warn!(policy = %feed.policy, %error, "cannot read a grant");
                    if error.is_final() { POLL } else { RETRY }
                }
            };
        }
    }

    async fn refresh(&self, feed: &Feed) -> Result<()> {
        let asked = Instant::now();
        let mut state = feed.state.lock().await;
        // Those who queue, such as the children of a fork, share one reading.
        if state.read_time.is_some_and(|time| time > asked) {
            return Ok(());
        }
        let began = Instant::now();
        let revision = tenants::revision(&self.database.pool, feed.tenant).await?;
        let now = OffsetDateTime::now_utc();
        let due = state.issuer.as_ref().is_some_and(|issuer| issuer.is_due(now));
        if revision != state.revision || due {
            let grant = match self.read_grant(feed, &mut state.issuer, now).await {
                Err(error) if error.reason() == Reason::NotFound => None,
                read => Some(Arc::new(read?)),
            };
            feed.grant.send_if_modified(|old| std::mem::replace(old, grant) != *old);
        }
        (state.read_time, state.revision) = (Some(began), revision);
        Ok(())
    }

    /// What does not open is left out, and the requests that need it are denied. Failing instead
    /// would leave hosts with the last grant, which may allow more.
    async fn read_grant(
        &self,
        feed: &Feed,
        issuer: &mut Option<Issuer>,
        now: OffsetDateTime,
    ) -> Result<Grant> {
        let vault = match self.vault(feed.tenant).await {
            Err(error) if error.reason() == Reason::NotConfigured => None,
            vault => Some(vault?),
        };
        // From one instant, or a new value could go to the host that an old rule names.
        let mut instant = policies::begin_reading(&self.database.pool).await?;
        let policy = policies::current(&mut instant, feed.tenant, feed.policy).await?;
        let egress = policy.egress()?;
        let sealed = secrets::sealed(&mut instant, feed.tenant, &egress).await?;
        instant.commit().await?;

        let mut grant = Grant {
            policy_id: policy.id,
            policy_version: policy.version.cast_unsigned(),
            egress: policy.rules.0.egress,
            scope: policy.rules.0.scope,
            require_handoff: policy.rules.0.require_handoff,
            ..Grant::default()
        };
        let domains = Vec::from_iter(egress.inspected_domains().into_iter().map(String::from));
        issuer.take_if(|issuer| issuer.is_due(now) || !issuer.is_for(&domains));
        let Some(vault) = vault else { return Ok(grant) };
        grant.root_certificate = vault.root_certificate.clone().into();
        if domains.is_empty() {
            return Ok(grant);
        }
        let report = |error: &Refusal| {
            tracing::error!(policy = %feed.policy, %error, "a grant lacks a secret or its issuer");
        };
        let Ok(key) = self.unlock(&vault).inspect_err(report) else { return Ok(grant) };
        let opened = sealed.into_iter().map(|secret| secret.open(&key).inspect_err(report));
        grant.secrets = opened.flatten().collect();
        if issuer.is_none() {
            let issued = vault.root(&key).and_then(|root| Ok(root.issue(domains, now)?));
            *issuer = issued.inspect_err(report).ok();
        }
        if let Some(Issuer { authority, .. }) = issuer {
            grant.issuer_certificate = authority.certificate.clone();
            grant.issuer_key = authority.key.clone();
        }
        Ok(grant)
    }
}
