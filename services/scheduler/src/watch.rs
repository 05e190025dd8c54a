//! Following a tenant's events. A watch reads the log only as fast as its caller takes from it, and
//! keeps nothing but its position, so any replica can carry on from there.

use std::time::Duration;

use berth_api::{Fault, Reason, name::Kind};
use berth_service::uid::TenantUid;
use berth_store::{Deadline, Result, Subscription};
use sqlx::PgPool;

use crate::{
    Scheduler,
    store::events::{self, Event},
};

/// A watch asks once for its tenant's events to come with notices, and for this long.
const LIFETIME: Duration = Duration::from_mins(5);

pub enum Since {
    Now,
    Start,
    After(i64),
}

pub enum Sighting {
    Event(Event),
    /// Every event up to this number has been given.
    CaughtUp(i64),
}

pub struct Watch {
    pool: PgPool,
    tenant: TenantUid,
    subscription: Subscription,
    end: Deadline,
    unsent: std::vec::IntoIter<Event>,
    /// The numbers of the last event that was read, and of the log's last at that time.
    read: i64,
    last: i64,
    caught_up: bool,
}

impl Scheduler {
    pub async fn watch(&self, tenant: TenantUid, since: Since) -> Result<Watch> {
        let (pool, end) = (self.database.pool.clone(), Deadline::after(LIFETIME));
        let subscription = self.notices.watch(tenant)?;
        events::mark_awaited(&pool, tenant, LIFETIME).await?;
        let unsent = Vec::new().into_iter();
        let mut watch =
            Watch { pool, tenant, subscription, end, unsent, read: 0, last: 0, caught_up: false };
        watch.fetch(since).await?;
        Ok(watch)
    }
}

impl Watch {
    /// A watch ends only with an error.
    pub async fn next(&mut self) -> Result<Sighting> {
        loop {
            if self.end.has_passed() {
                let advice = "a watch lasts 5 minutes; watch again from the last cursor";
                return Err(Reason::Unavailable.because(advice).into());
            }
            if let Some(event) = self.unsent.next() {
                return Ok(Sighting::Event(event));
            }
            if self.read >= self.last {
                if !std::mem::replace(&mut self.caught_up, true) {
                    return Ok(Sighting::CaughtUp(self.read));
                }
                self.subscription.changed(self.end).await;
            }
            self.fetch(Since::After(self.read)).await?;
        }
    }

    async fn fetch(&mut self, since: Since) -> Result<()> {
        let last = events::last(&self.pool, self.tenant).await?;
        self.last = last.ok_or_else(|| Fault::not_found(Kind::Tenant, self.tenant))?;
        let after = match since {
            Since::Now => self.last,
            Since::Start => 0,
            Since::After(number) => number,
        };
        let batch = match after < self.last {
            true => events::after(&self.pool, self.tenant, None, after).await?,
            false => Vec::new(),
        };
        // Numbers have no holes. A position past the end is from before the database was recovered.
        let follows = batch.first().map_or(self.last, |first| first.number - 1);
        if follows != after && !matches!(since, Since::Start) {
            let problem = "the events after this cursor are no longer all kept; \
                           watch with no cursor, and list the sandboxes again";
            return Err(Reason::CursorExpired.because(problem).into());
        }
        self.read = batch.last().map_or(self.last, |event| event.number);
        self.unsent = batch.into_iter();
        Ok(())
    }
}
