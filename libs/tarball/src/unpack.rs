//! An untrusted tar into a directory.
//!
//! Each entry is made anew, relative to a directory that was reached through no symlink, so
//! nothing is written through a link of either kind. A failure leaves what came before it: to
//! change all or nothing, unpack elsewhere and [`merge`](crate::merge).

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timestamps, Uid, XattrFlags},
    io::Errno,
};

use crate::{
    Entry, Error, Kind, Reader, Rules,
    cursor::{Cursor, settle, unlock},
    quote,
};

/// The memory for directories that wait for their mode and time.
const WAITING_BYTES: usize = 256 << 20;

/// Unpacks `input` over what is in `dir`, reads it to its end, and returns the number of entries.
///
/// Setuid and setgid bits, owners, devices and all but `user.` xattrs are dropped; `owner` gets
/// what is made. As with `cp`, a directory and anything else never replace each other.
pub fn unpack(input: impl Read, dir: &Path, owner: Option<(u32, u32)>) -> Result<u64, Error> {
    let owner = Owner(owner);
    let open = || Cursor::open(dir).map_err(|error| Error::io(dir, error));
    make_root(dir, owner).map_err(|error| Error::io(dir, error))?;
    let mut unpacker = Unpacker {
        reader: Reader::new(input, Rules::default()),
        cursor: open()?,
        link_cursor: open()?,
        owner,
        waiting: BTreeMap::new(),
        waiting_bytes: 0,
    };
    let mut count = 0;
    while let Some(entry) = unpacker.reader.next_entry()? {
        unpacker.add(&entry)?;
        count += 1;
    }
    // Deepest first, since a mode may shut us out of what is below.
    while let Some((path, (mode, times))) = unpacker.waiting.pop_last() {
        go(&mut unpacker.cursor, &path, None)?;
        let settled = unpacker.cursor.leave().and_then(|left| settle(&left, mode, &times));
        settled.map_err(|error| Error::io(path, error))?;
    }
    Ok(count)
}

struct Unpacker<R> {
    reader: Reader<R>,
    cursor: Cursor,
    /// Finds the targets of hard links.
    link_cursor: Cursor,
    owner: Owner,
    waiting: BTreeMap<PathBuf, (Mode, Timestamps)>,
    waiting_bytes: usize,
}

impl<R: Read> Unpacker<R> {
    fn add(&mut self, entry: &Entry) -> Result<(), Error> {
        let path = entry.path.as_path();
        // The root is the caller's, and keeps its mode.
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let failed = |error: Errno| Error::io(path, error);
        let mode = Mode::from_raw_mode(entry.mode) - Mode::SUID - Mode::SGID;
        match &entry.kind {
            Kind::Directory => return self.directory(entry, mode),
            Kind::Device => return Ok(()),
            // GNU tar says this of a file that it was given twice.
            Kind::HardLink(target) if target == path => return Ok(()),
            _ => go(&mut self.cursor, parent, Some(self.owner))?,
        }
        let here = self.cursor.here();
        let open = |flags| fs::openat(here, name, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
        match &entry.kind {
            Kind::File(content) => {
                let create = || open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL);
                let file = File::from(replacing(here, name, create).map_err(failed)?);
                self.reader.extract(content, &file, path)?;
                set_xattrs(&file, entry).and_then(|()| fs::fchmod(&file, mode))
            }
            Kind::Symlink(target) => replacing(here, name, || fs::symlinkat(target, here, name)),
            Kind::HardLink(target) => {
                let dangling = || {
                    let (path, target) = (quote(path), quote(target));
                    Error::Corrupt(format!("{path} is a hard link to {target}, which is no file"))
                };
                let (parent, old) = target.parent().zip(target.file_name()).ok_or_else(dangling)?;
                go(&mut self.link_cursor, parent, None)?;
                if let Ok(None | Some(FileType::Directory)) = self.link_cursor.file_type(old) {
                    return Err(dangling());
                }
                let link =
                    || fs::linkat(self.link_cursor.here(), old, here, name, AtFlags::empty());
                return replacing(here, name, link).map_err(failed);
            }
            _ => replacing(here, name, || fs::mknodat(here, name, FileType::Fifo, Mode::RUSR, 0))
                .and_then(|()| fs::fchmod(open(OFlags::NONBLOCK | OFlags::NOFOLLOW)?, mode)),
        }
        .and_then(|()| fs::utimensat(here, name, &entry.times(), AtFlags::SYMLINK_NOFOLLOW))
        .and_then(|()| self.owner.take(here, name))
        .map_err(failed)
    }

