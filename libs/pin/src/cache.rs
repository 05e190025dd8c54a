//! Blocks on disk, in one file that is written round and round: the oldest go first. It has no
//! name, so it ends with its process, and nothing in it is ever stale.

use std::{
    collections::{HashMap, VecDeque},
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use parking_lot::RwLock;

/// Bounds the memory that small blocks take.
const MOST_BLOCKS: usize = 400_000;

/// An entry, and one of its blocks.
pub(crate) type Block = (usize, u64);

pub struct Cache {
    file: File,
    capacity: u64,
    ring: RwLock<Ring>,
}

/// A position counts all that was ever written, and is in the file at its remainder.
#[derive(Default)]
struct Ring {
    head: u64,
    positions: HashMap<Block, u64>,
    oldest_first: VecDeque<Block>,
}

impl Cache {
    pub fn new(directory: &Path, capacity: u64) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(directory)?, capacity, ring: RwLock::default() })
    }

    pub(crate) fn has(&self, block: Block) -> bool {
        self.ring.read().positions.contains_key(&block)
    }

    /// `part` must be within the block.
    pub(crate) fn get(&self, block: Block, part: Range<u64>) -> Option<Vec<u8>> {
        let ring = self.ring.read();
        let at = ring.positions.get(&block)? % self.capacity + part.start;
        let mut data = vec![0; (part.end - part.start) as usize];
        self.file.read_exact_at(&mut data, at).ok().map(|()| data)
    }

    /// Does nothing if the disk refuses.
    pub(crate) fn put(&self, block: Block, data: &[u8]) {
        let (ring, length) = (&mut *self.ring.write(), data.len() as u64);
        if length > self.capacity || ring.positions.contains_key(&block) {
            return;
        }
        let fits = ring.head % self.capacity + length <= self.capacity;
        let start = if fits { ring.head } else { ring.head.next_multiple_of(self.capacity) };
        ring.head = start + length;
        while let Some(oldest) = ring.oldest_first.front()
            && (ring.positions[oldest] + self.capacity < ring.head
                || ring.positions.len() >= MOST_BLOCKS)
        {
            ring.positions.remove(oldest);
            ring.oldest_first.pop_front();
        }
        if self.file.write_all_at(data, start % self.capacity).is_ok() {
            ring.positions.insert(block, start);
            ring.oldest_first.push_back(block);
        }
    }
}
