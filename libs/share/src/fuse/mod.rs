//! The FUSE protocol, version 7.31, as `linux/fuse.h` gives it. It decides nothing: each request goes
//! to the share. The FUSE crates trust their peer to be the local kernel, and this does not.

mod read;
mod write;

use berth_vsock::{DATA_BYTES, SETTLE};
use bytes::BufMut;
use rustix::{
    fs::{AtFlags, FallocateFlags, FileType, Mode, OFlags, RenameFlags, SeekFrom, XattrFlags},
    io::Errno,
};

use self::{op::*, read::Fields, write::Writer};
use crate::{
    Outcome,
    share::{New, Owner, Share},
};

#[rustfmt::skip]
pub mod op {
    pub const LOOKUP: u32 = 1; pub const FORGET: u32 = 2; pub const GETATTR: u32 = 3;
    pub const SETATTR: u32 = 4; pub const READLINK: u32 = 5; pub const SYMLINK: u32 = 6;
    pub const MKNOD: u32 = 8; pub const MKDIR: u32 = 9; pub const UNLINK: u32 = 10;
    pub const RMDIR: u32 = 11; pub const RENAME: u32 = 12; pub const LINK: u32 = 13;
    pub const OPEN: u32 = 14; pub const READ: u32 = 15; pub const WRITE: u32 = 16;
    pub const STATFS: u32 = 17; pub const RELEASE: u32 = 18; pub const FSYNC: u32 = 20;
    pub const SETXATTR: u32 = 21; pub const GETXATTR: u32 = 22; pub const LISTXATTR: u32 = 23;
    pub const REMOVEXATTR: u32 = 24; pub const FLUSH: u32 = 25; pub const INIT: u32 = 26;
    pub const OPENDIR: u32 = 27; pub const READDIR: u32 = 28; pub const RELEASEDIR: u32 = 29;
    pub const FSYNCDIR: u32 = 30; pub const CREATE: u32 = 35; pub const BATCH_FORGET: u32 = 42;
    pub const FALLOCATE: u32 = 43; pub const READDIRPLUS: u32 = 44; pub const RENAME2: u32 = 45;
    pub const LSEEK: u32 = 46;
}

pub const HEADER_BYTES: usize = 40;
/// Flags by which a guest asks that a file lose its set-id bits.
const OPEN_DROPS_IDS: u32 = 1;
const WRITE_DROPS_IDS: u32 = 4;
/// Only a read that passes the cache by has an owner of locks.
const READ_IS_DIRECT: u32 = 2;
const EXTENDED_BYTES: u32 = 64 << 10;

/// What to send back, which may be nothing. `message` has at least a header.
pub fn answer(share: &Share, message: &[u8]) -> Vec<u8> {
    let (header, body) = message.split_at(HEADER_BYTES);
    let (opcode, unique, node, owner) = Fields(header).header().expect("the header is whole");
    let (mut out, mut body) = (Writer::new(share.is_cached()), Fields(body));
    match opcode {
        FORGET => _ = body.u64().map(|count| share.forget(node, count)),
        BATCH_FORGET => {
            body.skip(8).ok();
            while let (Ok(node), Ok(count)) = (body.u64(), body.u64()) {
                share.forget(node, count);
            }
        }
        SETTLE => {
            share.review().iter().for_each(|stale| out.notify(stale));
            out.reply(unique, |_| Ok(()));
        }
        _ => {
            share.count_round_trip();
            out.reply(unique, |out| perform(share, opcode, node, owner, body, out));
        }
    }
    out.bytes
}

