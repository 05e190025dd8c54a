//! Commands: starting them, following them, and remembering them.

mod cgroups;
mod environment;
mod input;
mod launch;
mod reaper;
mod record;
mod stdio;
mod supervise;
mod table;

pub use self::{
    cgroups::Cgroups, environment::Environment, launch::Launcher, reaper::Reaper, record::Process,
    table::Processes,
};
