//! Finding, listing, making, moving and removing names.

use std::{os::fd::OwnedFd, sync::atomic::Ordering};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, Stat},
    io::Errno,
};

use super::{Caching, View};
use crate::{
    Outcome,
    guard::Guard,
    nodes::Name,
    tree::{self, is_directory},
};

pub enum New<'a> {
    Directory(Mode),
    Node(FileType, Mode),
    Symlink(&'a [u8]),
}

/// Where an entry is, or is to be.
struct Place {
    directory: OwnedFd,
    name: Name,
    path: Vec<u8>,
}

impl Place {
    fn name(&self) -> &[u8] {
        &self.name.1
    }

    fn stat(&self) -> Outcome<Stat> {
        tree::stat(&self.directory, self.name())
    }
}

impl View {
    pub fn look_up(&self, parent: u64, name: &[u8]) -> Outcome<Stat> {
        let guard = self.guard();
        let place = self.place(&guard, parent, name)?;
        let stat = place.stat();
        if guard.conceals(&place.path, stat.as_ref().map_or(true, is_directory))
            && !self.reopening.load(Ordering::SeqCst)
        {
            self.nodes().get(parent)?.searched = true;
            self.unless(guard.on_path(&place.path), "lookup", &place.path).or(Err(Errno::NOENT))?;
        }
        Ok(self.remember(place, stat?))
    }

    /// Gives `add` each entry with the offset of the next, until it says that one did not fit.
    pub fn list(
        &self,
        inode: u64,
        offset: u64,
        mut add: impl FnMut(&[u8], &Stat, u64) -> bool,
    ) -> Outcome<()> {
        let guard = self.guard();
        let path = self.path(inode)?;
        self.nodes().get(inode)?.searched = true;
        self.tree.list(&path, offset, |directory, entry| {
            let name = entry.file_name().to_bytes();
            let is_dot = tree::is_dot(name);
            if !is_dot && guard.conceals(&tree::join(&path, name), entry.file_type().is_dir()) {
                return Ok(true);
            }
            let stat = tree::stat(directory, name)?;
            let fitted = add(name, &stat, entry.next_entry_cookie());
            if fitted && !is_dot {
                self.nodes().remember((inode, name.into()), &stat);
            }
            Ok(fitted)
        })
    }

    pub fn make(&self, parent: u64, name: &[u8], new: New) -> Outcome<Stat> {
        let guard = self.guard();
        let place = self.place(&guard, parent, name)?;
        let (directory, path) = (&place.directory, &place.path);
        let bar = match new {
            New::Directory(_) => guard.on_path(path),
            _ => guard.on_or_below(path),
        };
        self.unless(bar, "create", path)?;
        match new {
            New::Directory(mode) => fs::mkdirat(directory, name, mode),
            New::Node(kind, mode) => fs::mknodat(directory, name, kind, mode, 0),
            New::Symlink(target) => fs::symlinkat(target, directory, name),
        }?;
        let stat = place.stat()?;
        Ok(self.remember(place, stat))
    }

    /// Makes a file and opens it.
    pub fn create(
        &self,
        parent: u64,
        name: &[u8],
        mode: Mode,
        writing: bool,
    ) -> Outcome<(Stat, Caching)> {
        let guard = self.guard();
        let place = self.place(&guard, parent, name)?;
        self.unless(guard.on_or_below(&place.path), "create", &place.path)?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let file = fs::openat(&place.directory, name, flags, mode)?;
        let stat = self.remember(place, fs::fstat(&file)?);
        Ok((stat, self.add_handle(stat.st_ino, std::fs::File::from(file).into(), writing)?))
    }

    pub fn link(&self, inode: u64, parent: u64, name: &[u8]) -> Outcome<Stat> {
        let guard = self.guard_alone();
        let place = self.place(&guard, parent, name)?;
        self.may_change(&guard, inode, "link")?;
        self.unless(guard.on_or_below(&place.path), "create", &place.path)?;
        let source = self.path(inode)?;
        let mut parts = source.rsplitn(2, |&byte| byte == b'/');
        let (last, above) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let directory = self.tree.open(above, OFlags::PATH | OFlags::DIRECTORY)?;
        if tree::stat(&directory, last)?.st_ino != inode {
            return Err(Errno::NOENT);
        }
        fs::linkat(directory, last, &place.directory, name, AtFlags::empty())?;
        let stat = place.stat()?;
        Ok(self.remember(place, stat))
    }

    pub fn remove(&self, parent: u64, name: &[u8], flags: AtFlags) -> Outcome<()> {
        let guard = self.guard();
        let place = self.place(&guard, parent, name)?;
        let bar = match flags.contains(AtFlags::REMOVEDIR) {
            // Only an empty one goes, and only a directory can take its place.
            true => guard.on_path(&place.path),
            false => guard.on_or_below(&place.path),
        };
        self.unless(bar, "remove", &place.path)?;
        let inode = place.stat()?.st_ino;
        fs::unlinkat(&place.directory, name, flags)?;
        self.nodes().rename(inode, &place.name, None);
        Ok(())
    }

    pub fn rename(&self, from: (u64, &[u8]), to: (u64, &[u8]), flags: RenameFlags) -> Outcome<()> {
        if !RenameFlags::NOREPLACE.contains(flags) {
            return Err(Errno::INVAL);
        }
        let guard = self.guard_alone();
        let (from, to) = (self.place(&guard, from.0, from.1)?, self.place(&guard, to.0, to.1)?);
        for Place { path, .. } in [&from, &to] {
            self.unless(guard.on_or_below(path), "rename", path)?;
        }
        let (moved, replaced) = (from.stat()?.st_ino, to.stat().ok().map(|stat| stat.st_ino));
        fs::renameat_with(&from.directory, from.name(), &to.directory, to.name(), flags)?;
        if replaced != Some(moved) {
            let mut nodes = self.nodes();
            replaced.inspect(|&replaced| nodes.rename(replaced, &to.name, None));
            nodes.rename(moved, &from.name, Some(to.name));
        }
        Ok(())
    }

    fn place(&self, _guard: &Guard, parent: u64, name: &[u8]) -> Outcome<Place> {
        if name.is_empty() || tree::is_dot(name) || name.contains(&b'/') {
            return Err(Errno::INVAL);
        }
        let above = self.path(parent)?;
        let directory = self.tree.open(&above, OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(Place { directory, name: (parent, name.into()), path: tree::join(&above, name) })
    }

    fn remember(&self, place: Place, stat: Stat) -> Stat {
        self.nodes().remember(place.name, &stat);
        stat
    }
}
