//! The layout of one log: its newest bytes in memory, and the older ones in a row of files.
//!
//! What is kept has no holes. Each frame in a file is some data followed by its turns: the
//! positions at which it changes stream, starting from standard output. So memory does not grow
//! with how often a process changes stream.

use std::{collections::VecDeque, fs::File, io, ops::Range, os::unix::fs::FileExt};

use berth_api::{
    limits::CHUNK_BYTES,
    process::v1::{Output, output::Stream},
};
use rustix::buffer::spare_capacity;

type Turn = [u8; 4];

#[derive(Default)]
pub struct Log {
    segments: VecDeque<Segment>,
    tail: Vec<u8>,
    turns: Vec<Turn>,
    end: u64,
    /// The offset that each reader wants next.
    pub readers: Vec<u64>,
    pub closed: bool,
}

/// A file of frames, which is dropped whole.
pub struct Segment {
    file: File,
    frames: Vec<Frame>,
    /// The bytes that its frames fill.
    used: u64,
    /// The bytes that its file takes, which are more if it has been reused.
    size: u64,
}

struct Frame {
    offset: u64,
    position: u64,
    length: u32,
    turns: u32,
}

impl Segment {
    pub fn new(file: File) -> Self {
        Self { file, frames: Vec::new(), used: 0, size: 0 }
    }

    /// Writing over a file's pages costs far less than getting new ones.
    pub fn emptied(self) -> Self {
        Self { frames: Vec::new(), used: 0, ..self }
    }

    fn read(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut data = Vec::with_capacity(length);
        if length > 0
            && rustix::io::pread(&self.file, spare_capacity(&mut data), position)? < length
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        data.truncate(length);
        Ok(data)
    }
}

impl Log {
    pub fn range(&self) -> Range<u64> {
        self.start_of(0)..self.end
    }

    pub fn memory_bytes(&self) -> u64 {
        (self.tail.len() + self.turns.as_flattened().len()) as u64
    }

    pub fn spool_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    pub fn append(&mut self, stream: Stream, data: &[u8]) {
        if stream != stream_after(self.turns.len()) {
            self.turns.push((self.tail.len() as u32).to_ne_bytes());
        }
        self.tail.extend_from_slice(data);
        self.end += data.len() as u64;
    }

    /// Bytes of one stream from `offset`, which must be kept.
    pub fn read(&self, offset: u64) -> io::Result<Output> {
        let (stream, data) = if let Some(at) = offset.checked_sub(self.tail_start()) {
            let (stream, run) = run_at(at as usize, &self.turns, self.tail.len());
            (stream, self.tail[run].to_vec())
        } else {
            let segment = self.segments.partition_point(|s| s.frames[0].offset <= offset) - 1;
            let segment = &self.segments[segment];
            let frame = &segment.frames[segment.frames.partition_point(|f| f.offset <= offset) - 1];
            let turns = frame.turns as usize * size_of::<Turn>();
            let turns = segment.read(frame.position + u64::from(frame.length), turns)?;
            let at = (offset - frame.offset) as usize;
            let (stream, run) = run_at(at, turns.as_chunks().0, frame.length as usize);
            (stream, segment.read(frame.position + run.start as u64, run.len())?)
        };
        Ok(Output { stream: stream.into(), offset, data: data.into() })
    }

    pub fn detach(&mut self, offset: u64) {
        if let Some(index) = self.readers.iter().position(|&reader| reader == offset) {
            self.readers.swap_remove(index);
        }
    }

    /// Whether the newest segment has less than `size` in it.
    pub fn has_open_segment(&self, size: u64) -> bool {
        self.segments.back().is_some_and(|segment| segment.used < size)
    }

    /// Moves what is in memory to `fresh`, or else to the newest segment.
    pub fn spill(&mut self, mut fresh: Option<Segment>) -> io::Result<()> {
        let offset = self.tail_start();
        let segment = fresh.as_mut().or(self.segments.back_mut()).ok_or(io::ErrorKind::NotFound)?;
        let (position, length) = (segment.used, self.tail.len() as u32);
        let turns = self.turns.as_flattened();
        segment.file.write_all_at(&self.tail, position)?;
        segment.file.write_all_at(turns, position + u64::from(length))?;
        segment.frames.push(Frame { offset, position, length, turns: self.turns.len() as u32 });
        segment.used += u64::from(length) + turns.len() as u64;
        segment.size = segment.size.max(segment.used);
        self.segments.extend(fresh);
        (self.tail, self.turns) = Default::default();
        Ok(())
    }

    /// The bytes that would still be kept without the oldest segment, if there is one.
    pub fn kept_without_oldest(&self) -> Option<u64> {
        self.segments.front().map(|_| self.end - self.start_of(1))
    }

    pub fn can_drop_oldest(&self) -> bool {
        !self.segments.is_empty() && !self.owes(self.start_of(1))
    }

    pub fn drop_oldest(&mut self) -> Option<Segment> {
        self.can_drop_oldest().then(|| self.segments.pop_front())?
    }

    /// Drops all that is kept, unless the fastest reader still needs some.
    pub fn drop_all(&mut self) -> bool {
        let free = !self.owes(self.end);
        if free {
            (self.segments, self.tail, self.turns) = Default::default();
        }
        free
    }

    /// Whether the fastest reader waits for something that is kept before `offset`.
    fn owes(&self, offset: u64) -> bool {
        self.readers.iter().max().is_some_and(|next| (self.start_of(0)..offset).contains(next))
    }

    fn start_of(&self, segment: usize) -> u64 {
        self.segments.get(segment).map_or(self.tail_start(), |segment| segment.frames[0].offset)
    }

    fn tail_start(&self) -> u64 {
        self.end - self.tail.len() as u64
    }
}

/// The stream at position `at` of `length` bytes, and up to a chunk of it from there.
fn run_at(at: usize, turns: &[Turn], length: usize) -> (Stream, Range<usize>) {
    let position = |turn: &Turn| u32::from_ne_bytes(*turn) as usize;
    let passed = turns.partition_point(|turn| position(turn) <= at);
    (stream_after(passed), at..turns.get(passed).map_or(length, position).min(at + CHUNK_BYTES))
}

fn stream_after(turns: usize) -> Stream {
    if turns.is_multiple_of(2) { Stream::Stdout } else { Stream::Stderr }
}
