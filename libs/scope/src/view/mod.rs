//! The tree as its scope shows it.
//!
//! Every operation holds the guard from its decision until its effect. A change of scope, a rename
//! and a link hold it alone, so no path comes to mean another file in between. `nodes` is taken
//! after the guard, and never held over a system call.

mod attributes;
mod change;
mod content;
mod names;

use std::{
    fs::File,
    sync::{Arc, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard, atomic::AtomicBool},
};

use rustix::{
    fs::{self, FileType, OFlags},
    io::Errno,
};

pub use self::{attributes::Attributes, content::Caching, names::New};
use crate::{
    Outcome, POISON,
    denials::Denials,
    guard::{Bar, Guard},
    nodes::{Node, Nodes},
    tree::Tree,
};

pub struct View {
    pub tree: Tree,
    pub denials: Denials,
    /// Allows everything until the first scope comes. Nobody is given the mount before that.
    guard: RwLock<Guard>,
    nodes: Mutex<Nodes>,
    reopening: AtomicBool,
}

impl View {
    pub fn new(tree: Tree) -> Self {
        Self {
            nodes: Mutex::new(Nodes::new(tree.root_inode)),
            tree,
            denials: Denials::default(),
            guard: RwLock::default(),
            reopening: AtomicBool::new(false),
        }
    }

    pub fn nodes(&self) -> MutexGuard<'_, Nodes> {
        self.nodes.lock().expect(POISON)
    }

    fn guard(&self) -> RwLockReadGuard<'_, Guard> {
        self.guard.read().expect(POISON)
    }

    fn guard_alone(&self) -> RwLockWriteGuard<'_, Guard> {
        self.guard.write().expect(POISON)
    }

    fn path(&self, inode: u64) -> Outcome<Vec<u8>> {
        self.nodes().path(inode).ok_or(Errno::NOENT)
    }

    /// Calls `decide` with a file's path, if it still has one, and with what protects the file.
    fn judge<T>(
        &self,
        guard: &Guard,
        inode: u64,
        decide: impl FnOnce(&[u8], Option<Bar>) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut nodes = self.nodes();
        let (linked, path) = (nodes.get(inode)?.linked, nodes.path(inode));
        drop(nodes);
        let bar = match &path {
            _ if linked => guard.on_inode(&self.tree, inode)?,
            Some(path) => guard.on_path(path),
            None => None,
        };
        decide(path.as_deref().unwrap_or_default(), bar)
    }

    fn may_read(&self, guard: &Guard, inode: u64) -> Outcome<()> {
        self.judge(guard, inode, |path, bar| self.unless(bar.filter(Bar::hides), "read", path))
    }

    fn may_change(&self, guard: &Guard, inode: u64, action: &str) -> Outcome<()> {
        self.judge(guard, inode, |path, bar| self.unless(bar, action, path))
    }

    fn unless(&self, bar: Option<Bar>, action: &str, path: &[u8]) -> Outcome<()> {
        let Some(bar) = bar else { return Ok(()) };
        self.denials.note(action, path, bar);
        Err(bar.errno())
    }

    /// Whatever is neither a regular file nor a directory is only located, and never opened.
    fn file(&self, _guard: &Guard, inode: u64) -> Outcome<Arc<File>> {
        let flags = match self.nodes().get(inode)? {
            Node { file: Some(file), .. } => return Ok(file.clone()),
            node if node.kind == FileType::RegularFile => OFlags::RDWR,
            node if node.kind == FileType::Directory => OFlags::DIRECTORY,
            _ => OFlags::PATH,
        };
        let file = self.tree.open(&self.path(inode)?, flags)?;
        // It may have been deleted just now, and its name given to another.
        if fs::fstat(&file)?.st_ino != inode {
            return Err(Errno::NOENT);
        }
        Ok(Arc::new(file.into()))
    }
}
