//! A place in a directory tree on disk.
//!
//! It moves one directory at a time and never through a symlink, so paths may be of any length,
//! and it holds a bounded number of descriptors however deep it goes.

use std::{
    ffi::OsStr,
    fs::File,
    io, mem,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::{self, Mode, OFlags};

use crate::{
    Error, Result,
    inode::{DEPTH, components, join},
};

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
/// Directories this near the top stay open. Deeper ones are found again by `..`.
const HELD: usize = 24;

/// An open directory, which workers may keep after the cursor has moved on.
pub struct Place {
    pub file: File,
    /// Relative to the top.
    pub path: Vec<u8>,
    top: Arc<Path>,
}

impl Place {
    pub fn path_of(&self, name: &[u8]) -> Vec<u8> {
        join(&self.path, name)
    }

    /// For the calls that take no descriptor.
    pub fn full_path_of(&self, name: &[u8]) -> PathBuf {
        self.top.join(OsStr::from_bytes(&self.path_of(name)))
    }

    /// Opens what was seen to be a regular file. Were it anything else, this would not block.
    pub fn open(&self, name: &[u8], flags: OFlags, mode: u32) -> Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(fs::openat(&self.file, name, flags, Mode::from_raw_mode(mode))?.into())
    }
}

pub struct Cursor {
    pub here: Arc<Place>,
    trail: Vec<Above>,
}

enum Above {
    Held(Arc<Place>),
    Closed { identity: (u64, u64), path_length: usize },
}

impl Cursor {
    pub fn open(top: &Path) -> Result<Self> {
        let file = fs::open(top, DIRECTORY, Mode::empty());
        let file = file.map_err(|errno| Error::from(errno).at(top.as_os_str().as_bytes()))?.into();
        let here = Arc::new(Place { file, path: Vec::new(), top: top.into() });
        Ok(Self { here, trail: Vec::new() })
    }

    pub fn enter(&mut self, name: &[u8]) -> Result<()> {
        if self.trail.len() >= DEPTH {
            return Err(Error::Limit(format!("directories are nested over {DEPTH} deep")));
        }
        let file = fs::openat(&self.here.file, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
        let above = if self.trail.len() < HELD {
            Above::Held(self.here.clone())
        } else {
            Above::Closed {
                identity: identity(&self.here.file)?,
                path_length: self.here.path.len(),
            }
        };
        self.trail.push(above);
        self.here = self.place(file.into(), self.here.path_of(name));
        Ok(())
    }

    /// Goes up, and returns the directory that was left. At the top, it stays.
    pub fn leave(&mut self) -> Result<Arc<Place>> {
        let parent = match self.trail.pop() {
            None => self.here.clone(),
            Some(Above::Held(parent)) => parent,
            Some(Above::Closed { identity: expected, path_length }) => {
                let file = fs::openat(&self.here.file, "..", DIRECTORY, Mode::empty())?.into();
                if identity(&file)? != expected {
                    return Err(io::Error::other("the directory was moved meanwhile").into());
                }
                self.place(file, self.here.path[..path_length].to_vec())
            }
        };
        Ok(mem::replace(&mut self.here, parent))
    }

    /// Moves to the directory `path`, by the shortest way.
    pub fn go(&mut self, path: &[u8]) -> Result<()> {
        let pairs = components(path).zip(components(&self.here.path));
        let common = pairs.take_while(|(a, b)| a == b).count();
        while self.trail.len() > common {
            self.leave()?;
        }
        components(path).skip(common).try_for_each(|name| self.enter(name))
    }

    fn place(&self, file: File, path: Vec<u8>) -> Arc<Place> {
        Arc::new(Place { file, path, top: self.here.top.clone() })
    }
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}
