//! Waiting until nothing of one sample is left to disturb the next.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_runtime::Instance;
use tokio::time::sleep;

/// Longer than a host waits before it begins a refill.
const WINDOW: Duration = Duration::from_millis(150);
/// Of one core, with waiting for the disk counted as work. A gVisor instance polls even when it is
/// idle, so the spares and a benchmark's own sandboxes use about half of this.
const QUIET: f64 = 0.5;
/// A machine that has other work is measured as it is.
const QUIET_PATIENCE: Duration = Duration::from_secs(2);
const REFILL_PATIENCE: Duration = Duration::from_mins(1);

pub const SPARES: [&str; 2] = ["booted", "created"];

/// A host's spares of one of the kinds in [`SPARES`] that are ready.
pub fn spares(host: &Path, kind: &str) -> Result<Vec<Instance>> {
    let mut instances = Instance::all(host)?;
    instances.retain(|instance| {
        fs::read_to_string(instance.directory.join("spare")).is_ok_and(|text| text.trim() == kind)
    });
    Ok(instances)
}

/// Waits until a host has `count` spares of each kind.
pub async fn refilled(host: &Path, count: usize) -> Result<()> {
    let start = Instant::now();
    for kind in SPARES {
        while spares(host, kind)?.len() < count {
            ensure!(start.elapsed() < REFILL_PATIENCE, "the host has too few {kind} spares");
            sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}

/// Waits until the machine has been all but idle for a moment.
pub async fn machine() -> Result<()> {
    let (start, tick) = (Instant::now(), rustix::param::clock_ticks_per_second() as f64);
    loop {
        let before = busy_ticks()?;
        sleep(WINDOW).await;
        let cores = busy_ticks()?.saturating_sub(before) as f64 / tick / WINDOW.as_secs_f64();
        if cores < QUIET || start.elapsed() > QUIET_PATIENCE {
            return Ok(());
        }
    }
}

fn busy_ticks() -> Result<u64> {
    const IDLE: usize = 3;
    let stat = fs::read_to_string("/proc/stat")?;
    let all = stat.lines().find_map(|line| line.strip_prefix("cpu ")).context("no CPU times")?;
    // User, nice, system, idle, iowait, irq and softirq. What follows is not this machine's work.
    let times = all.split_whitespace().take(7).enumerate().filter(|&(column, _)| column != IDLE);
    times.map(|(_, ticks)| Ok(ticks.parse::<u64>()?)).sum()
}
