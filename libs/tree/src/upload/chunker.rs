//! Cuts a file where its content says to, and leaves out holes and runs of zeros.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use fastcdc::v2020::{FastCDC, Normalization};
use rustix::{
    fs::{self, SeekFrom, Stat},
    io::Errno,
};

use crate::{Result, ZEROS, inode::CHUNK_BYTES, threads::Remote};

pub const SMALLEST: usize = 64 << 10;
const AVERAGE: usize = 256 << 10;
const READ_BYTES: u64 = 1 << 20;
/// Holes are kept to this precision.
const BLOCK: u64 = 4096;

/// Gives `emit` each chunk and its offset, in order.
pub fn chunks(
    remote: &Remote,
    file: &File,
    stat: &Stat,
    emit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let size = stat.st_size as u64;
    // Space that is reserved past the end can hide holes, so a large file is always asked.
    let dense = size <= READ_BYTES && stat.st_blocks as u64 * 512 >= size;
    let mut cutter = Cutter { seed: remote.reader.secrets.seed, start: 0, held: Vec::new(), emit };
    let mut buffer = vec![0; size.min(READ_BYTES) as usize];
    let mut at = 0;
    while at < size {
        let data = if dense { at..size } else { next_data(file, at..size)? };
        at = data.start;
        while at < data.end {
            let length = (data.end - at).min(READ_BYTES - at % READ_BYTES) as usize;
            let mut rest = &mut buffer[..length];
            file.read_exact_at(rest, at)?;
            remote.progress.advance(length)?;
            while !rest.is_empty() {
                let length = rest.len().min(ZEROS.len() - (at % ZEROS.len() as u64) as usize);
                let piece;
                (piece, rest) = rest.split_at_mut(length);
                if *piece != ZEROS[..length] {
                    cutter.push(at, piece)?;
                }
                at += length as u64;
            }
        }
    }
    cutter.cut(0)
}

/// The first data in `within`, or an empty range at its end.
fn next_data(file: &File, within: Range<u64>) -> Result<Range<u64>> {
    let data = match fs::seek(file, SeekFrom::Data(within.start)) {
        Ok(data) if data < within.end => data,
        Ok(_) | Err(Errno::NXIO) => return Ok(within.end..within.end),
        Err(errno) => return Err(errno.into()),
    };
    let hole = fs::seek(file, SeekFrom::Hole(data))?.max(data + 1);
    Ok((data / BLOCK * BLOCK).max(within.start)..hole.next_multiple_of(BLOCK).min(within.end))
}

struct Cutter<F> {
    seed: u64,
    /// The offset of `held` in the file.
    start: u64,
    held: Vec<u8>,
    emit: F,
}

impl<F: FnMut(u64, &[u8]) -> Result<()>> Cutter<F> {
    fn push(&mut self, offset: u64, piece: &[u8]) -> Result<()> {
        if offset != self.start + self.held.len() as u64 {
            self.cut(0)?;
            self.start = offset;
        }
        self.held.extend_from_slice(piece);
        if self.held.len() >= 3 * CHUNK_BYTES { self.cut(CHUNK_BYTES) } else { Ok(()) }
    }

    /// Emits chunks until at most `keep` bytes are held, which may yet be continued.
    fn cut(&mut self, keep: usize) -> Result<()> {
        let mut done = 0;
        while self.held.len() - done > keep {
            let rest = &self.held[done..];
            let length = if rest.len() <= SMALLEST {
                rest.len()
            } else {
                let level = Normalization::Level1;
                FastCDC::with_level_and_seed(rest, SMALLEST, AVERAGE, CHUNK_BYTES, level, self.seed)
                    .cut(0, rest.len())
                    .1
            };
            (self.emit)(self.start + done as u64, &rest[..length])?;
            done += length;
        }
        self.held.drain(..done);
        self.start += done as u64;
        Ok(())
    }
}
