//! Durable trees of files in an object store, in the format of `docs/format.md`.
//!
//! A [`Bucket`] holds tenants' keys, and an [`Archive`] is one tenant's part of it. A tree never
//! changes, and a [`Root`] names it. Every byte is verified before it is returned or written.

mod blob;
mod browse;
mod bucket;
mod changes;
mod collect;
mod compare;
mod cursor;
mod digest;
mod error;
#[doc(hidden)]
pub mod fuzz;
mod index;
mod inode;
mod keys;
mod layout;
mod listing;
mod names;
mod node;
mod pack;
mod progress;
mod reader;
mod record;
mod replicate;
mod restore;
mod scrub;
#[cfg(test)]
mod tests;
mod threads;
mod upload;
mod wire;
mod xattrs;

use std::{fmt, sync::Arc};

use berth_keys::cipher;
pub use berth_keys::{MasterKeys, TenantKey};
use berth_objects::Store;
use uuid::Uuid;

pub use crate::{
    blob::Root,
    browse::{Entry, Kind},
    bucket::Bucket,
    changes::Changes,
    collect::{Collected, Packs},
    compare::{Difference, Selection},
    error::{Error, Result},
    index::Index,
    progress::Progress,
    record::Record,
    replicate::Blobs,
    scrub::{Damage, Scrubber},
};
use crate::{keys::Secrets, layout::Layout, reader::Reader};

/// An aligned run of this many zeros is stored as a hole.
static ZEROS: [u8; 64 << 10] = [0; _];

/// One tenant's trees and records. Clones share a cache of at most 32 MiB.
#[derive(Clone)]
pub struct Archive {
    reader: Reader,
}

impl Archive {
    pub fn new(store: Arc<dyn Store>, tenant: Uuid, key: TenantKey) -> Self {
        Self { reader: Reader::new(store, Layout(tenant), Arc::new(Secrets::new(&key))) }
    }
}

impl fmt::Debug for Archive {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Archive({})", self.reader.layout.0)
    }
}
