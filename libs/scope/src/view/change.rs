//! Changing the scope, and taking from the kernel what it has cached under the old one. The kernel
//! waits for operations in progress when it is told that, so no lock is held meanwhile.

use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt, sync::atomic::Ordering};

use berth_rules::Scope;
use fuser::Notifier;
use rustix::io::Errno;

use super::View;
use crate::{Outcome, guard::Guard, tree, wire::Stale};

impl View {
    pub fn enforce(&self, scope: Scope, kernel: &Notifier) -> io::Result<Stale> {
        self.flush(kernel)?;
        let old = std::mem::replace(&mut *self.guard_alone(), Guard::new(scope));
        let mut stale = Stale::Nothing;
        let exposed = self.nodes().select(|node| node.paged || node.writers > 0);
        let differs = old.scope() != self.guard().scope();
        for inode in exposed {
            let judged = self.judge(&self.guard(), inode, |path, bar| {
                Ok(bar.map(|bar| (bar.hides(), differs && old.on_path(path).is_none())))
            });
            let (hidden, is_new) = match judged {
                Ok(Some(protected)) => protected,
                // The kernel may have forgotten it meanwhile.
                Ok(None) | Err(Errno::STALE) => continue,
                Err(error) => return Err(error.into()),
            };
            let writers = self.nodes().get(inode).map_or(0, |node| node.writers);
            if hidden || writers > 0 {
                self.drop_pages(inode, kernel)?;
            }
            if writers > 0 && is_new {
                stale = Stale::Handles;
            }
        }
        let had_hidden = self.drop_hidden_names(&old, kernel)?;
        if had_hidden || self.changes_a_listing(&old)? {
            stale = Stale::Names;
            let directories = self.nodes().select(|node| node.searched);
            directories.into_iter().try_for_each(|inode| self.drop_pages(inode, kernel))?;
        }
        Ok(stale)
    }

    pub fn allow_reopening(&self, on: bool, kernel: &Notifier) -> io::Result<()> {
        let guard = self.guard_alone();
        self.reopening.store(on, Ordering::SeqCst);
        drop(guard);
        self.drop_hidden_names(&Guard::default(), kernel).map(drop)
    }

    /// The kernel writes out a changed page before it drops it.
    pub fn flush(&self, kernel: &Notifier) -> io::Result<()> {
        let mapped = self.nodes().select(|node| node.paged && node.writers > 0);
        mapped.into_iter().try_for_each(|inode| self.drop_pages(inode, kernel))
    }

    fn drop_pages(&self, inode: u64, kernel: &Notifier) -> io::Result<()> {
        kernel.inval_inode(self.tree.number(inode), 0, 0)
    }

    /// Returns whether the kernel knew any that `old` showed.
    fn drop_hidden_names(&self, old: &Guard, kernel: &Notifier) -> io::Result<bool> {
        let (guard, mut nodes, mut hidden) = (self.guard(), self.nodes(), Vec::new());
        for inode in nodes.select(|_| true) {
            let node = nodes.get(inode)?;
            let (names, is_directory) = (node.names.clone(), node.kind.is_dir());
            hidden.extend(names.into_iter().filter(|name| {
                let Some(path) = nodes.path_of(name) else { return false };
                guard.conceals(&path, is_directory) && !old.conceals(&path, is_directory)
            }));
        }
        drop((guard, nodes));
        for (parent, name) in &hidden {
            kernel.inval_entry(self.tree.number(*parent), OsStr::from_bytes(name))?;
        }
        Ok(!hidden.is_empty())
    }

    /// Whether a directory that has been searched now shows other entries than under `old`.
    fn changes_a_listing(&self, old: &Guard) -> Outcome<bool> {
        let guard = self.guard();
        if old.scope() == guard.scope() {
            return Ok(false);
        }
        let named = old.scope().paths().chain(guard.scope().paths());
        let mut directories = Vec::new();
        for (path, _) in named {
            let slashes = path.iter().enumerate().filter(|(_, byte)| **byte == b'/');
            let ends = slashes.map(|(at, _)| at).chain([0, path.len()]);
            directories.extend(ends.map(|end| &path[..end]));
        }
        directories.sort();
        directories.dedup();
        // Below these, all that a directory has is shown or concealed with it.
        let mut changed = false;
        for directory in directories {
            let Some(stat) = self.tree.find(directory)? else { continue };
            if changed || !self.nodes().get(stat.st_ino).is_ok_and(|node| node.searched) {
                continue;
            }
            let listed = self.tree.list(directory, 0, |_, entry| {
                let (name, is_directory) =
                    (entry.file_name().to_bytes(), entry.file_type().is_dir());
                let path = tree::join(directory, name);
                changed = !tree::is_dot(name)
                    && old.conceals(&path, is_directory) != guard.conceals(&path, is_directory);
                Ok(!changed)
            });
            match listed {
                // It has been removed just now, and its listing with it.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                listed => listed?,
            }
        }
        Ok(changed)
    }
}
