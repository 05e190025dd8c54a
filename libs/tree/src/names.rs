//! The names in a directory on disk, sorted, in little more memory than their bytes.

use std::fs::File;

use rustix::fs::{FileType, RawDir};

use crate::{Error, Result};

/// The most for the names of one directory and of all those above it. Each counts for its length
/// and six bytes, so a million of the longest fit.
pub const NAME_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Names {
    /// For each name: its type, its length and its bytes.
    bytes: Vec<u8>,
    starts: Vec<u32>,
}

impl Names {
    /// Reads a directory that has not been read before, in at most `room` bytes.
    pub fn read(directory: &File, room: usize) -> Result<Self> {
        let (mut names, mut buffer) = (Self::default(), Vec::with_capacity(32 << 10));
        let mut entries = RawDir::new(directory, buffer.spare_capacity_mut());
        while let Some(entry) = entries.next().transpose()? {
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b"..") {
                continue;
            }
            let Ok(length) = u8::try_from(name.len()) else {
                return Err(Error::Limit("it has a name of over 255 bytes".into()));
            };
            names.starts.push(names.bytes.len() as u32);
            names.bytes.extend([(entry.file_type().as_raw_mode() >> 12) as u8, length]);
            names.bytes.extend_from_slice(name);
            if names.weight() > room {
                let problem = format!("its names and those above it take over {NAME_BYTES} bytes");
                return Err(Error::Limit(problem));
            }
        }
        names.starts.sort_unstable_by_key(|start| name_at(&names.bytes, *start));
        Ok(names)
    }

    pub fn weight(&self) -> usize {
        self.bytes.len() + 4 * self.starts.len()
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// How many names are at or before `last`.
    pub fn up_to(&self, last: &[u8]) -> usize {
        self.starts.partition_point(|start| name_at(&self.bytes, *start) <= last)
    }

    /// The type is unknown on some filesystems.
    pub fn get(&self, number: usize) -> (&[u8], FileType) {
        let start = self.starts[number];
        let kind = FileType::from_raw_mode(u32::from(self.bytes[start as usize]) << 12);
        (name_at(&self.bytes, start), kind)
    }
}

fn name_at(bytes: &[u8], start: u32) -> &[u8] {
    let start = start as usize + 2;
    &bytes[start..start + usize::from(bytes[start - 1])]
}
