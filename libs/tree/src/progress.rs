use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use crate::{Error, Result};

/// How far an upload or a restore is, and the way to end it.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    pub(crate) moved: Arc<AtomicU64>,
    cancelled: AtomicBool,
}

impl Progress {
    /// File content read or written.
    pub fn done_bytes(&self) -> u64 {
        self.done.load(Relaxed)
    }

    /// Bytes sent to the store or fetched from it.
    pub fn moved_bytes(&self) -> u64 {
        self.moved.load(Relaxed)
    }

    /// Makes the work end soon, with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub(crate) fn advance(&self, bytes: usize) -> Result<()> {
        self.done.fetch_add(bytes as u64, Relaxed);
        self.check()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
