//! The FUSE protocol. It decides nothing: each request goes to the view.

mod convert;

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use fuser::{
    BsdFileFlags, FileAttr, FileHandle, Filesystem, Generation, INodeNo, InitFlags, KernelConfig,
    LockOwner, OpenAccMode, OpenFlags, Owner, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr,
    Request, TimeOrNow, WriteFlags,
};
use rustix::{
    fs::{self, AtFlags, FallocateFlags, FileType, Gid, Mode, OFlags, Stat, Uid, XattrFlags},
    io::Errno,
};

use crate::{
    Outcome,
    view::{Attributes, Caching, New, View},
};

/// Every change comes through the kernel, or is told to it, so what it knows need not expire.
const KEEP: Duration = Duration::from_secs(365 * 24 * 3600);
const WRITE_BYTES: u32 = 1 << 20;
const GENERATION: Generation = Generation(0);
/// All that a handle says is whether it can write.
const WRITING: FileHandle = FileHandle(1);

pub struct Fuse(pub Arc<View>);

/// Sends an outcome's error, or what `$send` makes of its value.
macro_rules! answer {
    ($reply:ident, $outcome:expr, $value:pat => $send:expr) => {
        match $outcome {
            Ok($value) => $send,
            Err(error) => $reply.error(convert::errno(error)),
        }
    };
}

impl Fuse {
    fn inode(&self, number: INodeNo) -> u64 {
        self.0.tree.inode(number)
    }

    fn attributes(&self, stat: &Stat) -> FileAttr {
        convert::attributes(self.0.tree.number(stat.st_ino), stat)
    }

    fn entry(&self, reply: ReplyEntry, found: Outcome<Stat>) {
        answer!(reply, found, stat => reply.entry(&KEEP, &self.attributes(&stat), GENERATION));
    }

    fn extended(&self, reply: ReplyXattr, ino: INodeNo, name: Option<&[u8]>, size: u32) {
        let mut buffer = vec![0; size as usize];
        answer!(reply, self.0.read_extended(self.inode(ino), name, &mut buffer), length => match size {
            0 => reply.size(length as u32),
            _ => reply.data(&buffer[..length]),
        });
    }
}

fn done(reply: ReplyEmpty, outcome: Outcome<()>) {
    answer!(reply, outcome, () => reply.ok());
}

fn writes(flags: OpenFlags) -> bool {
    flags.acc_mode() != OpenAccMode::O_RDONLY
}

