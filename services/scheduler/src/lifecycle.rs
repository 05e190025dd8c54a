//! What Berth does with a sandbox unasked: the settings, their defaults and their bounds.

use std::time::Duration;

use berth_api::{
    Fault,
    common::v1::{Lifecycle, Machine, SnapshotSchedule},
    limits::period,
};

const DEFAULT_KEPT: u32 = 10;
const MOST_KEPT: u32 = 1000;

/// New values for some of the settings. `Some(None)` clears one.
pub struct Change {
    pub idle_timeout: Option<Option<prost_types::Duration>>,
    pub time_limit: Option<Option<prost_types::Duration>>,
    pub snapshot_schedule: Option<Option<SnapshotSchedule>>,
}

impl Change {
    pub fn apply(&self, old: Option<Lifecycle>) -> Result<Option<Lifecycle>, Fault> {
        let old = old.unwrap_or_default();
        complete(Lifecycle {
            idle_timeout: self.idle_timeout.unwrap_or(old.idle_timeout),
            time_limit: self.time_limit.unwrap_or(old.time_limit),
            snapshot_schedule: self.snapshot_schedule.unwrap_or(old.snapshot_schedule),
        })
    }
}

/// Checks the settings, and leaves each that means "never" unset.
pub fn complete(asked: Lifecycle) -> Result<Option<Lifecycle>, Fault> {
    let schedule = asked.snapshot_schedule.filter(|it| *it != SnapshotSchedule::default());
    let lifecycle = Lifecycle {
        idle_timeout: checked("idle_timeout", asked.idle_timeout)?,
        time_limit: checked("time_limit", asked.time_limit)?,
        snapshot_schedule: schedule.map(complete_schedule).transpose()?,
    };
    Ok((lifecycle != Lifecycle::default()).then_some(lifecycle))
}

fn complete_schedule(asked: SnapshotSchedule) -> Result<SnapshotSchedule, Fault> {
    const INTERVAL: &str = "snapshot_schedule.interval";
    let interval = checked(INTERVAL, asked.interval)?;
    let keep_count = match asked.keep_count {
        0 => DEFAULT_KEPT,
        count @ 1..=MOST_KEPT => count,
        count => {
            let problem = format!("{count} is more than {MOST_KEPT}");
            return Err(Fault::invalid("snapshot_schedule.keep_count", problem));
        }
    };
    Ok(SnapshotSchedule {
        interval: Some(interval.ok_or_else(|| Fault::invalid(INTERVAL, "it is required"))?),
        keep_count,
        keep_age: checked("snapshot_schedule.keep_age", asked.keep_age)?,
        memory: asked.memory,
    })
}

fn checked(
    field: &str,
    asked: Option<prost_types::Duration>,
) -> Result<Option<prost_types::Duration>, Fault> {
    Ok(period(field, asked)?.and(asked))
}

/// The time limit and the time between snapshots, in seconds.
pub fn clocks(machine: &Machine) -> [Option<f64>; 2] {
    let lifecycle = machine.lifecycle.unwrap_or_default();
    [lifecycle.time_limit, lifecycle.snapshot_schedule.and_then(|schedule| schedule.interval)]
        .map(|period| Some(Duration::try_from(period?).ok()?.as_secs_f64()))
}