    fn directory(&mut self, entry: &Entry, mode: Mode) -> Result<(), Error> {
        self.waiting_bytes += entry.path.as_os_str().len() + 128;
        if self.waiting_bytes > WAITING_BYTES {
            let problem = format!("the archive's directories take over {WAITING_BYTES} bytes");
            return Err(Error::Limit(problem));
        }
        go(&mut self.cursor, &entry.path, Some(self.owner))?;
        self.waiting.insert(entry.path.clone(), (mode, entry.times()));
        unlock(self.cursor.here())
            .and_then(|_| Ok(set_xattrs(self.cursor.here(), entry)?))
            .map_err(|error| Error::io(&entry.path, error))
    }
}

#[derive(Clone, Copy)]
struct Owner(Option<(u32, u32)>);

impl Owner {
    fn take(self, parent: impl std::os::fd::AsFd, name: &OsStr) -> rustix::io::Result<()> {
        let Some((uid, gid)) = self.0 else { return Ok(()) };
        let (uid, gid) = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
        fs::chownat(parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)
    }

    /// Makes a directory, unless something has that name.
    fn mkdir(self, parent: impl std::os::fd::AsFd, name: &OsStr) -> io::Result<()> {
        match fs::mkdirat(&parent, name, Mode::from_raw_mode(0o755)) {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made.and_then(|()| self.take(parent, name))?),
        }
    }
}

fn make_root(dir: &Path, owner: Owner) -> io::Result<()> {
    let missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
    let missing: Vec<_> = dir.ancestors().take_while(missing).collect();
    missing.iter().rev().try_for_each(|path| owner.mkdir(fs::CWD, path.as_os_str()))
}

/// Moves `cursor` to the directory `path`. With a `maker`, it makes what is missing on the way.
fn go(cursor: &mut Cursor, path: &Path, maker: Option<Owner>) -> Result<(), Error> {
    while !path.starts_with(cursor.path()) {
        cursor.leave().map_err(|error| Error::io(cursor.path(), error))?;
    }
    for name in path.iter().skip(cursor.path().iter().count()) {
        let made = maker.map_or(Ok(()), |owner| owner.mkdir(cursor.here(), name));
        made.and_then(|()| cursor.enter(name)).map_err(|error| {
            let path = cursor.path().join(name);
            match cursor.file_type(name) {
                Ok(Some(FileType::Symlink)) => Error::through_symlink(&path),
                _ => Error::io(path, error),
            }
        })?;
    }
    Ok(())
}

/// Runs `make`, which fails if `name` exists; if so, removes that and runs it again.
fn replacing<T>(
    parent: &File,
    name: &OsStr,
    make: impl Fn() -> rustix::io::Result<T>,
) -> rustix::io::Result<T> {
    match make() {
        Err(Errno::EXIST) => fs::unlinkat(parent, name, AtFlags::empty()).and_then(|()| make()),
        made => made,
    }
}

fn set_xattrs(file: &File, entry: &Entry) -> rustix::io::Result<()> {
    let mut user = entry.xattrs.iter().filter(|(name, _)| name.as_bytes().starts_with(b"user."));
    match user.try_for_each(|(name, value)| fs::fsetxattr(file, name, value, XattrFlags::empty())) {
        Err(Errno::NOTSUP) => Ok(()),
        set => set,
    }
}
