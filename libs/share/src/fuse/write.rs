//! Putting replies and notifications together.

use berth_vsock::DATA_BYTES;
use bytes::BufMut;
use rustix::{fs::StatVfs, io::Errno};

use crate::{
    Outcome,
    share::{Entry, Listed, Stale},
};

const HEADER_BYTES: usize = 16;
const ENTRY_BYTES: usize = 128;
const DIRENT_BYTES: usize = 24;
/// Every change to a cached share comes from the guest, or is told to it.
const KEEP_SECONDS: u64 = 10 * 365 * 24 * 3600;

const ASYNC_READ: u32 = 1;
const ATOMIC_O_TRUNC: u32 = 1 << 3;
const BIG_WRITES: u32 = 1 << 5;
const DO_READDIRPLUS: u32 = 1 << 13;
const PARALLEL_DIROPS: u32 = 1 << 18;
const MAX_PAGES: u32 = 1 << 22;
const CACHE_SYMLINKS: u32 = 1 << 23;
const HANDLE_KILLPRIV_V2: u32 = 1 << 28;
/// With no limit the kernel keeps its requests in one queue, in order, which a guest's hold relies on.
const BACKGROUND_REQUESTS: u16 = u16::MAX;
/// Past so many of those, it stops reading ahead.
const CONGESTION: u16 = 64;

const DIRECT_IO: u64 = 1;
const KEEP_CACHE: u64 = 1 << 1;
const NOFLUSH: u64 = 1 << 5;

const NOTIFY_INVAL_INODE: i32 = 2;
const NOTIFY_INVAL_ENTRY: i32 = 3;

pub struct Writer {
    pub bytes: Vec<u8>,
    cached: bool,
}

impl Writer {
    pub fn new(cached: bool) -> Self {
        Self { bytes: Vec::new(), cached }
    }

    /// Adds what `fill` writes, or its error.
    pub fn reply(&mut self, unique: u64, fill: impl FnOnce(&mut Self) -> Outcome<()>) {
        self.message(unique, |out| fill(out).map_or_else(|error| -error.raw_os_error(), |()| 0));
    }

    pub fn notify(&mut self, stale: &Stale) {
        self.message(0, |out| match stale {
            Stale::Node(node) => {
                out.longs([*node, 0, 0]);
                NOTIFY_INVAL_INODE
            }
            Stale::Name(name) => {
                out.longs([name.parent, name.last.len() as u64]);
                out.bytes.extend(name.last.iter().chain([&0]));
                NOTIFY_INVAL_ENTRY
            }
        });
    }

    fn message(&mut self, unique: u64, fill: impl FnOnce(&mut Self) -> i32) {
        let start = self.bytes.len();
        self.longs([0, unique]);
        let code = fill(self);
        if code < 0 {
            self.bytes.truncate(start + HEADER_BYTES);
        }
        let mut header = &mut self.bytes[start..];
        header.put_u32_le(header.len() as u32);
        header.put_i32_le(code);
    }

    /// There is no write-back cache: a write returns once the host has it, or has refused it.
    pub fn init(&mut self, read_ahead: u32, offered: u32) {
        let always = ASYNC_READ
            | ATOMIC_O_TRUNC
            | BIG_WRITES
            | PARALLEL_DIROPS
            | MAX_PAGES
            | HANDLE_KILLPRIV_V2;
        let wanted = always | if self.cached { DO_READDIRPLUS | CACHE_SYMLINKS } else { 0 };
        self.words([7, 31, read_ahead, offered & wanted]);
        self.bytes.extend([BACKGROUND_REQUESTS, CONGESTION].map(u16::to_le_bytes).concat());
        self.words([DATA_BYTES as u32, 1, (DATA_BYTES / 4096) as u32]);
        self.words([0; 8]);
    }

    pub fn entry(&mut self, entry: &Entry) {
        self.longs([entry.node, 0, self.keep(), self.keep(), 0]);
        self.stat(entry);
    }

    pub fn attributes(&mut self, entry: &Entry) {
        self.longs([self.keep(), 0]);
        self.stat(entry);
    }

    /// A file that changes behind the guest becomes another node, so its pages can always be kept.
    pub fn opened(&mut self, handle: u64, direct: bool) {
        self.longs([
            handle,
            if direct { DIRECT_IO } else { KEEP_CACHE } | if self.cached { NOFLUSH } else { 0 },
        ]);
    }

    pub fn absent(&mut self) {
        self.longs([0, 0, self.keep()]);
        self.bytes.put_bytes(0, ENTRY_BYTES - 24);
    }

    pub fn space(&mut self, it: &StatVfs) {
        self.longs([it.f_blocks, it.f_bfree, it.f_bavail, it.f_files, it.f_ffree]);
        self.words([it.f_bsize as u32, it.f_namemax as u32, it.f_frsize as u32]);
        self.words([0; 7]);
    }

    /// Adds the entries after `offset` that fit in `room`. With `find`, each is looked up too.
    pub fn listing(
        &mut self,
        listing: &[Listed],
        offset: u64,
        room: usize,
        find: Option<impl Fn(&[u8]) -> Outcome<Entry>>,
    ) {
        let end = self.bytes.len() + room;
        for listed in &listing[listing.partition_point(|listed| listed.offset <= offset)..] {
            let name = &listed.name[..];
            let padded = name.len().next_multiple_of(8);
            let extra = if find.is_some() { ENTRY_BYTES } else { 0 };
            if self.bytes.len() + extra + DIRENT_BYTES + padded > end {
                return;
            }
            let found =
                find.as_ref().filter(|_| !matches!(name, b"." | b"..")).map(|find| find(name));
            let inode = match found {
                Some(Ok(entry)) => {
                    self.entry(&entry);
                    entry.stat.st_ino
                }
                Some(Err(Errno::NOENT)) => continue,
                // With no node, the guest looks it up by itself if it wants to.
                _ => {
                    self.bytes.put_bytes(0, extra);
                    u64::MAX
                }
            };
            self.longs([inode, listed.offset]);
            self.words([name.len() as u32, listed.kind >> 12]);
            self.bytes.put_slice(name);
            self.bytes.put_bytes(0, padded - name.len());
        }
    }

    fn stat(&mut self, Entry { stat: it, .. }: &Entry) {
        self.longs([it.st_ino, it.st_size as u64, it.st_blocks as u64]);
        self.longs([it.st_atime, it.st_mtime, it.st_ctime].map(|seconds| seconds as u64));
        self.words([it.st_atime_nsec, it.st_mtime_nsec, it.st_ctime_nsec].map(|part| part as u32));
        self.words([it.st_mode, it.st_nlink as _, it.st_uid, it.st_gid, it.st_rdev as u32]);
        self.words([it.st_blksize as u32, 0]);
    }

    fn keep(&self) -> u64 {
        if self.cached { KEEP_SECONDS } else { 0 }
    }

    fn longs<const N: usize>(&mut self, values: [u64; N]) {
        values.into_iter().for_each(|value| self.bytes.put_u64_le(value));
    }

    fn words<const N: usize>(&mut self, values: [u32; N]) {
        values.into_iter().for_each(|value| self.bytes.put_u32_le(value));
    }
}
