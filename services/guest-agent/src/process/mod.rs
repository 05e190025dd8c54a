//! Commands: starting them, following them, and remembering them.

mod cgroups;
mod clock;
mod environment;
mod input;
mod launch;
mod reaper;
mod record;
mod sockets;
mod stdio;
mod supervise;
mod table;
mod tracer;

pub use self::{
    cgroups::Cgroups,
    environment::{Environment, Variables},
    launch::Launcher,
    reaper::Reaper,
    record::Process,
    table::{Held, Processes},
};
