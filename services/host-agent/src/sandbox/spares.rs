//! The spares that a host keeps ready: for each of its latest launches, one that is booted and one
//! that can load memory, with that launch's limits. A spare is taken once and never comes back.
//!
//! They are kept suspended, since gVisor uses a few hundredths of a core even with nothing to run.

use std::{collections::VecDeque, fs, time::Duration};

use berth_api::guest::v1::GetActivityRequest;
use berth_runtime::{Kind, Limits, Shape, Stage};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::Spare;
use crate::{error::Result, host::Host};

/// In the directory of a spare that is ready, for operators. It names the stage.
const MARK: &str = "spare";
/// Lets the first commands of a new sandbox have the CPU.
const REFILL_DELAY: Duration = Duration::from_millis(100);
const GREETING_WAIT: Duration = Duration::from_secs(10);
/// How many different limits are remembered, to tell those that recur.
const REMEMBERED: usize = 64;

/// A runtime, and limits.
type Size = (Kind, Limits);

pub struct Spares {
    stock: Mutex<Stock>,
    changed: Notify,
}

struct Stock {
    demand: Demand,
    ready: Vec<Spare>,
}

/// Which limits are worth having ready.
struct Demand {
    wanted: VecDeque<Size>,
    seen: VecDeque<Size>,
}

impl Demand {
    /// Limits count from their second use, so that one-off sizes do not churn the stock.
    fn note(&mut self, size: Size) {
        if !self.seen.contains(&size) {
            self.seen.push_front(size);
            self.seen.truncate(REMEMBERED);
        } else if self.wanted.pop_back().is_some() {
            self.wanted.push_front(size);
        }
    }

    /// What is wanted and not `ready`, most pressing first, and the places of what is not wanted.
    fn compare(&self, ready: &[(Size, Stage)]) -> (Vec<(Size, Stage)>, Vec<usize>) {
        let mut unmatched: Vec<_> = (0..ready.len()).collect();
        let stages = |&size| [(size, Stage::Booted), (size, Stage::Created)];
        let missing = self.wanted.iter().flat_map(stages).filter(|wanted| {
            let found = unmatched.iter().position(|&place| ready[place] == *wanted);
            found.map(|at| unmatched.remove(at)).is_none()
        });
        (missing.collect(), unmatched)
    }
}

impl Spares {
    /// Keeps `count` of each stage, at first with the `usual` limits.
    pub fn new(count: usize, usual: Size) -> Self {
        let demand = Demand { wanted: vec![usual; count].into(), seen: [usual].into() };
        Self { stock: Mutex::new(Stock { demand, ready: Vec::new() }), changed: Notify::new() }
    }

    pub(super) fn take(&self, kind: Kind, shape: &Shape, stage: Stage) -> Option<Spare> {
        let ready = &mut self.stock.lock().ready;
        let fits = |it: &Spare| {
            (it.instance.kind, it.stage) == (kind, stage)
                && it.shape == *shape
                && !it.process.has_ended()
        };
        let spare = ready.remove(ready.iter().position(fits)?);
        spare.process.suspend(false);
        fs::remove_file(spare.instance.directory.join(MARK)).ok();
        Some(spare)
    }

    /// Notes that a sandbox with these limits was launched, or is being saved.
    pub fn expect(&self, size: Size) {
        self.stock.lock().demand.note(size);
        self.restock();
    }

    /// Has those that were taken replaced.
    pub(super) fn restock(&self) {
        self.changed.notify_one();
    }

    /// Takes out those that are dead or no longer wanted, and says what to make next.
    fn review(&self) -> (Vec<Spare>, Option<(Size, Stage)>) {
        let Stock { demand, ready } = &mut *self.stock.lock();
        let mut surplus: Vec<_> = ready.extract_if(.., |it| it.process.has_ended()).collect();
        let kinds: Vec<_> =
            ready.iter().map(|it| ((it.instance.kind, it.shape.limits), it.stage)).collect();
        let (missing, unwanted) = demand.compare(&kinds);
        surplus.extend(unwanted.into_iter().rev().map(|place| ready.remove(place)));
        (surplus, missing.first().copied())
    }
}

impl Host {
    /// Keeps the stock up for ever, one spare at a time.
    pub async fn keep_spares(self) {
        loop {
            let (surplus, missing) = self.spares.review();
            for spare in surplus {
                self.clean_up(&spare.instance, None).await;
            }
            if let Some((size, stage)) = missing {
                match self.stock_one(size, stage).await {
                    Ok(()) => continue,
                    Err(error) => tracing::warn!(%error, "cannot make a spare"),
                }
            }
            self.spares.changed.notified().await;
            sleep(REFILL_DELAY).await;
        }
    }

    async fn stock_one(&self, (kind, limits): Size, stage: Stage) -> Result<()> {
        let spare = self.make_spare(kind, self.shape(kind, limits)?, stage).await?;
        if stage == Stage::Booted {
            // It has nothing to say yet. Asking opens the connection.
            let mut agent = spare.guest.agent();
            timeout(GREETING_WAIT, agent.get_activity(GetActivityRequest {})).await.ok();
        }
        spare.process.suspend(true);
        let stage = if stage == Stage::Booted { "booted" } else { "created" };
        let mut stock = self.spares.stock.lock();
        fs::write(spare.instance.directory.join(MARK), stage).ok();
        stock.ready.push(spare);
        Ok(())
    }

    /// For an agent that is stopping. The next one could not use them.
    pub async fn drop_spares(&self) {
        let ready = std::mem::take(&mut self.spares.stock.lock().ready);
        futures::future::join_all(ready.iter().map(|it| self.clean_up(&it.instance, None))).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sized(memory_bytes: u64) -> Size {
        (Kind::Gvisor, Limits { cpus: 1.0, memory_bytes, max_processes: 1, scratch_bytes: 1 })
    }

    #[test]
    fn the_stock_follows_limits_that_recur_and_never_grows() {
        let Stock { mut demand, .. } = Spares::new(1, sized(1)).stock.into_inner();
        let ready = [(sized(1), Stage::Created), (sized(1), Stage::Booted)];
        demand.note(sized(2));
        assert_eq!(demand.compare(&ready), (vec![], vec![]));
        demand.note(sized(2));
        let wanted = vec![(sized(2), Stage::Booted), (sized(2), Stage::Created)];
        assert_eq!(demand.compare(&ready), (wanted, vec![0, 1]));
    }

    #[test]
    fn a_count_of_zero_wants_none() {
        let Stock { mut demand, .. } = Spares::new(0, sized(1)).stock.into_inner();
        demand.note(sized(1));
        assert_eq!(demand.compare(&[]), (vec![], vec![]));
    }
}
