//! The files that a guest knows, each by a number of the server's and by the names that lead to it. A
//! server that is loaded with them finds them again by those names, on any host.
//!
//! These messages are part of saved memory, so fields are added and never changed.

use std::collections::{BTreeSet, HashMap, HashSet};

use prost::Message;
use rustix::{
    fs::{FileType, Stat},
    io::Errno,
};

use crate::Outcome;

pub const ROOT: u64 = 1;
/// Bounds the work for one request, whatever names a guest has made up.
const DEEPEST: usize = 4096;
/// Inode numbers that the guest is shown have the epoch above these bits.
const INODE_BITS: u32 = 40;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub struct Name {
    #[prost(uint64, tag = "1")]
    pub parent: u64,
    #[prost(bytes, tag = "2")]
    pub last: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    /// A file that is deleted or replaced has none.
    #[prost(message, repeated, tag = "1")]
    pub names: Vec<Name>,
    #[prost(uint64, tag = "2")]
    lookups: u64,
    /// On the host.
    #[prost(uint64, tag = "3")]
    pub inode: u64,
    /// To the guest, for as long as it knows the file.
    #[prost(uint64, tag = "4")]
    shown: u64,
    #[prost(uint32, tag = "5")]
    mode: u32,
    /// What the guest was last told of its size, time, owner and links.
    #[prost(uint64, repeated, tag = "6")]
    stamp: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Table {
    #[prost(map = "uint64, message", tag = "1")]
    nodes: HashMap<u64, Node>,
    #[prost(uint64, tag = "2")]
    last: u64,
    /// Rises when the host's inode numbers have changed, so that no two files are shown with one.
    #[prost(uint64, tag = "3")]
    pub epoch: u64,
}

pub struct Nodes {
    pub table: Table,
    /// Names that the guest has been told lead nowhere, and will not ask about again.
    pub absent: BTreeSet<Name>,
    by_name: HashMap<Name, u64>,
    /// Only for a share whose inode numbers can be relied on.
    by_inode: Option<HashMap<u64, u64>>,
}

impl Node {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_like(&self, stat: &Stat) -> bool {
        self.kind() == FileType::from_raw_mode(stat.st_mode)
    }

    pub fn is_unchanged(&self, stat: &Stat) -> bool {
        self.mode == stat.st_mode && self.stamp == stamp(stat)
    }
}

fn stamp(it: &Stat) -> [u64; 5] {
    let owner = u64::from(it.st_uid) << 32 | u64::from(it.st_gid);
    [it.st_size as _, it.st_mtime as _, it.st_mtime_nsec as _, owner, it.st_nlink as _]
}

impl Nodes {
    /// Those that come from a saved `table` have no inode until they are [`Self::located`].
    pub fn new(table: Option<Table>, has_inodes: bool) -> Self {
        let mut table = table.unwrap_or(Table { last: ROOT, ..Table::default() });
        let root = Node { shown: ROOT, mode: FileType::Directory.as_raw_mode(), ..Node::default() };
        table.nodes.entry(ROOT).or_insert(root);
        let names = table
            .nodes
            .iter()
            .flat_map(|(&id, it)| it.names.iter().map(move |name| (name.clone(), id)));
        Self {
            by_name: names.collect(),
            by_inode: has_inodes.then(HashMap::new),
            absent: BTreeSet::new(),
            table,
        }
    }

    pub fn count(&self) -> usize {
        self.by_name.len().max(self.table.nodes.len())
    }

    pub fn all(&self) -> Vec<u64> {
        self.table.nodes.keys().copied().collect()
    }

    pub fn get(&self, id: u64) -> Outcome<&Node> {
        self.table.nodes.get(&id).ok_or(Errno::STALE)
    }

    pub fn named(&self, name: &Name) -> Option<u64> {
        self.by_name.get(name).copied()
    }

    pub fn with_inode(&self, inode: u64) -> Option<u64> {
        self.by_inode.as_ref()?.get(&inode).copied()
    }

    /// Counts one more entry that the guest is given, for a node that is `known` or else a new one.
    pub fn remember(&mut self, name: Name, stat: &Stat, known: Option<u64>) -> u64 {
        let id = known.unwrap_or_else(|| {
            self.table.last += 1;
            let (id, inode) = (self.table.last, stat.st_ino);
            let lasting = inode.wrapping_add(self.table.epoch << INODE_BITS);
            let shown = if self.by_inode.is_some() { lasting } else { id };
            self.table.nodes.insert(id, Node { shown, ..Node::default() });
            self.located(id, inode);
            id
        });
        self.table.nodes.entry(id).and_modify(|node| node.lookups += 1);
        self.give(name, Some(id));
        id
    }

    pub fn located(&mut self, id: u64, inode: u64) {
        self.table.nodes.entry(id).and_modify(|node| node.inode = inode);
        self.by_inode.as_mut().map(|all| all.insert(inode, id));
    }

    /// Gives what the guest is about to be told its inode number, and may note it.
    pub fn tell(&mut self, id: u64, mut stat: Stat, noted: bool) -> Outcome<Stat> {
        let node = self.table.nodes.get_mut(&id).ok_or(Errno::STALE)?;
        if noted {
            (node.mode, node.stamp) = (stat.st_mode, stamp(&stat).into());
        }
        stat.st_ino = node.shown;
        Ok(stat)
    }

    /// Has `name` lead to a node, or to none.
    pub fn give(&mut self, name: Name, to: Option<u64>) {
        if self.named(&name) == to {
            return;
        }
        let old = self.by_name.remove(&name);
        if let Some(node) = old.and_then(|old| self.table.nodes.get_mut(&old)) {
            node.names.retain(|other| *other != name);
        }
        if let Some((id, node)) = to.and_then(|id| Some((id, self.table.nodes.get_mut(&id)?))) {
            self.absent.remove(&name);
            node.names.push(name.clone());
            self.by_name.insert(name, id);
        }
    }

    pub fn forget(&mut self, id: u64, lookups: u64) {
        let Some(node) = self.table.nodes.get_mut(&id).filter(|_| id != ROOT) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups > 0 {
            return;
        }
        let Node { names, inode, .. } = self.table.nodes.remove(&id).unwrap_or_default();
        names.iter().for_each(|name| _ = self.by_name.remove(name));
        let first_in = |parent| Name { parent, last: Vec::new() };
        self.absent.extract_if(first_in(id)..first_in(id + 1), |_| true).for_each(drop);
        if self.with_inode(inode) == Some(id) {
            self.by_inode.as_mut().map(|all| all.remove(&inode));
        }
    }

    /// These nodes, and the directories that they are in.
    pub fn with_ancestors(&self, mut next: Vec<u64>) -> HashSet<u64> {
        let mut found = HashSet::new();
        while let Some(id) = next.pop() {
            if let Some(node) = self.table.nodes.get(&id).filter(|_| found.insert(id)) {
                next.extend(node.names.iter().map(|name| name.parent));
            }
        }
        found
    }

    /// One of its paths. The guest may have forgotten the directories of the others.
    pub fn path(&self, id: u64) -> Outcome<Vec<u8>> {
        if id == ROOT {
            return Ok(Vec::new());
        }
        let mut known = self.get(id)?.names.iter().filter(|name| self.get(name.parent).is_ok());
        self.path_of(known.next().ok_or(Errno::NOENT)?)
    }

    pub fn path_of<'a>(&'a self, mut name: &'a Name) -> Outcome<Vec<u8>> {
        let mut steps = vec![name.last.as_slice()];
        while name.parent != ROOT {
            name = self.get(name.parent)?.names.first().ok_or(Errno::NOENT)?;
            steps.push(&name.last);
            if steps.len() > DEEPEST {
                return Err(Errno::NAMETOOLONG);
            }
        }
        steps.reverse();
        Ok(steps.join(&b'/'))
    }
}
