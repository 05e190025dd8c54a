//! Which output is kept, and where, when all logs share one spool.
//!
//! Segments are unlinked files, so dropping one frees its room and nothing is left to clean up.

use std::{cmp::Reverse, collections::BTreeMap, fs::File, io};

use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};

use super::log::{Log, Segment};

/// All in bytes.
#[derive(Clone, Copy)]
pub struct Limits {
    /// What a log holds in memory before it spills.
    pub memory: u64,
    /// A segment takes no more frames once it is this large.
    pub segment: u64,
    /// What a log keeps at least, while the spool has room.
    pub kept: u64,
    /// The room in the spool.
    pub total: u64,
}

pub struct Store {
    directory: File,
    limits: Limits,
    /// Oldest first.
    logs: BTreeMap<u64, Log>,
    created: u64,
}

impl Store {
    pub fn new(directory: File, limits: Limits) -> Self {
        Self { directory, limits, logs: BTreeMap::new(), created: 0 }
    }

    pub fn create(&mut self) -> u64 {
        self.created += 1;
        self.logs.insert(self.created, Log::default());
        self.created
    }

    pub fn log(&mut self, id: u64) -> &mut Log {
        self.logs.get_mut(&id).expect("a log lasts as long as its handle")
    }

    pub fn remove(&mut self, id: u64) {
        self.logs.remove(&id);
    }

    pub fn spool_bytes(&self) -> u64 {
        self.logs.values().map(Log::spool_bytes).sum()
    }

    /// Brings a log's memory under the limit. False if that would take from its fastest reader.
    pub fn settle(&mut self, id: u64) -> bool {
        let bytes = self.log(id).memory_bytes();
        bytes < self.limits.memory
            || (self.make_room(bytes) && self.spill(id))
            || self.log(id).drop_all()
    }

    /// Takes from the oldest of the closed logs first, and then from the largest of the others.
    fn make_room(&mut self, bytes: u64) -> bool {
        while self.spool_bytes() + bytes > self.limits.total {
            let spare = self.logs.values_mut().filter(|log| log.can_drop_oldest());
            match spare.min_by_key(|log| (!log.closed).then(|| Reverse(log.spool_bytes()))) {
                Some(log) => drop(log.drop_oldest()),
                None => return false,
            }
        }
        true
    }

    fn spill(&mut self, id: u64) -> bool {
        let Limits { segment, kept, .. } = self.limits;
        let log = self.log(id);
        if log.has_open_segment(segment) {
            return log.spill(None).is_ok();
        }
        let mut surplus = None;
        while log.kept_without_oldest().is_some_and(|rest| rest >= kept) {
            surplus = log.drop_oldest();
            if surplus.is_none() {
                return false;
            }
        }
        let fresh = surplus.map_or_else(|| self.new_segment(), |old| Ok(old.emptied()));
        fresh.and_then(|fresh| self.log(id).spill(Some(fresh))).is_ok()
    }

    fn new_segment(&self) -> io::Result<Segment> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC;
        let file = openat(&self.directory, "segment", flags, Mode::RUSR | Mode::WUSR)?;
        unlinkat(&self.directory, "segment", AtFlags::empty())?;
        Ok(Segment::new(file.into()))
    }
}
