//! Files of the sandbox, handled as root. What is made belongs to the image's user.
//!
//! An upload is gathered under a temporary name on its target's filesystem and then renamed, so one
//! that is cut changes nothing. Only a sandbox that stops in the middle leaves that name behind.

mod entries;
mod path;
mod read;
mod tree;
mod watch;
mod write;

use std::sync::Arc;

use berth_api::{Fault, Reason};
use bytes::Bytes;
use futures::Stream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::{
    entries::{list, remove, rename, stat},
    path::{WORKSPACE, require, resolve, show},
    read::{open_regular, read},
};

/// Directories being read or written whole at once. Each keeps a thread.
const TREES: usize = 32;
const WATCHES: usize = 128;
const TEMPORARY_PREFIX: &str = ".berth-upload-";

/// The pieces of an upload. It ends with an error unless the sender finished it.
pub trait Upload: Stream<Item = Result<Bytes, Fault>> + Send + Unpin + 'static {}

impl<T: Stream<Item = Result<Bytes, Fault>> + Send + Unpin + 'static> Upload for T {}

pub struct Files {
    image_user: Arc<str>,
    trees: Slots,
    watches: Slots,
}

impl Files {
    pub fn new(image_user: String) -> Self {
        Self {
            image_user: image_user.into(),
            trees: Slots::new(TREES, "directory transfers"),
            watches: Slots::new(WATCHES, "watches"),
        }
    }
}

struct Slots {
    free: Arc<Semaphore>,
    limit: usize,
    what: &'static str,
}

impl Slots {
    fn new(limit: usize, what: &'static str) -> Self {
        Self { free: Arc::new(Semaphore::new(limit)), limit, what }
    }

    fn take(&self) -> Result<OwnedSemaphorePermit, Fault> {
        let Self { free, limit, what } = self;
        free.clone().try_acquire_owned().map_err(|_| {
            Reason::LimitExceeded.because(format!("the sandbox is at its limit of {limit} {what}"))
        })
    }
}

#[cfg(test)]
mod tests;
