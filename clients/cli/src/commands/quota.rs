//! A tenant's quota, for `tenant create` and `tenant update`.

use berth_client::Quota;
use clap::Args;

use crate::parse::{self, or_none};

/// Its command must have a group named `change`.
#[derive(Args)]
pub struct QuotaEdits {
    /// Sandboxes in any state, or `none`
    #[arg(long, value_name = "N", value_parser = or_none(parse::count), group = "change")]
    max_sandboxes: Option<u32>,
    /// The cores of all that are neither stopped nor paused, or `none`
    #[arg(long, value_name = "N", value_parser = or_none(parse::cpus), group = "change")]
    max_cpus: Option<f64>,
    /// The memory of all that are neither stopped nor paused, or `none`
    #[arg(long, value_name = "SIZE", value_parser = or_none(parse::size), group = "change")]
    max_memory: Option<u64>,
    /// Calls and preview requests a second at each gateway, or `none`
    #[arg(long, value_name = "N", value_parser = or_none(parse::count), group = "change")]
    max_rate: Option<u32>,
}

impl QuotaEdits {
    /// The whole new quota, if any part of it was given.
    pub fn apply(self, old: Option<Quota>) -> Option<Quota> {
        let Self { max_sandboxes, max_cpus, max_memory, max_rate } = self;
        let old = old.unwrap_or_default();
        let given = (max_sandboxes, max_cpus, max_memory, max_rate) != (None, None, None, None);
        given.then_some(Quota {
            sandboxes: max_sandboxes.unwrap_or(old.sandboxes),
            cpus: max_cpus.unwrap_or(old.cpus),
            memory_bytes: max_memory.unwrap_or(old.memory_bytes),
            requests_per_second: max_rate.unwrap_or(old.requests_per_second),
        })
    }
}
