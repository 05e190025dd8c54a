//! The output of processes: one ordered log for each, with any number of readers.
//!
//! A log's fastest reader never loses a byte: its writer waits instead. Nothing else makes a writer
//! wait. A reader that falls behind what is kept gets OUTPUT_EXPIRED, and never a gap.

mod log;
mod store;

use std::{
    fs::File,
    io,
    ops::Range,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use berth_api::{
    Fault, Reason,
    limits::{GIB, KIB, MIB},
    process::v1::{Output, output::Stream},
};
use tokio::sync::Notify;

use self::store::{Limits, Store};
use crate::task::lock;

/// The room that all logs share.
pub struct Spool(Arc<Mutex<Store>>);

impl Spool {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let limits = Limits {
            memory: 16 * KIB,
            segment: 4 * MIB,
            kept: 256 * MIB,
            // The rest of the spool is for the filesystem's rounding.
            total: GIB - 16 * MIB,
        };
        Ok(Self(Arc::new(Mutex::new(Store::new(File::open(directory)?, limits)))))
    }

    pub fn new_log(&self) -> Arc<Log> {
        let id = lock(&self.0).create();
        Arc::new(Log { store: self.0.clone(), id, grew: Notify::new(), read: Notify::new() })
    }
}

/// One process's output. It is freed when it and its readers have been dropped.
pub struct Log {
    store: Arc<Mutex<Store>>,
    id: u64,
    grew: Notify,
    /// A reader came, went or advanced.
    read: Notify,
}

impl Log {
    /// Waits until more may be appended.
    pub async fn room(&self) {
        self.until(|store| store.settle(self.id)).await;
    }

    /// Always takes the data. Memory is bounded because writers wait for [`Self::room`].
    pub fn append(&self, stream: Stream, data: &[u8]) {
        self.store().log(self.id).append(stream, data);
        self.grew.notify_waiters();
    }

    pub fn close(&self) {
        let mut store = self.store();
        store.log(self.id).closed = true;
        store.settle(self.id);
        self.grew.notify_waiters();
    }

    /// The offsets of what is kept.
    pub fn range(&self) -> Range<u64> {
        self.store().log(self.id).range()
    }

    /// Waits until the log has a reader, or until it has none.
    pub async fn until_attached(&self, wanted: bool) {
        self.until(|store| store.log(self.id).readers.is_empty() != wanted).await;
    }

    /// Reads from `offset`, or else from the oldest byte that is kept.
    pub fn attach(self: &Arc<Self>, offset: Option<u64>) -> Result<Reader, Fault> {
        let kept = self.range();
        let offset = offset.unwrap_or(kept.start);
        if offset < kept.start {
            return Err(expired(kept.start));
        } else if offset > kept.end {
            return Err(Fault::invalid("offset", format!("the output ends at {}", kept.end)));
        }
        self.store().log(self.id).readers.push(offset);
        self.read.notify_waiters();
        Ok(Reader { log: self.clone(), offset })
    }

    async fn until(&self, ready: impl Fn(&mut Store) -> bool) {
        loop {
            let read = self.read.notified();
            if ready(&mut self.store()) {
                return;
            }
            read.await;
        }
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        lock(&self.store)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.store().remove(self.id);
    }
}

pub struct Reader {
    log: Arc<Log>,
    offset: u64,
}

impl Reader {
    /// The next piece, or `None` after the last of a closed log.
    pub async fn next(&mut self) -> Result<Option<Output>, Fault> {
        loop {
            let grew = self.log.grew.notified();
            {
                let mut store = self.log.store();
                let log = store.log(self.log.id);
                let kept = log.range();
                if self.offset < kept.start {
                    return Err(expired(kept.start));
                } else if self.offset < kept.end {
                    let output = log.read(self.offset).map_err(|error| {
                        Reason::Internal.because(format!("cannot read the output: {error}"))
                    })?;
                    log.detach(self.offset);
                    self.offset += output.data.len() as u64;
                    log.readers.push(self.offset);
                    self.log.read.notify_waiters();
                    return Ok(Some(output));
                } else if log.closed {
                    return Ok(None);
                }
            }
            grew.await;
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut store = self.log.store();
        store.log(self.log.id).detach(self.offset);
        // A closed log has no writer to clear out what was held in memory for this reader.
        store.settle(self.log.id);
        self.log.read.notify_waiters();
    }
}

fn expired(start: u64) -> Fault {
    Reason::OutputExpired
        .because(format!("the output before offset {start} is no longer kept"))
        .with("output_start", start)
}

#[cfg(test)]
mod tests;
