//! A sandbox's limits: their defaults and their bounds.

use berth_api::{
    Fault,
    common::v1::Resources,
    limits::{MIB, TIB, default_resources, size},
};
use berth_store::Result;

const CPUS: std::ops::RangeInclusive<f64> = 0.1..=1024.0;
const PROCESSES: std::ops::RangeInclusive<u32> = 1..=32_768;

/// For a host that has `cores`.
pub fn complete(asked: Resources, cores: u32) -> Result<Resources> {
    let usual = default_resources(cores);
    let cpus = if asked.cpus == 0.0 { usual.cpus } else { asked.cpus };
    if !CPUS.contains(&cpus) {
        let problem = format!("{cpus} is not between {} and {}", CPUS.start(), CPUS.end());
        return Err(Fault::invalid("cpus", problem).into());
    }
    let max_processes =
        if asked.max_processes == 0 { usual.max_processes } else { asked.max_processes };
    if !PROCESSES.contains(&max_processes) {
        let problem = format!("{max_processes} is more than {}", PROCESSES.end());
        return Err(Fault::invalid("max_processes", problem).into());
    }
    Ok(Resources {
        cpus,
        max_processes,
        memory_bytes: size(
            "memory_bytes",
            asked.memory_bytes,
            usual.memory_bytes,
            64 * MIB..=16 * TIB,
        )?,
        disk_bytes: size("disk_bytes", asked.disk_bytes, usual.disk_bytes, MIB..=64 * TIB)?,
        scratch_bytes: size("scratch_bytes", asked.scratch_bytes, usual.scratch_bytes, MIB..=TIB)?,
    })
}
