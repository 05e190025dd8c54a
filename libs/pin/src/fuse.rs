//! The FUSE protocol. Nothing in a pin changes, so the kernel may keep all that it is told, and need
//! not even say when a file is opened.

use std::{
    ffi::OsStr,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, UNIX_EPOCH},
};

use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectoryPlus, ReplyEntry,
    ReplyOpen, ReplyStatfs, Request, Session, SessionACL,
};

use crate::{BLOCK_BYTES, Reader, index::Node};

const KEEP: Duration = Duration::from_secs(365 * 24 * 3600);
const GENERATION: Generation = Generation(0);
const THREADS: usize = 2;
const READS_AT_ONCE: u16 = 64;
const SECTOR_BYTES: u64 = 512;
/// A listing's offsets are those of entries, after `.` and `..`.
const DOTS: u64 = 2;

pub struct Pinned(pub Arc<Reader>);

impl Pinned {
    /// Serves a FUSE device until its mount is gone.
    pub fn serve(self, device: OwnedFd) -> io::Result<()> {
        let mut config = Config::default();
        config.n_threads = Some(THREADS);
        Session::from_fd(self, device, SessionACL::All, config)?.run()
    }

    fn describe(&self, node: Node) -> io::Result<FileAttr> {
        self.attributes(node, self.0.index.directory(node)?.is_some())
    }

    fn attributes(&self, node: Node, is_directory: bool) -> io::Result<FileAttr> {
        let (kind, perm, size, modified) = if is_directory {
            (FileType::Directory, 0o555, 0, 0)
        } else {
            let entry = self.0.index.entry(node.entry)?;
            (FileType::RegularFile, 0o444, entry.size, entry.modified)
        };
        let time = UNIX_EPOCH + Duration::from_secs(modified);
        Ok(FileAttr {
            ino: INodeNo(node.number()),
            size,
            blocks: size.div_ceil(SECTOR_BYTES),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind,
            perm,
            // For a directory, this says that its subdirectories are not counted.
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: BLOCK_BYTES as u32,
            flags: 0,
        })
    }

    fn list(&self, parent: Node, offset: u64, reply: &mut ReplyDirectoryPlus) -> io::Result<()> {
        let index = &self.0.index;
        let directory = index.directory(parent)?.ok_or(io::ErrorKind::NotADirectory)?;
        let mut is_full = |next, name: &[u8], about: FileAttr| {
            reply.add(about.ino, next, OsStr::from_bytes(name), &KEEP, &about, GENERATION)
        };
        for dots in offset + 1..=DOTS {
            if is_full(dots, &b".."[..dots as usize], self.attributes(parent, true)?) {
                return Ok(());
            }
        }
        let mut from = offset.saturating_sub(DOTS) as usize;
        while let Some(child) = index.child(parent, &directory, from)?
            && !is_full(
                child.next as u64 + DOTS,
                &child.name,
                self.attributes(child.node, child.is_directory)?,
            )
        {
            from = child.next;
        }
        Ok(())
    }
}

impl Filesystem for Pinned {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let needed = InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_NO_OPEN_SUPPORT
            | InitFlags::FUSE_NO_OPENDIR_SUPPORT
            | InitFlags::FUSE_PARALLEL_DIROPS;
        config
            .add_capabilities(needed)
            .map_err(|_| io::Error::other("this kernel's FUSE is too old"))?;
        // It bounds reads too.
        config.set_max_write(BLOCK_BYTES as u32).ok();
        config.set_max_background(READS_AT_ONCE).ok();
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.0.index.look_up(Node::numbered(parent.0), name.as_bytes());
        match found.and_then(|node| node.map(|node| self.describe(node)).transpose()) {
            Ok(Some(about)) => reply.entry(&KEEP, &about, GENERATION),
            Ok(None) => reply.error(Errno::ENOENT),
            Err(_) => reply.error(Errno::EIO),
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.describe(Node::numbered(ino.0)) {
            Ok(about) => reply.attr(&KEEP, &about),
            Err(_) => reply.error(Errno::EIO),
        }
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn readdirplus(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        match self.list(Node::numbered(ino.0), offset, &mut reply) {
            Ok(()) => reply.ok(),
            Err(_) => reply.error(Errno::EIO),
        }
    }

    fn read(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let read =
            self.0.clone().read(Node::numbered(ino.0).entry, offset..offset + u64::from(size));
        let mut answer = Box::pin(async move {
            match read.await {
                Some(data) => reply.data(&data),
                None => reply.error(Errno::EIO),
            }
        });
        // What is cached is answered here, which saves waking another thread.
        if Pin::as_mut(&mut answer).poll(&mut Context::from_waker(Waker::noop())) == Poll::Pending {
            self.0.runtime.spawn(answer);
        }
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let (sectors, files) =
            (self.0.index.size_bytes.div_ceil(SECTOR_BYTES), self.0.index.entry_count());
        reply.statfs(sectors, 0, 0, files as u64, 0, SECTOR_BYTES as u32, 255, SECTOR_BYTES as u32);
    }
}
