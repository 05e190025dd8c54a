//! The calls in progress on a run, and the gate that a pause or a revival shuts against new ones.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

/// So that one sandbox cannot take all the streams of a connection that it shares with others.
const CALLS: usize = 2048;

pub struct Traffic(watch::Sender<Calls>);

pub struct Calls {
    closed: bool,
    /// Closed, and yet its processes are to go on at once, in another run.
    pub passing_on: bool,
    all: usize,
    /// Those that do more than ask for a status.
    working: usize,
    /// How many of those have ever begun.
    pub begun: u64,
    last_work: Instant,
    /// When the guest was last seen to do nothing.
    last_quiet: Instant,
}

impl Calls {
    /// For how long the run is known to have had no work, of callers or its own.
    pub fn idle_for(&self) -> Duration {
        if self.working > 0 { Duration::ZERO } else { self.last_quiet - self.last_work }
    }
}

/// Why a call is not let in.
pub enum Shut {
    Closed,
    Full,
}

/// One call in progress.
pub struct Pass {
    calls: watch::Sender<Calls>,
    work: bool,
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.calls.send_modify(|calls| {
            calls.all -= 1;
            if self.work {
                calls.working -= 1;
                calls.last_work = Instant::now();
            }
        });
    }
}

impl Default for Traffic {
    fn default() -> Self {
        let (last_work, last_quiet) = (Instant::now(), Instant::now());
        let calls = Calls {
            closed: false,
            passing_on: false,
            all: 0,
            working: 0,
            begun: 0,
            last_work,
            last_quiet,
        };
        Self(watch::Sender::new(calls))
    }
}

impl Traffic {
    pub fn enter(&self, work: bool) -> Result<Pass, Shut> {
        self.change(|calls| {
            if calls.closed || calls.all == CALLS {
                return Err(if calls.closed { Shut::Closed } else { Shut::Full });
            }
            calls.all += 1;
            calls.working += usize::from(work);
            calls.begun += u64::from(work);
            Ok(Pass { calls: self.0.clone(), work })
        })
    }

    pub fn read<T>(&self, look: impl FnOnce(&Calls) -> T) -> T {
        look(&self.0.borrow())
    }

    /// Notes what the guest was doing at `time`.
    pub fn observe(&self, time: Instant, busy: bool) {
        self.change(|calls| match busy {
            true => calls.last_work = calls.last_work.max(Instant::now()),
            false => calls.last_quiet = time,
        });
    }

    /// Shuts the gate if `due`, with no call slipping in between.
    pub fn close(&self, due: impl FnOnce(&Calls) -> bool) -> bool {
        self.change(|calls| {
            calls.closed |= due(calls);
            calls.closed
        })
    }

    pub fn pass_on(&self) {
        self.change(|calls| (calls.closed, calls.passing_on) = (true, true));
    }

    pub fn is_closed(&self) -> bool {
        self.read(|calls| calls.closed)
    }

    /// Unless a caller does something, idleness begins only after the `respite`.
    pub fn open(&self, respite: Duration) {
        self.change(|calls| {
            (calls.closed, calls.passing_on) = (false, false);
            calls.last_work = Instant::now() + respite;
        });
    }

    pub async fn drained(&self) {
        self.0.subscribe().wait_for(|calls| calls.all == 0).await.expect("`self` is the sender");
    }

    fn change<T>(&self, change: impl FnOnce(&mut Calls) -> T) -> T {
        let mut result = None;
        self.0.send_modify(|calls| result = Some(change(calls)));
        result.expect("it has just run")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_work_ends_an_idle_spell() {
        let (traffic, hour) = (Traffic::default(), Duration::from_secs(3600));
        let idle = || traffic.read(Calls::idle_for) > hour / 2;
        assert!(!idle(), "nothing is known of the guest yet");
        traffic.observe(Instant::now() + hour, false);
        let (poll, work) = (traffic.enter(false), traffic.enter(true));
        assert!(!idle());
        drop(work);
        assert!(idle() && poll.is_ok());
    }

    #[test]
    fn a_closed_gate_lets_nothing_in() {
        let traffic = Traffic::default();
        assert!(!traffic.close(|_| false) && traffic.enter(true).is_ok());
        assert!(traffic.close(|_| true) && matches!(traffic.enter(false), Err(Shut::Closed)));
        traffic.open(Duration::ZERO);
        assert!(traffic.enter(true).is_ok());
    }
}
