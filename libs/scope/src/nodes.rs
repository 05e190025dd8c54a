//! The files that the kernel knows, by their inode numbers in the tree. Only those that are open hold
//! a descriptor. The others are found again by name.

use std::{collections::HashMap, fs::File, sync::Arc};

use rustix::{
    fs::{FileType, Stat},
    io::Errno,
};

use crate::Outcome;

/// A directory's inode, and a name in it.
pub type Name = (u64, Vec<u8>);

pub struct Node {
    pub kind: FileType,
    /// Those that the kernel has used. A deleted file has none.
    pub names: Vec<Name>,
    /// It has had several names at once, so it may have one that is not in `names`.
    pub linked: bool,
    /// The kernel may have pages of it.
    pub paged: bool,
    /// This directory has been listed, or has had a name concealed.
    pub searched: bool,
    pub file: Option<Arc<File>>,
    pub handles: u64,
    pub writers: u64,
    lookups: u64,
}

impl Node {
    fn new(kind: FileType) -> Self {
        let (linked, paged, searched, names) = (false, false, false, Vec::new());
        Self {
            kind,
            names,
            linked,
            paged,
            searched,
            file: None,
            handles: 0,
            writers: 0,
            lookups: 0,
        }
    }
}

pub struct Nodes {
    root: u64,
    all: HashMap<u64, Node>,
}

impl Nodes {
    pub fn new(root: u64) -> Self {
        Self { root, all: HashMap::from([(root, Node::new(FileType::Directory))]) }
    }

    pub fn get(&mut self, inode: u64) -> Outcome<&mut Node> {
        self.all.get_mut(&inode).ok_or(Errno::STALE)
    }

    pub fn select(&self, wanted: impl Fn(&Node) -> bool) -> Vec<u64> {
        self.all.iter().filter(|(_, node)| wanted(node)).map(|(&inode, _)| inode).collect()
    }

    /// For each entry that the kernel is given.
    pub fn remember(&mut self, name: Name, stat: &Stat) {
        let kind = FileType::from_raw_mode(stat.st_mode);
        let node = self.all.entry(stat.st_ino).or_insert_with(|| Node::new(kind));
        node.lookups += 1;
        node.linked |= !kind.is_dir() && stat.st_nlink > 1;
        if !node.names.contains(&name) {
            node.names.push(name);
        }
    }

    pub fn forget(&mut self, inode: u64, lookups: u64) {
        let Some(node) = self.all.get_mut(&inode).filter(|_| inode != self.root) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            self.all.remove(&inode);
        }
    }

    pub fn rename(&mut self, inode: u64, old: &Name, new: Option<Name>) {
        if let Some(node) = self.all.get_mut(&inode) {
            node.names.retain(|name| name != old);
            node.names.extend(new);
        }
    }

    /// One of its paths. The kernel may have forgotten the directories of the others.
    pub fn path(&self, inode: u64) -> Option<Vec<u8>> {
        if inode == self.root {
            return Some(Vec::new());
        }
        self.all.get(&inode)?.names.iter().find_map(|name| self.path_of(name))
    }

    pub fn path_of<'a>(&'a self, mut name: &'a Name) -> Option<Vec<u8>> {
        let mut names = vec![name.1.as_slice()];
        while name.0 != self.root {
            name = self.all.get(&name.0)?.names.first()?;
            names.push(&name.1);
        }
        names.reverse();
        Some(names.join(&b'/'))
    }
}
