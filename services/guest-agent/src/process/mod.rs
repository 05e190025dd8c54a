//! Commands: starting them, following them, and remembering them.

mod cgroups;
mod clock;
mod environment;
mod input;
mod launch;
mod oom;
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
    oom::count_oom_kills,
    reaper::Reaper,
    record::Process,
    sockets::reset_outside_connections,
    table::{Held, Processes},
};
