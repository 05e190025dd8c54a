//! What is fixed when an instance is created.

use berth_api::common::v1::Resources;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub cpus: f64,
    pub memory_bytes: u64,
    pub max_processes: u32,
    pub scratch_bytes: u64,
}

impl From<Resources> for Limits {
    fn from(resources: Resources) -> Self {
        let Resources { cpus, memory_bytes, max_processes, scratch_bytes, .. } = resources;
        Self { cpus, memory_bytes, max_processes, scratch_bytes }
    }
}

/// Memory loads only into the shape that saved it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub limits: Limits,
    /// The guest agent's digest.
    pub guest_agent: String,
    pub runtime_version: String,
    pub layout: u32,
}

/// How far a new instance is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It runs no guest, and can load saved memory.
    Created,
    /// Its guest agent runs, and waits to be told which sandbox it is.
    Booted,
}
