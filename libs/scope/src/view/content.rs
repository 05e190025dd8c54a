//! Opening, reading and writing files.
//!
//! The kernel asks nobody before it lets a mapping change a page, and every reader of that page would
//! then see the change. So a protected file that is still open for writing gets no pages: mappings of
//! it fault. Handles that can write bypass the kernel's cache, so they can still read such a file.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    sync::{Arc, atomic::Ordering},
};

use rustix::{
    fs::{self, FallocateFlags},
    io::{self, Errno},
};

use super::View;
use crate::{Outcome, guard::Bar};

/// How a handle's reads and writes reach the filter.
#[derive(Clone, Copy, PartialEq)]
pub enum Caching {
    Direct,
    Paged,
}

impl View {
    pub fn open(&self, inode: u64, writing: bool) -> Outcome<Caching> {
        let guard = self.guard();
        let has_writers = self.nodes().get(inode)?.writers > 0;
        let protected = self.judge(&guard, inode, |path, bar| {
            match bar {
                _ if self.reopening.load(Ordering::SeqCst) => {}
                // gVisor has one handle for all who have a file open. To read one that it has open
                // for writing, it asks for both.
                Some(bar) if has_writers && !bar.hides() => {}
                // On EACCES it would go on with two handles, and then keep writes in its own cache.
                _ if writing => self.unless(bar, "write", path).map_err(not_access)?,
                _ => self.unless(bar.filter(Bar::hides), "read", path)?,
            }
            Ok(bar.is_some())
        })?;
        let caching = self.add_handle(inode, self.file(&guard, inode)?, writing)?;
        Ok(if protected && has_writers { Caching::Direct } else { caching })
    }

    pub(super) fn add_handle(
        &self,
        inode: u64,
        file: Arc<File>,
        writing: bool,
    ) -> Outcome<Caching> {
        let mut nodes = self.nodes();
        let node = nodes.get(inode)?;
        node.file.get_or_insert(file);
        node.handles += 1;
        node.writers += u64::from(writing);
        Ok(if writing { Caching::Direct } else { Caching::Paged })
    }

    pub fn release(&self, inode: u64, writing: bool) -> Outcome<()> {
        let mut nodes = self.nodes();
        let node = nodes.get(inode)?;
        node.handles -= 1;
        node.writers -= u64::from(writing);
        let last = node.file.take_if(|_| node.handles == 0);
        // Closing a deleted file can take long.
        drop(nodes);
        drop(last);
        Ok(())
    }

    pub fn read(&self, inode: u64, offset: u64, size: usize, caching: Caching) -> Outcome<Vec<u8>> {
        let guard = self.guard();
        self.judge(&guard, inode, |path, bar| {
            self.unless(bar.filter(Bar::hides), "read", path)?;
            if caching == Caching::Direct {
                return Ok(());
            }
            let mut nodes = self.nodes();
            let node = nodes.get(inode)?;
            node.paged = true;
            self.unless(bar.filter(|_| node.writers > 0), "map", path)
        })?;
        let file = self.file(&guard, inode)?;
        drop(guard);
        let mut data = Vec::new();
        berth_sys::read::append_at(file, offset, size, &mut data)?;
        Ok(data)
    }

    pub fn write(&self, inode: u64, offset: u64, data: &[u8], caching: Caching) -> Outcome<usize> {
        let guard = self.guard();
        let allowed = self.may_change(&guard, inode, "write");
        let file = self.file(&guard, inode)?;
        match (caching, allowed) {
            (Caching::Direct, Ok(())) => io::pwrite(file, data, offset),
            (Caching::Paged, Ok(())) => file
                .write_all_at(data, offset)
                .map(|()| data.len())
                .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO)),
            // The page is about to be dropped. An error would go to some later, innocent call.
            (Caching::Paged, Err(Errno::ROFS | Errno::ACCESS)) => Ok(data.len()),
            (_, Err(error)) => Err(error),
        }
    }

    pub fn allocate(
        &self,
        inode: u64,
        flags: FallocateFlags,
        offset: u64,
        length: u64,
    ) -> Outcome<()> {
        let guard = self.guard();
        self.may_change(&guard, inode, "write")?;
        fs::fallocate(self.file(&guard, inode)?, flags, offset, length)
    }

    pub fn sync(&self, inode: u64, only_data: bool) -> Outcome<()> {
        let file = self.file(&self.guard(), inode)?;
        if only_data { fs::fdatasync(file) } else { fs::fsync(file) }
    }

    pub fn read_link(&self, inode: u64) -> Outcome<Vec<u8>> {
        let guard = self.guard();
        self.may_read(&guard, inode)?;
        Ok(fs::readlinkat(self.file(&guard, inode)?, "", Vec::new())?.into_bytes())
    }
}

fn not_access(error: Errno) -> Errno {
    if error == Errno::ACCESS { Errno::PERM } else { error }
}
