//! Applies layers to a root filesystem, as Docker does.
//!
//! A [`Rootfs`] exists only on a thread whose `/` and working directory are the new root, so no
//! link can lead out. Paths are relative to it, and the root itself is the empty path.

mod resolve;
mod whiteout;

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::{self, ffi::OsStrExt, fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use berth_tarball::{Entry, Kind, Reader, Rules, quote};
use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags},
    io::Errno,
};
use tokio_util::sync::CancellationToken;

use self::{resolve::Missing, whiteout::Layer};
use crate::{
    Error, Limits,
    blob::Blob,
    digest::{Digest, Hasher},
    limits::Meter,
};

const DIRECTORY_MODE: Mode = Mode::from_raw_mode(0o755);

/// Runs `fill` confined to `root`, and also returns the bytes of file content that it unpacked.
pub fn build<T: Send>(
    root: &Path,
    limits: &Limits,
    cancel: &CancellationToken,
    fill: impl FnOnce(&mut Rootfs) -> Result<T, Error> + Send,
) -> Result<(T, u64), Error> {
    berth_sys::namespace::confined_to(root, || {
        // A confined thread has a umask of its own.
        rustix::process::umask(Mode::empty());
        rustix::fs::chmod(".", DIRECTORY_MODE).map_err(io::Error::from)?;
        let (meter, layer) = (Meter::new(limits), Layer::default());
        let mut rootfs = Rootfs { meter, cancel, layer, last_parent: None };
        Ok((fill(&mut rootfs)?, rootfs.meter.file_bytes))
    })?
}

pub struct Rootfs<'a> {
    meter: Meter<'a>,
    cancel: &'a CancellationToken,
    layer: Layer,
    /// The last entry's directory, as named and as resolved. Any removal clears it.
    last_parent: Option<(PathBuf, PathBuf)>,
}

impl Rootfs<'_> {
    /// Returns the digest of the layer's tar. A caller that will compare it with `expected` would
    /// notice a cut, so the tar may then lack its end marker, as those of some builders do.
    pub fn apply(&mut self, layer: Blob, expected: Option<&Digest>) -> Result<Digest, Error> {
        let limits = self.meter.limits;
        let mut hasher = expected.map_or_else(Hasher::default, Digest::hasher);
        let rules = Rules { open_ended: expected.is_some(), ..limits.rules() };
        let mut reader = Reader::new(hasher.tap(layer.decompressed(limits)?), rules);
        self.layer = Layer::default();
        self.meter.start_tar();
        while let Some(entry) = reader.next_entry()? {
            if self.cancel.is_cancelled() {
                return Err(Error::Io(Errno::CANCELED.into()));
            }
            self.meter.charge(&entry, reader.position())?;
            self.add(&entry, &mut reader)?;
        }
        drop(reader);
        Ok(hasher.finish())
    }

    fn add(&mut self, entry: &Entry, reader: &mut Reader<impl Read>) -> Result<(), Error> {
        // Under Docker, `/` is open to all whatever the layers say of it.
        let Some((parent, name)) = split(&entry.path) else { return Ok(()) };
        if whiteout::is_marker(&entry.path) {
            return self.white_out(parent, name);
        }
        let directory = match &self.last_parent {
            Some((named, resolved)) if named == parent => resolved.clone(),
            _ => self.resolve(parent, Missing::Make)?.ok_or_else(|| {
                Error::Corrupt(format!("{} is inside a file", quote(&entry.path)))
            })?,
        };
        self.last_parent = Some((parent.into(), directory.clone()));
        let path = directory.join(name);
        self.layer.insert(&path);
        keeping_mtime(&directory, || self.make(&path, entry, reader))
    }

    fn make(
        &mut self,
        path: &Path,
        entry: &Entry,
        tar: &mut Reader<impl Read>,
    ) -> Result<(), Error> {
        let failed = |error| Error::at(&entry.path, error);
        if let Kind::HardLink(target) = &entry.kind {
            return self.link(path, target);
        }
        let merges = entry.kind == Kind::Directory && is_directory(path);
        if !merges {
            self.remove(path).map_err(failed)?;
        }
        match &entry.kind {
            Kind::Directory if merges => Ok(()),
            Kind::Directory => fs::create_dir(path),
            Kind::File(content) => {
                let file = File::options().write(true).create_new(true).mode(0o600).open(path);
                Ok(tar.extract(content, &file.map_err(failed)?, &entry.path)?)
            }
            Kind::Symlink(target) => unix::fs::symlink(target, path),
            Kind::Fifo => rustix::fs::mkfifoat(CWD, path, Mode::RUSR).map_err(Into::into),
            Kind::Device | Kind::HardLink(_) => {
                self.layer.skip(path);
                return Ok(());
            }
        }
        .and_then(|()| describe(path, entry))
        .map_err(failed)
    }

    fn link(&mut self, path: &Path, target: &Path) -> Result<(), Error> {
        let dangling = || {
            let (path, target) = (quote(path), quote(target));
            Error::Corrupt(format!("{path} is a hard link to {target}, which is no file"))
        };
        let (parent, name) = split(target).ok_or_else(dangling)?;
        let old = self.resolve(parent, Missing::Stop)?.ok_or_else(dangling)?.join(name);
        match old.symlink_metadata().map(|found| found.is_dir()) {
            Ok(false) if old == path => Ok(()),
            Ok(false) => self.remove(path).and_then(|()| fs::hard_link(old, path)),
            Err(_) if self.layer.skipped(&old) => self.remove(path),
            _ => return Err(dangling()),
        }
        .map_err(|error| Error::at(path, error))
    }

    /// Removes whatever is at `path`, if anything is.
    fn remove(&mut self, path: &Path) -> io::Result<()> {
        match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir_all(path)?,
            removed => removed?,
        }
        self.last_parent = None;
        Ok(())
    }
}

