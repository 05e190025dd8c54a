//! Sandboxes on this host. A *run* is one sandbox from a start to the end of its processes.

mod contract;
mod guest;
mod recover;
mod run;
mod runs;
mod start;
mod stop;

pub use self::{
    run::{Identity, Run},
    runs::Runs,
    start::Launch,
    stop::Halt,
};
