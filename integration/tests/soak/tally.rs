//! What was done, and which refusals a mishap excuses.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant, SystemTime},
};

use berth_client::{Fault, Reason};

use super::mishap::Mishap;

/// Each says that something is full, down or moving. Any other is a fault in Berth.
const EXCUSED: [Reason; 14] = [
    Reason::BucketUnavailable,
    Reason::Conflict,
    Reason::HostLost,
    Reason::MountFailed,
    Reason::NoAncestor,
    Reason::NoCapacity,
    Reason::NoSpace,
    Reason::NotDurable,
    Reason::NotReady,
    Reason::ProcessNotFound,
    Reason::SandboxNotRunning,
    Reason::SandboxPaused,
    Reason::SaveFailed,
    Reason::StoreFailed,
];

const AFTERMATH: Duration = Duration::from_secs(10);

type Span = (Mishap, SystemTime, Option<SystemTime>);
type Counts = RefCell<BTreeMap<String, u64>>;

pub struct Tally {
    start: Instant,
    spans: RefCell<Vec<Span>>,
    faults: Counts,
    succeeded: Counts,
    refused: Counts,
    /// The latest lines of what happened, for a failure to show.
    story: RefCell<Vec<String>>,
}

impl Default for Tally {
    fn default() -> Self {
        let (spans, faults, succeeded, refused, story) = <_>::default();
        Self { start: Instant::now(), spans, faults, succeeded, refused, story }
    }
}

impl Tally {
    pub fn tell(&self, line: fmt::Arguments) {
        const KEPT: usize = 400;
        let mut story = self.story.borrow_mut();
        story.push(format!("{:8.2} {line}", self.start.elapsed().as_secs_f64()));
        let surplus = story.len().saturating_sub(KEPT);
        story.drain(..surplus);
    }

    pub fn fault(&self, kind: Mishap, victim: &str) {
        self.spans.borrow_mut().push((kind, SystemTime::now(), None));
        self.tell(format_args!("FAULT {kind:?} {victim}"));
        add(&self.faults, kind);
    }

    /// The latest fault is over.
    pub fn mended(&self) {
        self.spans.borrow_mut().last_mut().unwrap().2 = Some(SystemTime::now() + AFTERMATH);
    }

    /// Whether a mishap of this kind was going on at `time`, or had just ended.
    pub fn was_there(&self, mishap: Mishap, time: SystemTime) -> bool {
        let covers = |&(kind, start, end): &Span| {
            kind == mishap && start <= time && end.is_none_or(|end| time <= end)
        };
        self.spans.borrow().iter().any(covers)
    }

    pub fn faults(&self) -> u64 {
        sum(&self.faults)
    }

    /// Counts a call, and fails the test if nothing excuses its refusal.
    pub fn call<T>(&self, kind: impl fmt::Debug, on: &str, result: &Result<T, Fault>) {
        self.tell(format_args!("{kind:?} {on}: {:?}", result.as_ref().err().map(Fault::to_string)));
        match result {
            Ok(_) => add(&self.succeeded, kind),
            Err(fault) if self.excuses(fault.reason) => add(&self.refused, fault.reason),
            Err(fault) => panic!("{kind:?} {on}: {fault:?}"),
        }
    }

    fn excuses(&self, reason: Reason) -> bool {
        let lately = |mishap| self.was_there(mishap, SystemTime::now());
        match reason {
            // The host may look for the cause when there is room again.
            Reason::StartFailed | Reason::MemoryUnusable => lately(Mishap::FillPool),
            // For a call that was on its way to the old disk.
            Reason::FilesMissing => lately(Mishap::DestroyHost),
            _ => EXCUSED.contains(&reason),
        }
    }

    /// A mesh that refuses everything loses nothing.
    pub fn assert_most_calls_succeeded(&self) {
        assert!(sum(&self.succeeded) > sum(&self.refused), "{self}");
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{self}", self.story.borrow().join("\n"));
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [&self.faults, &self.succeeded, &self.refused];
        for (counts, what) in parts.into_iter().zip(["faults", "calls succeeded", "were refused"]) {
            writeln!(f, "{} {what}: {:?}", sum(counts), counts.borrow())?;
        }
        write!(f, "in {:.0?}", self.start.elapsed())
    }
}

fn add(counts: &Counts, kind: impl fmt::Debug) {
    *counts.borrow_mut().entry(format!("{kind:?}")).or_default() += 1;
}

fn sum(counts: &Counts) -> u64 {
    counts.borrow().values().sum()
}
