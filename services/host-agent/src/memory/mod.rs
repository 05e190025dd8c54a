//! Saved memory: snapshots that have it, pauses, and bringing it back.
//!
//! Memory only ever meets the files of the instant that it was saved at. A snapshot's memory is
//! loaded over fresh copies of that snapshot's files. A pause's memory is removed, on disk, before
//! anything may change its sandbox's files.

pub mod image;
mod pause;
mod revive;
mod save;
mod snapshot;

pub use self::{
    pause::Pause,
    save::{Held, hold},
};
