//! Data mounts on a host. A [`Station`] serves one mount, or one pin of it, to all who have it.
//!
//! A live mount is two confined processes. Its *driver* has no network and no credential. It speaks
//! to the *helper*, which relays what is within the mount's prefix and signs it. For a pin there is
//! only the helper, which is then the filesystem too. Both are `berth-mount` when they start, and
//! both outlive the agent that started them.

mod accept;
mod copies;
mod driver;
mod helper;
mod launch;
mod measure;
mod plan;
mod station;
mod wire;

pub use self::{
    copies::serve as serve_copies,
    driver::{Driver, Invocation, Job, Programs, driver},
    launch::main,
    measure::Workload,
    plan::Plan,
    station::Station,
    wire::{Report, Terms, Unstored},
};