impl Filesystem for Fuse {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let needed = InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_PARALLEL_DIROPS
            // The tree's own filesystem drops capabilities, and the mount's user set-id bits.
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2;
        let too_old = |_| io::Error::other("scopes need the FUSE of Linux 6.6 or later");
        config.add_capabilities(needed).map_err(too_old)?;
        config.set_max_write(WRITE_BYTES).ok();
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(reply, self.0.look_up(self.inode(parent), name.as_bytes()));
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.0.nodes().forget(self.inode(ino), lookups);
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(reply, self.0.stat(self.inode(ino)), stat => reply.attr(&KEEP, &self.attributes(&stat)));
    }

    fn setattr(
        &self,
        _: &Request,
        ino: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let new = Attributes {
            size,
            mode: mode.map(Mode::from_raw_mode),
            owner: uid.map(Uid::from_raw_unchecked),
            group: gid.map(Gid::from_raw_unchecked),
            times: convert::timestamps(atime, mtime),
        };
        let changed = self.0.change(self.inode(ino), new);
        answer!(reply, changed, stat => reply.attr(&KEEP, &self.attributes(&stat)));
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        answer!(reply, self.0.read_link(self.inode(ino)), target => reply.data(&target));
    }

    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let made = match FileType::from_raw_mode(mode) {
            kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket) => self.0.make(
                self.inode(parent),
                name.as_bytes(),
                New::Node(kind, Mode::from_raw_mode(mode)),
            ),
            _ => Err(Errno::PERM),
        };
        self.entry(reply, made);
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let new = New::Directory(Mode::from_raw_mode(mode));
        self.entry(reply, self.0.make(self.inode(parent), name.as_bytes(), new));
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let new = New::Symlink(target.as_os_str().as_bytes());
        self.entry(reply, self.0.make(self.inode(parent), name.as_bytes(), new));
    }

    fn link(&self, _: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(reply, self.0.link(self.inode(ino), self.inode(parent), name.as_bytes()));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(reply, self.0.remove(self.inode(parent), name.as_bytes(), AtFlags::empty()));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(reply, self.0.remove(self.inode(parent), name.as_bytes(), AtFlags::REMOVEDIR));
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: fuser::RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let from = (self.inode(parent), name.as_bytes());
        let to = (self.inode(new_parent), new_name.as_bytes());
        done(reply, self.0.rename(from, to, fs::RenameFlags::from_bits_retain(flags.bits())));
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let (mode, writing) = (Mode::from_raw_mode(mode), writes(OpenFlags(flags)));
        let made = self.0.create(self.inode(parent), name.as_bytes(), mode, writing);
        answer!(reply, made, (stat, caching) => {
            let (handle, flags) = (FileHandle(writing.into()), convert::open_flags(caching));
            reply.created(&KEEP, &self.attributes(&stat), GENERATION, handle, flags)
        });
    }

    fn open(&self, _: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        answer!(reply, self.0.open(self.inode(ino), writes(flags)), caching => {
            reply.opened(FileHandle(writes(flags).into()), convert::open_flags(caching))
        });
    }

    fn release(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        done(reply, self.0.release(self.inode(ino), handle == WRITING));
    }

    fn read(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        caller: Option<LockOwner>,
        reply: ReplyData,
    ) {
        // A read that fills the kernel's cache is on nobody's behalf.
        let caching = if caller.is_some() { Caching::Direct } else { Caching::Paged };
        let read = self.0.read(self.inode(ino), offset, size as usize, caching);
        answer!(reply, read, data => reply.data(&data));
    }

    fn write(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let paged = flags.contains(WriteFlags::FUSE_WRITE_CACHE);
        let caching = if paged { Caching::Paged } else { Caching::Direct };
        let written = self.0.write(self.inode(ino), offset, data, caching);
        answer!(reply, written, count => reply.written(count as u32));
    }

    fn fallocate(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let flags = FallocateFlags::from_bits_retain(mode as u32);
        done(reply, self.0.allocate(self.inode(ino), flags, offset, length));
    }

    fn fsync(&self, _: &Request, ino: INodeNo, _: FileHandle, only_data: bool, reply: ReplyEmpty) {
        done(reply, self.0.sync(self.inode(ino), only_data));
    }

    fn fsyncdir(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        only_data: bool,
        reply: ReplyEmpty,
    ) {
        done(reply, self.0.sync(self.inode(ino), only_data));
    }

    /// This answer has the kernel open directories by itself from now on, and cache their entries.
    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(fuser::Errno::ENOSYS);
    }

    fn readdirplus(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let mut any = false;
        let listed = self.0.list(self.inode(ino), offset, |name, stat, next| {
            let (name, attributes) = (OsStr::from_bytes(name), self.attributes(stat));
            any = true;
            !reply.add(attributes.ino, next, name, &KEEP, &attributes, GENERATION)
        });
        // The entries that were added have been counted, so the kernel must get them.
        answer!(reply, if any { Ok(()) } else { listed }, () => reply.ok());
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        answer!(reply, self.0.tree.open(b"", OFlags::PATH).and_then(fs::fstatvfs), it => reply.statfs(
            it.f_blocks,
            it.f_bfree,
            it.f_bavail,
            it.f_files,
            it.f_ffree,
            it.f_bsize as u32,
            it.f_namemax as u32,
            it.f_frsize as u32,
        ));
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        self.extended(reply, ino, Some(name.as_bytes()), size);
    }

    fn listxattr(&self, _: &Request, ino: INodeNo, size: u32, reply: ReplyXattr) {
        self.extended(reply, ino, None, size);
    }

    fn setxattr(
        &self,
        _: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let value = Some((value, XattrFlags::from_bits_retain(flags as u32)));
        done(reply, self.0.write_extended(self.inode(ino), name.as_bytes(), value));
    }

    fn removexattr(&self, _: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(reply, self.0.write_extended(self.inode(ino), name.as_bytes(), None));
    }
}
