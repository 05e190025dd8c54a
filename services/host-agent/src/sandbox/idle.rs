//! Whether a run is idle. The guest says what its processes do. One that lies or does not answer
//! only keeps itself awake, or puts itself to sleep.

use std::time::Duration;

use berth_api::guest::v1::{Activity, GetActivityRequest};
use tokio::time::{Instant, sleep, timeout};

use super::{Run, traffic::Calls};

/// Processes are at work when they use more than one core in this many.
const BUSY_SHARE: u32 = 20;
/// The guest counts CPU time in ticks of 10 ms, so a shorter look would be mostly noise.
const SHORTEST_LOOK: Duration = Duration::from_secs(1);
const LONGEST_LOOK: Duration = Duration::from_secs(10);

impl Run {
    pub fn is_idle(&self, calls: &Calls) -> bool {
        self.terms().idle_timeout.is_some_and(|limit| calls.idle_for() >= limit)
    }

    /// Looks at the guest for ever, while it has an idle timeout.
    pub(super) async fn look_on(&self) {
        let mut terms = self.terms.subscribe();
        // When it was last seen with no command at work, and its CPU time then.
        let mut quiet: Option<(Instant, Duration)> = None;
        loop {
            let Some(limit) = terms.borrow_and_update().idle_timeout else {
                quiet = None;
                terms.changed().await.expect("`self` holds the sender");
                continue;
            };
            let now = Instant::now();
            let activity = self.activity().await.filter(|activity| !activity.working);
            let used = activity.and_then(|it| it.cpu_time.unwrap_or_default().try_into().ok());
            let at_rest = quiet.zip(used).is_some_and(|((then, before), used): (_, Duration)| {
                used.saturating_sub(before) <= (now - then) / BUSY_SHARE
            });
            self.traffic.observe(now, !at_rest);
            quiet = used.map(|used| (now, used));
            let left = limit.saturating_sub(self.traffic.read(Calls::idle_for));
            sleep((left / 2).clamp(SHORTEST_LOOK, LONGEST_LOOK)).await;
        }
    }

    pub(super) async fn activity(&self) -> Option<Activity> {
        let mut agent = self.guest.agent();
        let answer = timeout(LONGEST_LOOK, agent.get_activity(GetActivityRequest {})).await;
        Some(answer.ok()?.ok()?.into_inner())
    }
}
