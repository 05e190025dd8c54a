//! Moves a staged tree into place by renames, following no symlink.
//!
//! A rehearsal finds conflicts before anything moves. A crash midway leaves each name either as
//! it was or wholly new.

use std::{
    ffi::{OsStr, OsString},
    io,
    path::Path,
};

use rustix::{
    fs::{self, FileType, Mode, Timespec, Timestamps},
    io::Errno,
};

use crate::{
    Error,
    cursor::{Cursor, settle, unlock},
};

/// Moves all that is in `staged` into `dir`, which is made if it is missing and must be on the
/// same filesystem. The result is what [`unpack`](crate::unpack) would have made of `dir`. Empty
/// directories may remain in `staged`.
pub fn merge(staged: &Path, dir: &Path) -> Result<(), Error> {
    std::fs::create_dir_all(dir).map_err(|error| Error::io(dir, error))?;
    let open = |root| Cursor::open(root).map_err(|error| Error::io(root, error));
    for rehearsal in [true, false] {
        let (from, into) = (open(staged)?, open(dir)?);
        let names = from.names().map_err(|error| Error::io(staged, error))?;
        Merger { from, into, rehearsal, pending: vec![Level { names, finish: None }] }.run()?;
    }
    Ok(())
}

struct Merger {
    from: Cursor,
    into: Cursor,
    rehearsal: bool,
    pending: Vec<Level>,
}

/// A directory that both trees have.
struct Level {
    names: Vec<OsString>,
    finish: Option<(Mode, Timestamps)>,
}

impl Merger {
    fn run(mut self) -> Result<(), Error> {
        while let Some(level) = self.pending.last_mut() {
            if let Some(name) = level.names.pop() {
                self.add(&name)?;
            } else {
                self.ascend().map_err(|error| Error::io(self.into.path(), error))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &OsStr) -> Result<(), Error> {
        use FileType::{Directory, Symlink};
        let path = self.into.path().join(name);
        let failed = |error| Error::io(&path, error);
        let new = self.from.file_type(name).map_err(failed)?;
        match (new, self.into.file_type(name).map_err(failed)?) {
            (Some(Directory), Some(Directory)) => self.descend(name),
            (Some(Directory), Some(Symlink)) => return Err(Error::through_symlink(&path)),
            (Some(Directory), Some(_)) => Err(Errno::NOTDIR.into()),
            (_, Some(Directory)) => Err(Errno::ISDIR.into()),
            _ if self.rehearsal => Ok(()),
            (Some(Directory), None) => self.move_directory(name),
            _ => self.rename(name),
        }
        .map_err(failed)
    }

    fn descend(&mut self, name: &OsStr) -> io::Result<()> {
        self.from.enter(name)?;
        self.into.enter(name)?;
        let mut level = Level { names: self.from.names()?, finish: None };
        if !self.rehearsal {
            let stat = fs::fstat(self.from.here())?;
            let mtime = Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ };
            let times = Timestamps { last_access: mtime, last_modification: mtime };
            level.finish = Some((unlock(self.from.here())?, times));
            unlock(self.into.here())?;
        }
        self.pending.push(level);
        Ok(())
    }

    fn ascend(&mut self) -> io::Result<()> {
        let finish = self.pending.pop().and_then(|level| level.finish);
        if self.into.at_root() {
            return Ok(());
        }
        self.from.leave()?;
        let merged = self.into.leave()?;
        finish.map_or(Ok(()), |(mode, times)| settle(&merged, mode, &times))
    }

    /// A move rewrites the directory's `..`, so its owner needs leave to write to it.
    fn move_directory(&mut self, name: &OsStr) -> io::Result<()> {
        self.from.enter(name)?;
        let directory = self.from.leave()?;
        let mode = unlock(&directory)?;
        self.rename(name)?;
        Ok(fs::fchmod(directory, mode)?)
    }

    fn rename(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(self.from.here(), name, self.into.here(), name)?)
    }
}
