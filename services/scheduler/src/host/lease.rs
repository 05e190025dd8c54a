//! Leases, and the loss and return of hosts.
//!
//! No lease outlasts the `leased_until` that was committed before it was given, and a host is lost
//! only a margin after that. So a lost host has frozen its runs. It thaws them only with a lease,
//! which it gets in the transaction that makes it no longer lost and lists those that were replaced.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{Fault, name::Kind};
use berth_service::uid::SandboxUid;
use berth_store::Result;
use parking_lot::Mutex;

use super::went_down;
use crate::{
    Scheduler,
    store::{
        hosts::{self, Host},
        leases,
    },
};

const TERMS: std::ops::RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_hours(1);
const WATCH_INTERVAL: Duration = Duration::from_millis(400);

pub fn parse_lease(text: &str) -> Result<Duration, String> {
    let term = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    TERMS.contains(&term).then_some(term).ok_or_else(|| "it must be from 2s to 1h".into())
}

pub struct Leases {
    pub term: Duration,
    /// For each host, until when the database already covers a new lease.
    covered: Mutex<HashMap<String, Instant>>,
}

impl Leases {
    pub fn new(term: Duration) -> Self {
        Self { term, covered: Mutex::default() }
    }

    /// How much more than a lease is written, so that most renewals write and read nothing.
    fn ahead(&self) -> Duration {
        self.term / 4
    }

    /// For a host to freeze its runs in, and for clocks that run at different rates.
    fn margin(&self) -> Duration {
        (self.term / 4).max(Duration::from_secs(1))
    }

    fn with<T>(&self, change: impl FnOnce(&mut HashMap<String, Instant>) -> T) -> T {
        change(&mut self.covered.lock())
    }
}

/// How long this replica has been able to give leases without a break.
#[derive(Default)]
struct Streak(Option<(Instant, Instant)>);

impl Streak {
    /// Notes that the database answered at `now`. True once it has for a whole `term`. A long gap is
    /// a break too: the database or this process stood still, and hosts could not renew.
    fn answered(&mut self, now: Instant, term: Duration) -> bool {
        let unbroken = self.0.filter(|(_, last)| now - *last <= term / 2 + WATCH_INTERVAL);
        let since = unbroken.map_or(now, |(since, _)| since);
        self.0 = Some((since, now));
        now - since >= term
    }
}

/// A host that asks for a lease and is not `durable` registered with an older scheduler, which kept
/// less of what it said. Being told that it is unknown makes it register again.
fn leaseholder(id: &str, found: Option<Host>) -> Result<Host> {
    Ok(found.filter(|host| host.traits.durable).ok_or_else(|| Fault::not_found(Kind::Host, id))?)
}

impl Scheduler {
    /// False if the host is lost, and must ask as one whose lease has lapsed.
    pub async fn renew(&self, host: &str, free_bytes: u64) -> Result<bool> {
        let (pool, own, asked) = (&self.database.pool, &self.leases, Instant::now());
        if own.with(|covered| covered.get(host).is_some_and(|until| asked < *until)) {
            return Ok(true);
        }
        if leases::extend(pool, host, own.term + own.ahead(), free_bytes).await? {
            own.with(|covered| covered.insert(host.into(), asked + own.ahead()));
            return Ok(true);
        }
        leaseholder(host, hosts::get(pool, host).await?).map(|_| false)
    }

    /// Gives a lease to a host that has none. Returns those of its `runs` that must not be thawed.
    pub async fn renew_lapsed(
        &self,
        host: &str,
        free_bytes: u64,
        runs: &[SandboxUid],
    ) -> Result<Vec<SandboxUid>> {
        let mut transaction = self.database.pool.begin().await?;
        let found = hosts::lock(&mut transaction, host).await?;
        let was_lost = leaseholder(host, found)?.traits.lost;
        if was_lost {
            leases::declare_back(&mut transaction, host, self.leases.term).await?;
        }
        leases::extend(&mut *transaction, host, self.leases.term, free_bytes).await?;
        let stale = leases::stale(&mut transaction, host, runs).await?;
        // Any other host may have started a sandbox since it listed its runs.
        if was_lost {
            leases::realign(&mut transaction, host, runs, went_down()).await?;
        }
        transaction.commit().await?;
        if was_lost {
            tracing::info!(host, stale = stale.len(), "a lost host is back");
        }
        Ok(stale)
    }

    pub fn watch_leases(&self) {
        let (this, streak) = (self.clone(), Arc::<tokio::sync::Mutex<Streak>>::default());
        self.tasks.every(WATCH_INTERVAL, "watch leases", move || {
            let (this, streak) = (this.clone(), streak.clone());
            async move { this.declare_losses(&mut *streak.lock().await).await }
        });
    }

    async fn declare_losses(&self, streak: &mut Streak) -> Result<()> {
        let pool = &self.database.pool;
        let overdue = leases::overdue(pool, self.leases.margin()).await;
        let (overdue, now) = (overdue.inspect_err(|_| streak.0 = None)?, Instant::now());
        self.leases.with(|covered| covered.retain(|_, until| now < *until));
        if !streak.answered(now, self.leases.term) || overdue.is_empty() {
            return Ok(());
        }
        for (host, seen) in overdue {
            if leases::declare_lost(pool, &host, seen).await? {
                tracing::warn!(host, "a host is lost");
            }
        }
        self.catch_up().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_host_is_lost_until_a_whole_lease_after_a_start_or_a_gap() {
        let (start, mut streak) = (Instant::now(), Streak::default());
        let mut at = |second| streak.answered(start + Duration::from_secs(second), *TERMS.start());
        assert_eq!([0, 1, 2, 3].map(&mut at), [false, false, true, true]);
        assert_eq!([9, 10, 11].map(&mut at), [false, false, true]);
    }

    #[test]
    fn a_lease_is_from_two_seconds_to_an_hour() {
        assert_eq!(parse_lease("2s"), Ok(Duration::from_secs(2)));
        for wrong in ["1999ms", "61m", "20", ""] {
            assert!(parse_lease(wrong).is_err(), "{wrong}");
        }
    }
}
