//! This host's side of the object store. The snapshot service decides what is uploaded and what
//! counts as durable; the host moves the bytes, and says when a volume has changed.
//!
//! Images and snapshots are fetched when a call needs them, and are a cache once they are durable.
//! A volume or root comes only by adoption.

mod adopt;
mod agent;
mod disown;
mod evict;
mod fetch;
mod notes;
mod point;
mod schedule;
mod timer;
mod transfer;
mod upload;

pub use self::{
    adopt::Adoption,
    disown::Disowning,
    evict::{Cache, Pin},
    schedule::{Timer, When},
    transfer::{Located, Transfers},
    upload::Upload,
};
