//! The files that a guest has open.

use std::{collections::BTreeMap, os::fd::OwnedFd, sync::Arc};

use rustix::{fs::OFlags, io::Errno};

use crate::Outcome;

const MOST: usize = 1 << 17;

/// A node, and the number of one of its handles.
pub type Key = (u64, u64);

pub struct Handle {
    pub file: Arc<OwnedFd>,
    pub access: u32,
    /// Where it was when it was opened.
    pub path: Vec<u8>,
}

#[derive(Default)]
pub struct Handles {
    pub all: BTreeMap<Key, Handle>,
    pub last: u64,
}

impl Handle {
    pub fn writes(&self) -> bool {
        self.access != OFlags::RDONLY.bits()
    }
}

impl Handles {
    pub fn add(&mut self, node: u64, handle: Handle) -> Outcome<u64> {
        if self.all.len() >= MOST {
            return Err(Errno::NFILE);
        }
        self.last += 1;
        self.all.insert((node, self.last), handle);
        Ok(self.last)
    }

    pub fn file(&self, key: Key) -> Outcome<Arc<OwnedFd>> {
        self.all.get(&key).map(|handle| handle.file.clone()).ok_or(Errno::BADF)
    }

    pub fn of(&self, node: u64) -> impl Iterator<Item = &Handle> {
        self.all.range((node, 0)..=(node, u64::MAX)).map(|(_, handle)| handle)
    }
}
