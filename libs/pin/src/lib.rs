//! Pins. A *manifest* records every object under a prefix, an [`Index`] finds paths in one, and
//! [`Pinned`] is the read-only filesystem that shows it.
//!
//! Objects are read in *blocks*. A pin that has copies keeps each block in Berth's own store.

mod cache;
mod copies;
mod fuse;
mod index;
mod manifest;
mod reader;
#[cfg(test)]
mod tests;

pub use self::{
    cache::Cache,
    copies::{BlockId, Copies},
    fuse::Pinned,
    index::Index,
    manifest::{Entry, MOST_OBJECTS, Manifest, Summary, Writer},
    reader::{Origin, Reader},
};

/// This is part of the stored format.
pub const BLOCK_BYTES: u64 = 1 << 20;
