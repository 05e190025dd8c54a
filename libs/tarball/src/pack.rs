//! A directory as a tar. The tree may be in use: what vanishes is left out, and a file is stored
//! at the size that it had when it was opened.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, BufWriter, Seek, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom, Stat, Timespec},
    io::Errno,
};
use xattr::FileExt;

use crate::{
    BLOCK, BUFFER_BYTES, Content, Entry, Kind, Writer,
    cursor::{Cursor, Identity, identity},
    quote,
};

/// Past this many, the rest of a file's holes are stored as zeros. Its map then stays within the
/// 1 MiB that other readers allow.
const EXTENTS: usize = 32_768;
const XATTR_BYTES: usize = 1 << 20;

/// Writes the contents of `dir` as a tar, sorted by name, following no symlink below `dir`.
/// Sockets and devices are left out.
pub fn pack(dir: &Path, out: impl Write) -> io::Result<()> {
    let named = |path: &Path, error: io::Error| {
        io::Error::new(error.kind(), format!("{}: {error}", quote(dir.join(path))))
    };
    let at_root = |error| named(Path::new(""), error);
    let cursor = Cursor::open(dir).map_err(at_root)?;
    let mut packer = Packer {
        pending: vec![cursor.names().map_err(at_root)?],
        cursor,
        writer: Writer::new(BufWriter::with_capacity(BUFFER_BYTES, out)),
        linked: HashMap::new(),
    };
    while let Some(names) = packer.pending.last_mut() {
        if let Some(name) = names.pop() {
            let path = packer.cursor.path().join(&name);
            packer.add(&name, &path).map_err(|error| named(&path, error))?;
        } else {
            packer.pending.pop();
            if !packer.cursor.at_root() {
                packer.cursor.leave().map_err(|error| named(packer.cursor.path(), error))?;
            }
        }
    }
    packer.writer.finish().map(drop)
}

struct Packer<W> {
    cursor: Cursor,
    /// For each directory from the root down, the names still to do.
    pending: Vec<Vec<OsString>>,
    writer: Writer<W>,
    /// The first name of each inode that has several.
    linked: HashMap<Identity, PathBuf>,
}

impl<W: Write> Packer<W> {
    fn add(&mut self, name: &OsStr, path: &Path) -> io::Result<()> {
        let (stat, kind, file) = match self.open(name) {
            Ok(Some(found)) => found,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(()),
        };
        let mut entry = Entry {
            path: path.into(),
            kind,
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            mtime: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
            xattrs: file.as_ref().map(user_xattrs).transpose()?.unwrap_or_default(),
        };
        if stat.st_nlink > 1 && entry.kind != Kind::Directory {
            let first = self.linked.entry(identity(&stat)).or_insert(path.into());
            if first != path {
                entry.kind = Kind::HardLink(first.clone());
            }
        }
        self.writer.append(&entry, |extent| {
            let mut file = file.as_ref().expect("regular files are opened");
            file.seek(io::SeekFrom::Start(extent.start)).map(|_| file)
        })
    }

    /// Looks at `name`, and enters it if it is a directory.
    fn open(&mut self, name: &OsStr) -> io::Result<Option<(Stat, Kind, Option<File>)>> {
        let here = self.cursor.here();
        let stat = fs::statat(here, name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Some(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                self.cursor.enter(name)?;
                self.pending.push(self.cursor.names()?);
                (stat, Kind::Directory, Some(self.cursor.here().try_clone()?))
            }
            FileType::RegularFile => {
                // It may have become a FIFO since, which must not block us.
                let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                let file = File::from(fs::openat(here, name, flags, Mode::empty())?);
                (fs::fstat(&file)?, Kind::File(content(&file)?), Some(file))
            }
            FileType::Symlink => {
                let target = OsString::from_vec(fs::readlinkat(here, name, [])?.into_bytes());
                (stat, Kind::Symlink(target.into()), None)
            }
            FileType::Fifo => (stat, Kind::Fifo, None),
            _ => return Ok(None),
        }))
    }
}

fn content(file: &File) -> io::Result<Content> {
    let metadata = file.metadata()?;
    let (size, block) = (metadata.len(), BLOCK as u64);
    if !metadata.is_file() {
        return Err(io::Error::other("it stopped being a file while it was read"));
    } else if metadata.blocks() * 512 >= size {
        return Ok(Content::dense(size));
    }
    let (mut extents, mut end) = (Vec::new(), 0);
    while end < size {
        // Readers expect whole blocks in all extents but the last.
        let start = match fs::seek(file, SeekFrom::Data(end)) {
            Ok(data) if data < size => data.max(end) / block * block,
            Ok(_) | Err(Errno::NXIO) => break,
            Err(_) => return Ok(Content::dense(size)),
        };
        end = match fs::seek(file, SeekFrom::Hole(start)) {
            Ok(hole) if extents.len() < EXTENTS => {
                hole.max(start + 1).next_multiple_of(block).min(size)
            }
            _ => size,
        };
        extents.push(start..end);
    }
    Ok(Content { size, extents })
}

fn user_xattrs(file: &File) -> io::Result<Vec<(OsString, Vec<u8>)>> {
    let names = match file.list_xattr() {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => return Ok(Vec::new()),
        names => names?,
    };
    let (mut xattrs, mut bytes) = (Vec::new(), 0);
    for name in names.filter(|name| name.as_bytes().starts_with(b"user.")) {
        let Some(value) = file.get_xattr(&name)? else { continue };
        bytes += value.len();
        if bytes > XATTR_BYTES {
            return Err(io::Error::other(format!("it has over {XATTR_BYTES} bytes of xattrs")));
        }
        xattrs.push((name, value));
    }
    xattrs.sort();
    Ok(xattrs)
}
