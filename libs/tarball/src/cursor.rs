//! A place in a tree that someone else may be changing.
//!
//! It moves one directory at a time and never through a symlink, so it needs no `openat2`. It
//! holds two descriptors however deep it goes.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io, mem,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
};

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub struct Cursor {
    here: File,
    /// Kept until we go deeper, as `..` cannot be opened in a directory that we may not search.
    parent: Option<File>,
    /// The directories above, by which a wrong `..` is noticed.
    trail: Vec<Identity>,
    path: PathBuf,
}

pub type Identity = (u64, u64);

pub fn identity(stat: &Stat) -> Identity {
    (stat.st_dev, stat.st_ino)
}

impl Cursor {
    pub fn open(root: &Path) -> io::Result<Self> {
        let here = fs::open(root, DIRECTORY, Mode::empty())?.into();
        Ok(Self { here, parent: None, trail: Vec::new(), path: PathBuf::new() })
    }

    pub fn here(&self) -> &File {
        &self.here
    }

    /// Relative to the root.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn at_root(&self) -> bool {
        self.trail.is_empty()
    }

    pub fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        let child = fs::openat(&self.here, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
        // gVisor ignores `O_NOFOLLOW` beside `O_DIRECTORY`, so see that we got what has the name.
        let named = fs::statat(&self.here, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if identity(&named) != identity(&fs::fstat(&child)?) {
            return Err(Errno::NOTDIR.into());
        }
        self.trail.push(identity(&fs::fstat(&self.here)?));
        self.parent = Some(mem::replace(&mut self.here, child.into()));
        self.path.push(name);
        Ok(())
    }

    /// Goes up, and returns the directory that was left.
    pub fn leave(&mut self) -> io::Result<File> {
        let parent = match self.parent.take() {
            Some(parent) => parent,
            None => fs::openat(&self.here, "..", DIRECTORY, Mode::empty())?.into(),
        };
        if self.trail.pop() != Some(identity(&fs::fstat(&parent)?)) {
            return Err(io::Error::other("the directory was moved meanwhile"));
        }
        self.path.pop();
        Ok(mem::replace(&mut self.here, parent))
    }

    /// The names here, sorted so that `pop` gives the first.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.here.try_clone()?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        names.sort_unstable_by(|a, b| b.cmp(a));
        Ok(names)
    }

    pub fn file_type(&self, name: &OsStr) -> io::Result<Option<FileType>> {
        match fs::statat(&self.here, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Ok(Some(FileType::from_raw_mode(stat.st_mode))),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

/// Lets the owner of a read-only directory change it, and returns the mode that it had.
pub fn unlock(directory: &File) -> io::Result<Mode> {
    let mode = Mode::from_raw_mode(directory.metadata()?.mode());
    if !mode.contains(Mode::RWXU) {
        unless_foreign(fs::fchmod(directory, mode | Mode::RWXU))?;
    }
    Ok(mode)
}

/// Gives a directory its final mode and time, once nothing more will be put in it.
pub fn settle(directory: &File, mode: Mode, times: &fs::Timestamps) -> io::Result<()> {
    unless_foreign(fs::fchmod(directory, mode).and_then(|()| fs::futimens(directory, times)))
}

/// We may add to another user's directory, such as `/tmp`, and yet not alter it.
fn unless_foreign(result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        Err(Errno::PERM) => Ok(()),
        result => Ok(result?),
    }
}
