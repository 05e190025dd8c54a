//! When to look at each volume next. One that is at rest and durable is not here at all.

use std::{collections::HashMap, time::Duration};

use berth_service::uid::{TenantUid, VolumeUid};
use parking_lot::Mutex;
use tokio::time::Instant;

/// An interval has this many ticks.
const TICKS: u32 = 6;
const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Now,
    /// After one tick.
    Soon,
}

/// How a look at a volume ended.
pub enum Outcome {
    /// It is durable as it is, or no longer this host's.
    Settled,
    /// It is durable as it was, and is being written.
    Running,
    Failed,
}

/// A volume whose turn it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    pub tenant: TenantUid,
    pub volume: VolumeUid,
    began: Instant,
}

struct Entry {
    tenant: TenantUid,
    /// None only while it is busy, and nothing has happened since that began.
    due: Option<Instant>,
    /// It does not wait for a tick.
    urgent: bool,
    busy: bool,
    failures: u32,
    /// When the first look that has yet to end well was due.
    overdue: Option<Instant>,
}

pub struct Timer {
    /// None if there is no timer.
    interval: Option<Duration>,
    entries: Mutex<HashMap<VolumeUid, Entry>>,
}

impl Timer {
    pub fn new(interval: Option<Duration>) -> Self {
        Self { interval, entries: Mutex::default() }
    }

    pub(super) fn tick(&self) -> Option<Duration> {
        self.interval.map(|interval| interval / TICKS)
    }

    /// Never puts off a look that is planned already.
    pub fn look(&self, tenant: TenantUid, volume: VolumeUid, when: When) {
        let urgent = when == When::Now;
        self.plan(
            tenant,
            volume,
            self.tick().map(|it| if urgent { Duration::ZERO } else { it }),
            urgent,
        );
    }

    /// For a volume that a sandbox has begun to run on.
    pub fn begin(&self, tenant: TenantUid, volume: VolumeUid) {
        self.plan(tenant, volume, self.interval, false);
    }

    fn plan(&self, tenant: TenantUid, volume: VolumeUid, wait: Option<Duration>, urgent: bool) {
        let Some(due) = wait.and_then(|wait| Instant::now().checked_add(wait)) else { return };
        self.with(|entries| {
            let new = Entry { tenant, due: None, urgent, busy: false, failures: 0, overdue: None };
            let entry = entries.entry(volume).or_insert(new);
            entry.due = Some(entry.due.map_or(due, |planned| planned.min(due)));
            entry.urgent |= urgent;
        });
    }

    /// The volumes that are due, those that have waited longest first. Between ticks, only the
    /// urgent ones. Each is busy until [`Self::finish`].
    pub(super) fn take(&self, now: Instant, is_tick: bool) -> Vec<Turn> {
        let mut turns = Vec::new();
        self.with(|entries| {
            for (&volume, entry) in entries.iter_mut().filter(|(_, it)| is_tick || it.urgent) {
                if let Some(due) = entry.due.take_if(|due| *due <= now && !entry.busy) {
                    (entry.busy, entry.urgent) = (true, false);
                    entry.overdue.get_or_insert(due);
                    turns.push((due, Turn { tenant: entry.tenant, volume, began: now }));
                }
            }
        });
        turns.sort_by_key(|&(due, _)| due);
        turns.into_iter().map(|(_, turn)| turn).collect()
    }

    /// How late the latest durable point is.
    pub fn lag(&self) -> Duration {
        let oldest = self.with(|entries| entries.values().filter_map(|entry| entry.overdue).min());
        oldest.map(|due| due.elapsed()).unwrap_or_default()
    }

    pub(super) fn finish(&self, turn: Turn, outcome: Outcome, now: Instant) {
        let interval = self.interval.unwrap_or_default();
        self.with(|entries| {
            let Some(entry) = entries.get_mut(&turn.volume) else { return };
            entry.overdue.take_if(|_| !matches!(outcome, Outcome::Failed));
            let failures = std::mem::take(&mut entry.failures);
            let next = match outcome {
                Outcome::Settled => None,
                Outcome::Running => turn.began.checked_add(interval),
                Outcome::Failed => {
                    entry.failures = failures.saturating_add(1);
                    now.checked_add((FIRST_RETRY * (1 << failures.min(16))).min(interval))
                }
            };
            (entry.busy, entry.due) = (false, entry.due.into_iter().chain(next).min());
            if entry.due.is_none() {
                entries.remove(&turn.volume);
            }
        });
    }

    fn with<T>(&self, change: impl FnOnce(&mut HashMap<VolumeUid, Entry>) -> T) -> T {
        change(&mut self.entries.lock())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn timer(when: When) -> (Timer, TenantUid, VolumeUid, Instant) {
        let (timer, tenant) = (Timer::new(Some(60 * SECOND)), TenantUid::generate());
        let volume = VolumeUid::generate();
        timer.look(tenant, volume, when);
        (timer, tenant, volume, Instant::now())
    }

    #[test]
    fn a_new_volume_is_due_after_a_tick_and_then_each_interval_while_it_runs() {
        let (timer, tenant, volume, start) = timer(When::Soon);
        timer.begin(tenant, volume);
        assert_eq!(timer.take(start + 5 * SECOND, true), []);
        assert_eq!(timer.take(start + 10 * SECOND, false), []);
        let first = timer.take(start + 10 * SECOND, true)[0];
        timer.finish(first, Outcome::Running, start + 15 * SECOND);
        assert_eq!(timer.take(start + 69 * SECOND, true), []);
        let second = timer.take(start + 70 * SECOND, true)[0];
        timer.finish(second, Outcome::Settled, start + 70 * SECOND);
        assert_eq!(timer.take(start + 1000 * SECOND, true), []);
    }

    #[test]
    fn a_stop_during_a_point_gets_another_after_it() {
        let (timer, tenant, volume, start) = timer(When::Now);
        let first = timer.take(start, false)[0];
        timer.look(tenant, volume, When::Now);
        assert_eq!(timer.take(Instant::now(), true), []);
        timer.finish(first, Outcome::Settled, start);
        assert_eq!(timer.take(Instant::now(), false).len(), 1);
    }

    #[test]
    fn failures_back_off_up_to_the_interval() {
        let (timer, _, _, mut now) = timer(When::Now);
        for wait in [1, 2, 4, 8, 16, 32, 60, 60] {
            let turn = timer.take(now, true)[0];
            timer.finish(turn, Outcome::Failed, now);
            now += wait * SECOND;
            assert_eq!(timer.take(now - SECOND / 2, true), []);
        }
    }

    #[test]
    fn with_no_interval_nothing_is_ever_due() {
        let timer = Timer::new(None);
        timer.look(TenantUid::generate(), VolumeUid::generate(), When::Now);
        assert_eq!(timer.take(Instant::now(), true), []);
    }
}
