//! A sandbox's limits: their defaults, their bounds, and whether a host can meet them.

use berth_api::{
    Fault,
    common::v1::Resources,
    limits::{GIB, MIB, TIB, size},
};
use berth_store::Result;

use crate::{error::Refusal, store::hosts::Host};

const CPUS: std::ops::RangeInclusive<f64> = 0.1..=1024.0;
const PROCESSES: std::ops::RangeInclusive<u32> = 1..=32_768;

pub fn complete(asked: Resources, host: &Host) -> Result<Resources> {
    let cpus = if asked.cpus == 0.0 { f64::from(host.cpus.min(2)) } else { asked.cpus };
    if !CPUS.contains(&cpus) {
        let problem = format!("{cpus} is not between {} and {}", CPUS.start(), CPUS.end());
        return Err(Fault::invalid("cpus", problem).into());
    }
    let max_processes = if asked.max_processes == 0 { 1024 } else { asked.max_processes };
    if !PROCESSES.contains(&max_processes) {
        let problem = format!("{max_processes} is more than {}", PROCESSES.end());
        return Err(Fault::invalid("max_processes", problem).into());
    }
    let resources = Resources {
        cpus,
        max_processes,
        memory_bytes: size("memory_bytes", asked.memory_bytes, 2 * GIB, 64 * MIB..=16 * TIB)?,
        disk_bytes: size("disk_bytes", asked.disk_bytes, 10 * GIB, MIB..=64 * TIB)?,
        scratch_bytes: size("scratch_bytes", asked.scratch_bytes, 4 * GIB, MIB..=TIB)?,
    };
    let has = if cpus > f64::from(host.cpus) {
        format!("{} cores", host.cpus)
    } else if resources.memory_bytes > host.memory_bytes {
        format!("{} MiB of memory", host.memory_bytes / MIB)
    } else {
        return Ok(resources);
    };
    Err(Refusal::HostTooSmall { host: host.id.clone(), has }.into())
}
