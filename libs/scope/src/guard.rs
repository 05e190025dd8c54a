//! What one scope says of the names and the files in a tree.
//!
//! A name is judged by its path. A file with several names is held to the strictest of them, which
//! takes a search of all that is protected. That cannot change under this scope, so one search does.

use std::{
    collections::HashMap,
    os::fd::OwnedFd,
    sync::{Mutex, OnceLock},
};

use berth_rules::{Access, Scope};
use rustix::{
    fs::{Mode, OFlags, openat},
    io::Errno,
};

use crate::{
    Outcome, POISON,
    tree::{self, Tree},
};

/// A path of the scope that stands in the way.
#[derive(Clone, Copy)]
pub struct Bar<'a> {
    pub path: &'a [u8],
    pub access: Access,
}

impl<'a> Bar<'a> {
    fn of((path, access): (&'a [u8], Access)) -> Option<Self> {
        (access != Access::Writable).then_some(Self { path, access })
    }

    pub fn hides(&self) -> bool {
        self.access == Access::Hidden
    }

    pub fn errno(self) -> Errno {
        if self.hides() { Errno::ACCESS } else { Errno::ROFS }
    }
}

#[derive(Default)]
pub struct Guard {
    scope: Scope,
    /// For each protected file, the position of its strictest path in the scope.
    protected: OnceLock<HashMap<u64, usize>>,
    searching: Mutex<()>,
}

impl Guard {
    pub fn new(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn on_path<'a>(&self, path: &'a [u8]) -> Option<Bar<'a>> {
        Bar::of(self.scope.rule(path)?)
    }

    /// What keeps `path` from being moved, or from being anything but a directory.
    pub fn on_or_below<'a>(&'a self, path: &'a [u8]) -> Option<Bar<'a>> {
        self.on_path(path).or_else(|| self.scope.below(path).find_map(Bar::of))
    }

    /// A hidden directory is shown for the sake of what is not hidden in it.
    pub fn conceals(&self, path: &[u8], is_directory: bool) -> bool {
        let leads_on = || self.scope.below(path).any(|(_, access)| access != Access::Hidden);
        self.scope.access(path) == Access::Hidden && !(is_directory && leads_on())
    }

    /// For a file that may have names which the caller does not know. The scope must be in force.
    pub fn on_inode(&self, tree: &Tree, inode: u64) -> Outcome<Option<Bar<'_>>> {
        let _turn = self.protected.get().is_none().then(|| self.searching.lock().expect(POISON));
        let protected = match self.protected.get() {
            Some(protected) => protected,
            None => self.search(tree).map(|found| self.protected.get_or_init(|| found))?,
        };
        Ok(protected.get(&inode).and_then(|&position| Bar::of(self.scope.paths().nth(position)?)))
    }

    fn search(&self, tree: &Tree) -> Outcome<HashMap<u64, usize>> {
        let mut found = HashMap::new();
        let mut bars = Vec::from_iter(self.scope.paths().map(Bar::of).enumerate());
        bars.sort_by_key(|(_, bar)| bar.map(|bar| bar.hides()));
        for (position, bar) in bars.into_iter().filter_map(|(at, bar)| Some((at, bar?))) {
            let Some(top) = tree.find(bar.path)? else { continue };
            found.insert(top.st_ino, position);
            if tree::is_directory(&top) {
                self.walk(tree, bar.path, |inode| _ = found.insert(inode, position))?;
            }
        }
        Ok(found)
    }

    /// Gives `each` the files that the rule for `top` covers. However deep they are, this keeps one
    /// path and one descriptor: nothing here can be moved, so `..` leads back.
    fn walk(&self, tree: &Tree, top: &[u8], mut each: impl FnMut(u64)) -> Outcome<()> {
        let enter = |from: &OwnedFd, name: &[u8]| {
            openat(from, name, OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())
        };
        let (mut directory, mut path) = (tree.open(top, OFlags::DIRECTORY)?, top.to_vec());
        let longest = self.scope.paths().map(|(path, _)| path.len()).max().unwrap_or_default();
        // For each directory on the way here, the length of its path and its unvisited directories.
        let mut levels = Vec::new();
        loop {
            let has_rules = path.len() < longest && self.scope.below(&path).next().is_some();
            let mut pending = Vec::new();
            tree::entries(&directory, |entry| {
                let name = entry.file_name().to_bytes();
                let has_own_rule = || {
                    self.scope.rule(&tree::join(&path, name)).is_some_and(|(rule, _)| rule != top)
                };
                if tree::is_dot(name) || (has_rules && has_own_rule()) {
                    return Ok(true);
                }
                match entry.file_type().is_dir() {
                    true => pending.push(name.to_vec()),
                    false => each(entry.ino()),
                }
                Ok(true)
            })?;
            levels.push((path.len(), pending));
            let name = loop {
                let Some((length, pending)) = levels.last_mut() else { return Ok(()) };
                path.truncate(*length);
                if let Some(name) = pending.pop() {
                    break name;
                }
                levels.pop();
                directory = enter(&directory, b"..")?;
            };
            directory = enter(&directory, &name)?;
            if !path.is_empty() {
                path.push(b'/');
            }
            path.extend(name);
        }
    }
}
