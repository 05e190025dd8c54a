//! Opening, reading and writing files.

use std::{os::fd::OwnedFd, sync::Arc};

use berth_scope::PROTECTED;
use rustix::{
    fs::{self, FallocateFlags, FileType, OFlags, SeekFrom},
    io::{self, Errno},
};

use super::{
    Share,
    attributes::drop_ids,
    handles::{Handle, Key},
};
use crate::Outcome;

/// All of a guest's flags that matter here. It appends by itself.
pub(super) fn access(flags: OFlags) -> OFlags {
    flags & OFlags::RWMODE
}

/// Only a regular file is opened to be read or written. Should something else have taken its name, that
/// does not make the server wait.
pub(super) fn regular(open: impl FnOnce(OFlags) -> Outcome<OwnedFd>) -> Outcome<OwnedFd> {
    let file = open(OFlags::NONBLOCK | OFlags::NOCTTY)?;
    let is_regular = FileType::from_raw_mode(fs::fstat(&file)?.st_mode).is_file();
    if is_regular { Ok(file) } else { Err(Errno::STALE) }
}

impl Share {
    pub fn open(&self, node: u64, flags: OFlags, drops_ids: bool) -> Outcome<u64> {
        let wanted = access(flags) | (flags & OFlags::TRUNC);
        let file = match regular(|safely| self.open_node(node, wanted | safely)) {
            Err(Errno::NOENT) => self.open_deleted(node, wanted)?,
            opened => opened?,
        };
        if drops_ids {
            drop_ids(&file)?;
        }
        self.keep_open(node, file, flags)
    }

    /// The guest's kernel lets a mapping change a page unasked, and every reader would see that. So a
    /// file that a scope has come to protect is read only directly, until nothing has it open to write.
    pub fn has_no_pages(&self, node: u64) -> bool {
        let written =
            self.state().handles.of(node).find(|it| it.writes()).map(|it| it.file.clone());
        self.is_cached()
            && written.is_some_and(|file| fs::fgetxattr(file, PROTECTED, &mut [0_u8; 0]).is_ok())
    }

    /// As through /dev/fd. It can do no more than some handle of it can.
    fn open_deleted(&self, node: u64, flags: OFlags) -> Outcome<OwnedFd> {
        let will_do = |it: &&Handle| {
            [OFlags::RDWR, access(flags)].contains(&OFlags::from_bits_retain(it.access))
        };
        let open = self.state().handles.of(node).find(will_do).map(|it| it.file.clone());
        let file = io::fcntl_dupfd_cloexec(open.ok_or(Errno::NOENT)?, 0)?;
        flags.contains(OFlags::TRUNC).then(|| fs::ftruncate(&file, 0)).transpose().map(|_| file)
    }

    pub(super) fn keep_open(&self, node: u64, file: OwnedFd, flags: OFlags) -> Outcome<u64> {
        let (mut state, file) = (self.state(), file.into());
        let path = state.nodes.path(node).unwrap_or_default();
        state.handles.add(node, Handle { file, access: access(flags).bits(), path })
    }

    pub fn release(&self, key: Key) {
        // Closing can take long, so it comes after the lock has gone.
        let handle = self.state().handles.all.remove(&key);
        drop(handle);
    }

    /// A driver stores a file when it is closed, and only then says whether it could.
    pub fn flush(&self, key: Key) -> Outcome<()> {
        berth_sys::close::checked(io::fcntl_dupfd_cloexec(self.file(key)?, 0)?)
    }

    /// Adds to `data`.
    pub fn read(&self, key: Key, offset: u64, size: usize, data: &mut Vec<u8>) -> Outcome<()> {
        berth_sys::read::append_at(self.file(key)?, offset, size, data)
    }

    /// The guest takes a short write of a mapped page for a whole one, so this goes on while it can.
    pub fn write(&self, key: Key, offset: u64, data: &[u8], drops_ids: bool) -> Outcome<usize> {
        let (file, mut written) = (self.file(key)?, 0);
        if drops_ids {
            drop_ids(&file)?;
        }
        while written < data.len() {
            match io::pwrite(&file, &data[written..], offset.saturating_add(written as u64)) {
                Err(error) if written == 0 => return Err(error),
                Ok(0) | Err(_) => break,
                Ok(count) => written += count,
            }
        }
        Ok(written)
    }

    pub fn allocate(
        &self,
        key: Key,
        flags: FallocateFlags,
        offset: u64,
        length: u64,
    ) -> Outcome<()> {
        fs::fallocate(self.file(key)?, flags, offset, length)
    }

    pub fn seek(&self, key: Key, to: SeekFrom) -> Outcome<u64> {
        fs::seek(self.file(key)?, to)
    }

    pub fn sync(&self, key: Key, only_data: bool) -> Outcome<()> {
        if only_data { fs::fdatasync(self.file(key)?) } else { fs::fsync(self.file(key)?) }
    }

    pub fn sync_directory(&self, node: u64) -> Outcome<()> {
        fs::fsync(self.open_node(node, OFlags::DIRECTORY)?)
    }

    pub fn read_link(&self, node: u64) -> Outcome<Vec<u8>> {
        Ok(fs::readlinkat(self.open_node(node, OFlags::PATH)?, "", Vec::new())?.into_bytes())
    }

    pub(super) fn file(&self, key: Key) -> Outcome<Arc<OwnedFd>> {
        self.state().handles.file(key)
    }
}
