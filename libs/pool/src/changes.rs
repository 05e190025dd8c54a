//! Which paths of a subvolume have changed since a transaction.
//!
//! btrfs stamps each block, inode and directory entry with the transaction that last wrote it. So
//! this needs no earlier copy, trusts no time that a guest can set, and takes time in proportion
//! to what has changed.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs::File,
    io::{self, ErrorKind},
};

use crate::items::{self, Found, TOP};

/// What one search may keep in memory. Past it, reading the whole tree is not much more work.
const BUDGET: usize = 32 << 20;
/// About what it takes to keep one inode or path, beside its text.
const OVERHEAD: usize = 64;
/// Opening and reading a small file takes about as long as reading this much of a large one.
const BYTES_PER_FILE: u64 = 16 << 10;
const SMALL: u64 = 4 << 20;

/// Paths are relative to the top, which is the empty one.
#[derive(Debug, Default)]
pub struct Difference {
    /// The content, metadata or list of names of each may differ. An inode has all its paths here
    /// or below `renewed`.
    pub touched: Vec<Vec<u8>>,
    /// Each is new or names another inode, and so may all that is below it.
    pub renewed: Vec<Vec<u8>>,
    cost: u64,
}

impl Difference {
    /// Whether little has been written.
    pub fn is_small(&self) -> bool {
        self.cost < SMALL
    }

    pub(crate) fn cost(&self) -> u64 {
        self.cost
    }
}

/// None if too much has changed. With a `witness`, which was the same as `tree` at `transaction`,
/// the result holds against every state that the witness has had since.
pub(crate) fn since(
    tree: &File,
    transaction: u64,
    witness: Option<&File>,
) -> io::Result<Option<Difference>> {
    let mut search = Search {
        tree,
        since: transaction,
        inodes: BTreeSet::new(),
        entries: Vec::new(),
        directories: HashMap::from([(TOP, Vec::new())]),
        cost: 0,
        left: BUDGET,
    };
    let found = search.own().and_then(|()| witness.map_or(Ok(()), |it| search.witnessed(it)));
    match found.and_then(|()| search.paths()) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
        found => found.map(Some),
    }
}

struct Search<'a> {
    tree: &'a File,
    since: u64,
    inodes: BTreeSet<u64>,
    entries: Vec<(u64, Vec<u8>)>,
    /// The paths that have been looked up.
    directories: HashMap<u64, Vec<u8>>,
    cost: u64,
    left: usize,
}

impl Search<'_> {
    fn own(&mut self) -> io::Result<()> {
        // All that a new inode has is found through its own name, which is new too.
        let mut new = None;
        items::later(self.tree, self.since, |found| match found {
            Found::Inode(inode) if inode.created > self.since && inode.number != TOP => {
                new = Some(inode.number);
                self.count(&inode);
                Ok(())
            }
            Found::Inode(inode) => self.touch(&inode),
            Found::Entry(entry) if new == Some(entry.directory) => Ok(()),
            Found::Entry(entry) => self.renew(&entry),
        })
    }

    fn witnessed(&mut self, witness: &File) -> io::Result<()> {
        let since = self.since;
        items::later(witness, since, |found| {
            let Found::Inode(inode) = found else { return Ok(()) };
            if inode.created > since {
                return Ok(());
            }
            self.touch(&inode)?;
            if !inode.is_directory {
                return Ok(());
            }
            // What the witness has since removed may have been anything in between.
            let mut kept = HashSet::new();
            items::entries(witness, inode.number, |entry| {
                kept.extend((entry.created <= since).then_some(entry.index));
                self.spend(size_of::<u64>() * 2)
            })?;
            items::entries(self.tree, inode.number, |entry| match kept.contains(&entry.index) {
                true => Ok(()),
                false => self.renew(&entry),
            })
        })
    }

    fn count(&mut self, inode: &items::Inode) {
        let content = if inode.is_directory { 0 } else { inode.size };
        self.cost = self.cost.saturating_add(content).saturating_add(BYTES_PER_FILE);
    }

    fn touch(&mut self, inode: &items::Inode) -> io::Result<()> {
        self.count(inode);
        self.inodes.insert(inode.number);
        self.spend(OVERHEAD)
    }

    fn renew(&mut self, entry: &items::Entry<'_>) -> io::Result<()> {
        self.entries.push((entry.directory, entry.name.to_vec()));
        self.spend(OVERHEAD + entry.name.len())
    }

    fn paths(mut self) -> io::Result<Difference> {
        let mut difference = Difference { cost: self.cost, ..Difference::default() };
        for inode in std::mem::take(&mut self.inodes) {
            if inode == TOP {
                difference.touched.push(Vec::new());
                continue;
            }
            for (directory, name) in items::names(self.tree, inode)? {
                difference.touched.push(self.path(directory, &name)?);
            }
        }
        for (directory, name) in std::mem::take(&mut self.entries) {
            difference.renewed.push(self.path(directory, &name)?);
        }
        Ok(difference)
    }

    /// Climbs to a directory whose path is known, and comes down again.
    fn path(&mut self, mut directory: u64, name: &[u8]) -> io::Result<Vec<u8>> {
        let mut below = Vec::new();
        while !self.directories.contains_key(&directory) {
            let names = items::names(self.tree, directory)?;
            let (parent, name) = names.into_iter().next().ok_or(ErrorKind::InvalidData)?;
            self.spend(OVERHEAD + name.len())?;
            below.push((directory, name));
            directory = parent;
        }
        let mut path = self.directories[&directory].clone();
        for (directory, name) in below.into_iter().rev() {
            self.descend(&mut path, &name)?;
            self.directories.insert(directory, path.clone());
        }
        self.descend(&mut path, name)?;
        Ok(path)
    }

    fn descend(&mut self, path: &mut Vec<u8>, name: &[u8]) -> io::Result<()> {
        if !path.is_empty() {
            path.push(b'/');
        }
        path.extend(name);
        self.spend(OVERHEAD + path.len())
    }

    fn spend(&mut self, bytes: usize) -> io::Result<()> {
        self.left = self.left.checked_sub(bytes).ok_or(ErrorKind::OutOfMemory)?;
        Ok(())
    }
}
