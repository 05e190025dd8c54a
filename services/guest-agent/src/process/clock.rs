//! The time that commands have had to run in.
//!
//! gVisor's own clocks jump forward at a restore, by as long as the sandbox was saved. This one
//! stands still from a hold to its release, and memory is saved only in between.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{self, Instant},
};

#[derive(Clone)]
pub struct Clock(watch::Sender<State>);

#[derive(Clone, Copy)]
struct State {
    /// What it read when it was last stopped.
    counted: Duration,
    running_since: Option<Instant>,
    revivals: u64,
}

impl State {
    fn now(&self) -> Duration {
        self.counted + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Clock {
    pub fn new() -> Self {
        let running_since = Some(Instant::now());
        Self(watch::Sender::new(State { counted: Duration::ZERO, running_since, revivals: 0 }))
    }

    pub fn stop(&self) {
        self.0.send_modify(|state| (state.counted, state.running_since) = (state.now(), None));
    }

    pub fn start(&self, revived: bool) {
        self.0.send_modify(|state| {
            state.running_since.get_or_insert_with(Instant::now);
            state.revivals += u64::from(revived);
        });
    }

    /// How often the sandbox has come back from saved memory.
    pub fn revivals(&self) -> u64 {
        self.0.borrow().revivals
    }

    /// Never returns while the clock is stopped.
    pub async fn sleep(&self, duration: Duration) {
        let mut states = self.0.subscribe();
        let end = states.borrow().now().saturating_add(duration);
        loop {
            let running = states.wait_for(|state| state.running_since.is_some()).await;
            let left = running.map_or(Duration::ZERO, |state| end.saturating_sub(state.now()));
            if left.is_zero() {
                return;
            }
            time::sleep(left).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn time_while_stopped_does_not_count() {
        let (clock, duration) = (Clock::new(), Duration::from_millis(10));
        clock.stop();
        let mut sleep = pin!(clock.sleep(duration));
        assert!(time::timeout(duration * 3, &mut sleep).await.is_err());

        let started = Instant::now();
        clock.start(true);
        sleep.await;
        assert!(started.elapsed() >= duration);
        assert_eq!(clock.revivals(), 1);
    }

    #[tokio::test]
    async fn a_sleep_that_is_over_still_waits_for_the_start() {
        let clock = Clock::new();
        let mut sleep = pin!(clock.sleep(Duration::from_millis(5)));
        if (&mut sleep).now_or_never().is_none() {
            clock.stop();
            assert!(time::timeout(Duration::from_millis(20), &mut sleep).await.is_err());
            clock.start(false);
            sleep.await;
        }
    }
}
