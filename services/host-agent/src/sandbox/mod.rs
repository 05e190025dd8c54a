//! Sandboxes on this host. A *run* is one sandbox from a start or a revival to the end of its
//! runtime. A *spare* is a runtime that is not yet any sandbox's.

pub mod contract;
mod idle;
mod launch;
mod mark;
mod record;
mod recover;
mod run;
mod runs;
mod scratch;
mod spare;
mod spares;
mod start;
mod stop;
mod traffic;

pub use self::{
    contract::Incarnation,
    launch::Launch,
    record::{Identity, Record, Terms},
    run::Run,
    runs::Runs,
    spare::Spare,
    spares::Spares,
    stop::Halt,
    traffic::{Pass, Shut},
};
