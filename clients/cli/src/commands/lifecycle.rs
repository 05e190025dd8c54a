//! What Berth does with a sandbox unasked: the options that `sandbox create` and `update` share.

use anyhow::{Result, ensure};
use berth_api::Fault;
use berth_client::{Sandbox, SnapshotSchedule};
use clap::Args;

use crate::parse::{self, Period};

/// Its command must have a group named `change`.
#[derive(Args)]
pub struct Lifecycle {
    /// Pauses it once it has been idle for this long, or `never`; a command, file call or visit wakes it
    #[arg(long, value_name = "DURATION", value_parser = parse::period, group = "change")]
    idle: Option<Period>,
    /// Stops it this long from now, and this long after each later start, or `never`
    #[arg(long, value_name = "DURATION", value_parser = parse::period, group = "change")]
    time_limit: Option<Period>,
    /// Takes a snapshot this often if it has changed, or `never`
    #[arg(long, value_name = "DURATION", value_parser = parse::period, group = "change")]
    snapshot_every: Option<Period>,
    /// How many of those snapshots to keep [at first: 10]
    #[arg(long, value_name = "N", value_parser = parse::count, group = "change")]
    snapshot_keep: Option<u32>,
    /// Deletes those snapshots at this age, except the newest, or `never`
    #[arg(long, value_name = "DURATION", value_parser = parse::period, group = "change")]
    snapshot_keep_for: Option<Period>,
    /// Gives those snapshots its processes too
    #[arg(long, value_name = "BOOL", group = "change")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    snapshot_memory: Option<bool>,
}

impl Lifecycle {
    /// Sets on `sandbox` the options that were given, and names the fields that they changed. The
    /// schedule keeps whatever `old` has and no option replaces.
    pub fn apply(
        self,
        sandbox: &mut Sandbox,
        old: Option<SnapshotSchedule>,
    ) -> Result<Vec<&'static str>> {
        let mut fields = Vec::new();
        if let Some(Period(idle)) = self.idle {
            sandbox.idle_timeout = idle;
            fields.push("idle_timeout");
        }
        if let Some(Period(limit)) = self.time_limit {
            sandbox.time_limit = limit;
            fields.push("time_limit");
        }
        let detailed = self.snapshot_keep.is_some()
            || self.snapshot_keep_for.is_some()
            || self.snapshot_memory.is_some();
        if detailed || self.snapshot_every.is_some() {
            let old = old.unwrap_or_default();
            let schedule = SnapshotSchedule {
                interval: self.snapshot_every.map_or(old.interval, |every| every.0),
                keep_count: self.snapshot_keep.unwrap_or(old.keep_count),
                keep_age: self.snapshot_keep_for.map_or(old.keep_age, |age| age.0),
                memory: self.snapshot_memory.unwrap_or(old.memory),
            };
            let problem = "the other --snapshot options need a schedule: give --snapshot-every";
            let scheduled = schedule.interval.is_some();
            ensure!(scheduled || !detailed, Fault::invalid("snapshot_schedule", problem));
            sandbox.snapshot_schedule = scheduled.then_some(schedule);
            fields.push("snapshot_schedule");
        }
        Ok(fields)
    }
}
