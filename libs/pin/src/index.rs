//! Finding paths in a manifest. Keys and entries stay on disk, and memory holds 16 bytes for each.
//!
//! Sorted keys put all that is below a directory in one run. So a file or directory is the first
//! entry of its run and a depth, and nothing need be remembered of what has been looked up.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use bytes::Bytes;
use prost::Message;

use crate::Entry;

/// A key has at most 512 names.
const DEPTH_BITS: u32 = 10;

/// The first `depth` names in the key of an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub entry: usize,
    depth: usize,
}

impl Node {
    /// The root has the number 1.
    pub fn number(self) -> u64 {
        ((self.entry as u64) << DEPTH_BITS | self.depth as u64) + 1
    }

    pub fn numbered(number: u64) -> Self {
        let bits = number.saturating_sub(1) as usize;
        Self { entry: bits >> DEPTH_BITS, depth: bits % (1 << DEPTH_BITS) }
    }
}

pub struct Child {
    pub name: Vec<u8>,
    pub node: Node,
    pub is_directory: bool,
    /// Where its next sibling is to be looked for.
    pub next: usize,
}

/// Records of any length, in a file that has no name.
struct Column {
    file: File,
    ends: Vec<u64>,
}

impl Column {
    fn get(&self, at: usize) -> io::Result<Vec<u8>> {
        let end = *self.ends.get(at).ok_or(io::ErrorKind::NotFound)?;
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
        let mut record = vec![0; (end - start) as usize];
        self.file.read_exact_at(&mut record, start).map(|()| record)
    }
}

pub struct Index {
    keys: Column,
    entries: Column,
    pub size_bytes: u64,
}

impl Index {
    /// Leaves out the entries that no path can name.
    pub fn build(
        manifest: impl Iterator<Item = io::Result<Entry>>,
        directory: &Path,
    ) -> io::Result<Self> {
        let new =
            || io::Result::Ok((BufWriter::new(tempfile::tempfile_in(directory)?), Vec::new()));
        let (mut columns, mut size_bytes) = ([new()?, new()?], 0_u64);
        for entry in manifest {
            let entry = entry?;
            if !entry.is_path() {
                continue;
            }
            size_bytes = size_bytes.saturating_add(entry.size);
            for ((file, ends), record) in
                columns.iter_mut().zip([entry.key.as_bytes(), &entry.encode_to_vec()])
            {
                file.write_all(record)?;
                ends.push(ends.last().unwrap_or(&0) + record.len() as u64);
            }
        }
        let [keys, entries] =
            columns.map(|(file, ends)| io::Result::Ok(Column { file: file.into_inner()?, ends }));
        Ok(Self { keys: keys?, entries: entries?, size_bytes })
    }

    pub fn entry_count(&self) -> usize {
        self.keys.ends.len()
    }

    /// What it takes on disk.
    pub fn stored_bytes(&self) -> u64 {
        [&self.keys, &self.entries].iter().filter_map(|column| column.ends.last()).sum()
    }

    pub(crate) fn entry(&self, at: usize) -> io::Result<Entry> {
        Ok(Entry::decode(Bytes::from(self.entries.get(at)?))?)
    }

    /// With its last `/`, if the node is a directory.
    pub(crate) fn directory(&self, node: Node) -> io::Result<Option<Vec<u8>>> {
        let Some(slashes) = node.depth.checked_sub(1) else { return Ok(Some(Vec::new())) };
        let key = self.keys.get(node.entry)?;
        let end = (0..key.len()).filter(|&at| key[at] == b'/').nth(slashes);
        Ok(end.map(|end| key[..=end].to_vec()))
    }

    /// A directory hides a file of the same name.
    pub(crate) fn look_up(&self, parent: Node, name: &[u8]) -> io::Result<Option<Node>> {
        let Some(directory) = self.directory(parent)? else { return Ok(None) };
        let (path, depth) = ([&directory, name].concat(), parent.depth + 1);
        let file = self.seek(parent.entry, &path)?;
        let entry = match self.first_below(file, &path)? {
            None => self.key(file)?.filter(|key| *key == path).map(|_| file),
            below => below,
        };
        Ok(entry.map(|entry| Node { entry, depth }))
    }

    /// The first child of `parent`, whose path is `directory`, at or after the entry `from`.
    pub(crate) fn child(
        &self,
        parent: Node,
        directory: &[u8],
        from: usize,
    ) -> io::Result<Option<Child>> {
        for at in from.max(parent.entry).. {
            let Some(key) = self.key(at)?.filter(|key| key.starts_with(directory)) else { break };
            let (rest, node) =
                (&key[directory.len()..], Node { entry: at, depth: parent.depth + 1 });
            if let Some(slash) = rest.iter().position(|&byte| byte == b'/') {
                // `0` is the byte after `/`.
                let next = self.seek(at, &[directory, &rest[..slash], b"0"].concat())?;
                return Ok(Some(Child {
                    name: rest[..slash].into(),
                    node,
                    is_directory: true,
                    next,
                }));
            } else if !rest.is_empty() && self.first_below(at + 1, &key)?.is_none() {
                return Ok(Some(Child {
                    name: rest.into(),
                    node,
                    is_directory: false,
                    next: at + 1,
                }));
            }
        }
        Ok(None)
    }

    fn key(&self, at: usize) -> io::Result<Option<Vec<u8>>> {
        (at < self.entry_count()).then(|| self.keys.get(at)).transpose()
    }

    fn first_below(&self, from: usize, path: &[u8]) -> io::Result<Option<usize>> {
        let directory = [path, b"/"].concat();
        let at = self.seek(from, &directory)?;
        Ok(self.key(at)?.filter(|key| key.starts_with(&directory)).map(|_| at))
    }

    /// The first entry from `from` on whose key is not before `wanted`. It is usually near, so the
    /// steps start small.
    fn seek(&self, from: usize, wanted: &[u8]) -> io::Result<usize> {
        let is_before = |at| io::Result::Ok(self.key(at)?.is_some_and(|key| *key < *wanted));
        let (mut low, mut high, mut step) = (from, from, 1);
        while is_before(high)? {
            (low, high, step) = (high + 1, high + step, step * 4);
        }
        while low < high {
            let middle = low.midpoint(high);
            if is_before(middle)? { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }
}