fn perform(
    share: &Share,
    opcode: u32,
    node: u64,
    owner: Owner,
    mut body: Fields,
    out: &mut Writer,
) -> Outcome<()> {
    match opcode {
        INIT => out.init(body.skip(8)?.u32()?, body.u32()?),
        LOOKUP => {
            let name = body.name()?;
            match share.look_up(node, name) {
                Err(Errno::NOENT) if share.note_absent(node, name) => out.absent(),
                found => out.entry(&found?),
            }
        }
        GETATTR => {
            let (has_handle, handle) = (body.u32()? & 1 != 0, body.skip(4)?.u64()?);
            out.attributes(&share.stat(node, has_handle.then_some(handle))?);
        }
        SETATTR => out.attributes(&share.change(node, body.changes()?)?),
        STATFS => out.space(&share.space(node)?),
        READLINK => out.bytes.put_slice(&share.read_link(node)?),
        SYMLINK => {
            let (name, target) = (body.name()?, body.text()?);
            out.entry(&share.make(node, name, New::Symlink(target), owner)?);
        }
        MKNOD => {
            let mode = body.u32()?;
            let new = New::Node(FileType::from_raw_mode(mode), Mode::from_raw_mode(mode));
            out.entry(&share.make(node, body.skip(12)?.name()?, new, owner)?);
        }
        MKDIR => {
            let new = New::Directory(Mode::from_raw_mode(body.u32()?));
            out.entry(&share.make(node, body.skip(4)?.name()?, new, owner)?);
        }
        LINK => out.entry(&share.link(body.u64()?, node, body.name()?)?),
        UNLINK => share.remove(node, body.name()?, AtFlags::empty())?,
        RMDIR => share.remove(node, body.name()?, AtFlags::REMOVEDIR)?,
        RENAME | RENAME2 => {
            let (to, flags) = (body.u64()?, if opcode == RENAME { 0 } else { body.u64()? as u32 });
            let flags = RenameFlags::from_bits_retain(flags);
            share.rename((node, body.name()?), (to, body.name()?), flags)?;
        }
        CREATE => {
            let (flags, mode) = (OFlags::from_bits_retain(body.u32()?), body.u32()?);
            let (name, mode) = (body.skip(8)?.name()?, Mode::from_raw_mode(mode));
            let (entry, handle) = share.create(node, name, flags, mode, owner)?;
            out.entry(&entry);
            out.opened(handle, false);
        }
        OPEN => {
            let flags = OFlags::from_bits_retain(body.u32()?);
            let handle = share.open(node, flags, body.u32()? & OPEN_DROPS_IDS != 0)?;
            out.opened(handle, share.has_no_pages(node));
        }
        // After this answer the guest opens no directory again, and caches their listings.
        OPENDIR if share.is_cached() => return Err(Errno::NOSYS),
        OPENDIR => out.bytes.put_bytes(0, 16),
        RELEASEDIR => {}
        RELEASE => share.release((node, body.u64()?)),
        READ => {
            let (handle, offset, size) = (body.u64()?, body.u64()?, body.size(DATA_BYTES)?);
            if body.u32()? & READ_IS_DIRECT == 0 && share.has_no_pages(node) {
                return Err(Errno::ROFS);
            }
            share.read((node, handle), offset, size, &mut out.bytes)?;
        }
        WRITE => {
            let (handle, offset, size) = (body.u64()?, body.u64()?, body.size(DATA_BYTES)?);
            let drops_ids = body.u32()? & WRITE_DROPS_IDS != 0;
            let written =
                share.write((node, handle), offset, body.skip(16)?.take(size)?, drops_ids)?;
            out.bytes.put_u64_le(written as u64);
        }
        READDIR | READDIRPLUS => {
            let (offset, size) = (body.skip(8)?.u64()?, body.size(DATA_BYTES)?);
            let listing = share.list(node, offset)?;
            let find = |name: &[u8]| share.look_up(node, name);
            out.listing(&listing, offset, size, (opcode == READDIRPLUS).then_some(find));
        }
        FLUSH => share.flush((node, body.u64()?))?,
        FSYNC => share.sync((node, body.u64()?), body.u32()? & 1 != 0)?,
        FSYNCDIR => share.sync_directory(node)?,
        FALLOCATE => {
            let (handle, offset, length) = (body.u64()?, body.u64()?, body.u64()?);
            share.allocate(
                (node, handle),
                FallocateFlags::from_bits_retain(body.u32()?),
                offset,
                length,
            )?;
        }
        LSEEK => {
            let (handle, offset) = (body.u64()?, body.u64()?);
            let to = match body.u32()?.cast_signed() {
                libc::SEEK_DATA => SeekFrom::Data(offset),
                libc::SEEK_HOLE => SeekFrom::Hole(offset),
                _ => return Err(Errno::INVAL),
            };
            out.bytes.put_u64_le(share.seek((node, handle), to)?);
        }
        // The answer ENOSYS has the guest ask no more.
        GETXATTR | LISTXATTR | SETXATTR | REMOVEXATTR if !share.is_cached() => {
            return Err(Errno::NOSYS);
        }
        GETXATTR | LISTXATTR => {
            let room = body.u32()?.min(EXTENDED_BYTES) as usize;
            let name = (opcode == GETXATTR).then(|| body.skip(4)?.text()).transpose()?;
            match share.read_extended(node, name)? {
                value if room == 0 => out.bytes.put_u64_le(value.len() as u64),
                value if room < value.len() => return Err(Errno::RANGE),
                value => out.bytes.put_slice(&value),
            }
        }
        SETXATTR => {
            let (size, flags) = (body.size(DATA_BYTES)?, XattrFlags::from_bits_retain(body.u32()?));
            share.write_extended(node, body.text()?, Some((body.take(size)?, flags)))?;
        }
        REMOVEXATTR => share.write_extended(node, body.text()?, None)?,
        _ => return Err(Errno::NOSYS),
    }
    Ok(())
}
