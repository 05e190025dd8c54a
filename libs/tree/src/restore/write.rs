//! Makes and removes single things on disk.
//!
//! The owner is set first, since that clears setuid bits and capabilities. Then come extended
//! attributes, then the mode, which an ACL alters, and the time last.

use std::{fs::File, os::unix::fs::FileExt};

use rustix::{
    fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid},
    io::Errno,
};

use crate::{
    Progress, Result,
    cursor::{Cursor, Place},
    inode::{Body, Meta},
    listing::Extent,
    names::{NAME_BYTES, Names},
    node::Item,
    pack::Sealed,
    threads::Remote,
    xattrs::Holder,
};

pub struct Piece {
    pub extent: Extent,
    pub sealed: Option<Sealed>,
}

impl Piece {
    pub fn write(self, remote: &Remote, file: &File) -> Result<()> {
        let content = match self.sealed.and_then(|sealed| sealed.open().ok()) {
            Some(content) => content,
            None => remote.blob(self.extent.blob)?,
        };
        self.extent.check(&content)?;
        file.write_all_at(&content, self.extent.start)?;
        remote.progress.advance(content.len())
    }
}

/// Makes anything but a directory, under a name that is free.
pub fn make(remote: &Remote, place: &Place, item: &Item, pieces: Vec<Piece>) -> Result<()> {
    let (here, name, meta) = (&place.file, &item.name[..], &item.inode.meta);
    let node = |kind, device| fs::mknodat(here, name, kind, Mode::empty(), device);
    match &item.inode.body {
        Body::File(content) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let file = place.open(name, flags, meta.mode & 0o777)?;
            if pieces.last().map_or(0, |piece| piece.extent.end) < content.size {
                file.set_len(content.size)?;
            }
            pieces.into_iter().try_for_each(|piece| piece.write(remote, &file))?;
            return settle(&file, meta);
        }
        Body::Directory(_) => unreachable!("the plan enters directories"),
        Body::Symlink(target) => fs::symlinkat(&target[..], here, name),
        Body::Fifo => node(FileType::Fifo, 0),
        Body::Socket => node(FileType::Socket, 0),
        Body::Character(major, minor) => {
            node(FileType::CharacterDevice, fs::makedev(*major, *minor))
        }
        Body::Block(major, minor) => node(FileType::BlockDevice, fs::makedev(*major, *minor)),
    }?;
    let (uid, gid) = owner(meta);
    fs::chownat(here, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
    if !meta.xattrs.is_empty() {
        Holder::Path(place.full_path_of(name)).write(&meta.xattrs)?;
    }
    if !matches!(item.inode.body, Body::Symlink(_)) {
        fs::chmodat(here, name, Mode::from_raw_mode(meta.mode), AtFlags::empty())?;
    }
    Ok(fs::utimensat(here, name, &times(meta), AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Gives a file or directory that has no extended attributes all its metadata.
pub fn settle(file: &File, meta: &Meta) -> Result<()> {
    // Looking is cheaper than a change, which the filesystem must log.
    let stat = fs::fstat(file)?;
    let foreign = (stat.st_uid, stat.st_gid) != (meta.uid, meta.gid);
    if foreign {
        let (uid, gid) = owner(meta);
        fs::fchown(file, uid, gid)?;
    }
    Holder::Open(file).write(&meta.xattrs)?;
    let disturbed = !meta.xattrs.is_empty() || foreign && meta.mode & 0o6000 != 0;
    if disturbed || stat.st_mode & 0o7777 != meta.mode {
        fs::fchmod(file, Mode::from_raw_mode(meta.mode))?;
    }
    Ok(fs::futimens(file, &times(meta))?)
}

fn owner(meta: &Meta) -> (Option<Uid>, Option<Gid>) {
    // No inode has the id that `chown` takes for "as it is".
    let id = |id| (id != u32::MAX).then_some(id);
    (id(meta.uid).map(Uid::from_raw), id(meta.gid).map(Gid::from_raw))
}

fn times(meta: &Meta) -> Timestamps {
    let time = Timespec { tv_sec: meta.modified.seconds, tv_nsec: meta.modified.nanos.into() };
    Timestamps { last_access: time, last_modification: time }
}

/// Removes `name` from the present directory, with all that is below it.
pub fn remove(cursor: &mut Cursor, name: &[u8], progress: &Progress) -> Result<()> {
    // For each directory being emptied: its name, the names in it, and how many of them are gone.
    let mut open = Vec::<(Vec<u8>, Names, usize)>::new();
    let mut name = name.to_vec();
    loop {
        progress.check()?;
        match fs::unlinkat(&cursor.here.file, &name[..], AtFlags::empty()) {
            Err(Errno::ISDIR) => {
                cursor.enter(&name)?;
                open.push((name, Names::read(&cursor.here.file, NAME_BYTES)?, 0));
            }
            removed => removed?,
        }
        while let Some((empty, ..)) = open.pop_if(|(_, names, gone)| *gone == names.len()) {
            cursor.leave()?;
            fs::unlinkat(&cursor.here.file, &empty[..], AtFlags::REMOVEDIR)?;
        }
        let Some((_, names, gone)) = open.last_mut() else { return Ok(()) };
        name = names.get(*gone).0.to_vec();
        *gone += 1;
    }
}
