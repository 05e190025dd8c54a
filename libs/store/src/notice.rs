//! Waiting for rows to change, with no connection or lock kept meanwhile.
//!
//! A trigger sends a uid by NOTIFY, and each replica has one connection that listens. A notice is
//! only a hint to read again, so one that is lost costs time and nothing else.
//!
//! Postgres commits transactions that notify one at a time. So triggers notify only for rows that
//! are marked as awaited: a waiter subscribes, marks the row, and then reads.

use std::{sync::Arc, time::Duration};

use berth_api::{Fault, Reason, name::Kind};
use berth_service::{Shared, Tasks, uid::TenantUid};
use sqlx::{
    PgPool,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, timeout_at},
};
use uuid::Uuid;

use crate::{Database, Result};

/// Short of the time that any call may take, so that the wait's own answer comes first.
pub const LONGEST_WAIT: Duration = Duration::from_mins(4);
/// For one tenant on one replica. All tenants share the gateway's connection to it.
const WAITS: usize = 256;
const WATCHES: usize = 64;
/// The net under a connection that has died unnoticed.
const POLL: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Notices {
    subscribers: Arc<Shared<Uuid, watch::Sender<()>>>,
    places: Arc<Shared<(TenantUid, &'static str), Semaphore>>,
}

/// Hears of every change to one uid that is committed while it lives.
pub struct Subscription {
    notices: watch::Receiver<()>,
    _sender: Arc<watch::Sender<()>>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Notices {
    pub fn listen(database: &Database, tasks: &Tasks) -> Self {
        let options = (*database.pool.connect_options()).clone();
        let pool = PgPoolOptions::new().max_connections(1).connect_lazy_with(options);
        let (notices, channel) = (Self::default(), database.schema);
        let relay = notices.clone();
        tasks.every(RECONNECT, "listen for changes", move || {
            relay.clone().relay(pool.clone(), channel)
        });
        notices
    }

    /// Subscribes a Wait call to one resource.
    pub fn wait(&self, tenant: TenantUid, uid: impl Into<Uuid>) -> Result<Subscription, Fault> {
        self.subscribe(tenant, uid.into(), "waits", WAITS)
    }

    /// Subscribes a Watch call to a whole tenant.
    pub fn watch(&self, tenant: TenantUid) -> Result<Subscription, Fault> {
        self.subscribe(tenant, tenant.into(), "watches", WATCHES)
    }

    /// Subscribes a Watch call to one resource.
    pub fn watch_one(&self, tenant: TenantUid, uid: Uuid) -> Result<Subscription, Fault> {
        self.subscribe(tenant, uid, "watches of single resources", WAITS)
    }

    /// Subscribes the service's own work, which takes none of a tenant's places.
    pub fn follow(&self, uid: impl Into<Uuid>) -> Subscription {
        let sender = self.subscribers.get(uid.into(), || watch::Sender::new(()));
        Subscription { notices: sender.subscribe(), _sender: sender, _place: None }
    }

    fn subscribe(
        &self,
        tenant: TenantUid,
        uid: Uuid,
        calls: &'static str,
        most: usize,
    ) -> Result<Subscription, Fault> {
        let places = self.places.get((tenant, calls), || Semaphore::new(most));
        let place = places.try_acquire_owned().map_err(|_| {
            Reason::LimitExceeded.because(format!("a tenant may have {most} {calls} at once"))
        })?;
        Ok(Subscription { _place: Some(place), ..self.follow(uid) })
    }

    /// Runs until the connection breaks.
    async fn relay(self, pool: PgPool, channel: &str) -> Result<()> {
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        listener.listen(channel).await?;
        // Anything may have changed while nobody listened.
        self.subscribers.all().iter().for_each(|sender| sender.send_replace(()));
        while let Some(notice) = listener.try_recv().await? {
            let uid = notice.payload().parse().ok();
            if let Some(sender) = uid.and_then(|uid| self.subscribers.find(&uid)) {
                sender.send_replace(());
            }
        }
        Ok(())
    }
}

impl Subscription {
    /// Returns true when it is time to read again, and false once `deadline` has passed.
    pub async fn changed(&mut self, deadline: Deadline) -> bool {
        let now = Instant::now();
        if now < deadline.0 {
            timeout_at(deadline.0.min(now + POLL), self.notices.changed()).await.ok();
        }
        now < deadline.0
    }
}

/// When to give up.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn after(time: Duration) -> Self {
        Self(Instant::now() + time)
    }

    /// From the `timeout` of a Wait call. With zero, the call looks and does not wait.
    pub fn of_wait(timeout: Option<prost_types::Duration>) -> Result<Self, Fault> {
        match timeout.map_or(Ok(LONGEST_WAIT), Duration::try_from) {
            Ok(timeout) if timeout <= LONGEST_WAIT => Ok(Self::after(timeout)),
            _ => Err(Fault::invalid("timeout", "must be from 0 to 4 minutes")),
        }
    }

    pub fn has_passed(self) -> bool {
        self.0 <= Instant::now()
    }
}

/// The answer to a Wait call whose time is up.
pub fn timed_out(kind: Kind, id: &str, state: impl std::fmt::Debug) -> Fault {
    let state = format!("{state:?}").to_lowercase();
    let problem = format!("the wait timed out, and {kind} \"{id}\" is still {state}");
    Reason::DeadlineExceeded.because(problem).about(kind, id)
}