/// The owner goes first, since changing it clears setuid bits and capabilities.
fn describe(path: &Path, entry: &Entry) -> io::Result<()> {
    unix::fs::lchown(path, Some(entry.uid), Some(entry.gid))?;
    if !matches!(entry.kind, Kind::Symlink(_)) {
        rustix::fs::chmod(path, Mode::from_raw_mode(entry.mode))?;
    }
    for (name, value) in entry.xattrs.iter().filter(|(name, _)| is_kept(name.as_bytes())) {
        match rustix::fs::lsetxattr(path, name, value, XattrFlags::empty()) {
            // The filesystem or this type of file cannot have it, and Docker too goes on.
            Err(Errno::NOTSUP | Errno::PERM | Errno::ACCESS) => {}
            set => set?,
        }
    }
    Ok(rustix::fs::utimensat(CWD, path, &entry.times(), AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Others, such as `trusted.*`, `btrfs.*` and security labels, would instruct the host.
fn is_kept(xattr: &[u8]) -> bool {
    (xattr.starts_with(b"user.") && !xattr.starts_with(b"user.overlay."))
        || xattr.starts_with(b"system.posix_acl_")
        || xattr == b"security.capability"
}

/// Changes what is in a directory but not its time. So nothing waits for the end of a layer.
fn keeping_mtime<T>(dir: &Path, change: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let stat = rustix::fs::stat(or_dot(dir)).map_err(|error| Error::at(dir, error))?;
    let mtime = Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ };
    let changed = change()?;
    let times = Timestamps { last_access: mtime, last_modification: mtime };
    rustix::fs::utimensat(CWD, or_dot(dir), &times, AtFlags::empty())
        .map_err(|error| Error::at(dir, error))?;
    Ok(changed)
}

fn is_directory(path: &Path) -> bool {
    rustix::fs::lstat(path).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}

fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    path.parent().zip(path.file_name())
}

fn or_dot(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}
