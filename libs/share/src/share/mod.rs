//! One tree as a guest sees it.
//!
//! `paths` is held from a node's path until its descriptor, and alone for a rename, so that no path
//! comes to mean another file in between. `state` is taken after it, and never held over a system call.

mod attributes;
mod content;
mod handles;
mod listings;
mod names;
mod saved;

use std::{
    collections::BTreeMap,
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex, MutexGuard, RwLock,
        atomic::{AtomicU64, Ordering},
    },
};

use berth_sys::beneath;
use rustix::{
    fs::{OFlags, Stat},
    io::Errno,
};

pub use self::{
    attributes::Changes,
    listings::Listed,
    names::{New, Owner},
    saved::Stale,
};
use self::{handles::Handles, listings::Listings};
use crate::{Outcome, POISON, control::Side, nodes::Nodes};

pub struct Share {
    side: Side,
    /// Bounds the names that the guest knows, those that it knows to be absent, and those that it is listing.
    most_names: usize,
    /// By the path at which each stands.
    mounts: RwLock<BTreeMap<Vec<u8>, Arc<OwnedFd>>>,
    paths: RwLock<()>,
    state: Mutex<State>,
    round_trips: AtomicU64,
}

struct State {
    nodes: Nodes,
    handles: Handles,
    listings: Listings,
    /// It has been loaded or has a new scope, and the guest has yet to be told what has changed.
    unreviewed: bool,
}

/// A node, and its attributes as the guest is to see them.
pub struct Entry {
    pub node: u64,
    pub stat: Stat,
}

impl Share {
    pub fn new(side: Side, most_names: usize) -> Self {
        let nodes = Nodes::new(None, side == Side::Workspace);
        let (handles, listings) = Default::default();
        let state = Mutex::new(State { nodes, handles, listings, unreviewed: false });
        let (mounts, paths, round_trips) = Default::default();
        Self { side, most_names, mounts, paths, state, round_trips }
    }

    /// Whether the guest keeps what it has learnt, and its users own what they make.
    pub fn is_cached(&self) -> bool {
        self.side == Side::Workspace
    }

    pub fn show(&self, path: Vec<u8>, mount: OwnedFd) {
        self.mounts.write().expect(POISON).insert(path, mount.into());
    }

    pub fn count_round_trip(&self) {
        self.round_trips.fetch_add(1, Ordering::Relaxed);
    }

    pub fn round_trips(&self) -> u64 {
        self.round_trips.load(Ordering::Relaxed)
    }

    pub fn forget(&self, node: u64, lookups: u64) {
        self.state().nodes.forget(node, lookups);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(POISON)
    }

    fn open_node(&self, node: u64, flags: OFlags) -> Outcome<OwnedFd> {
        let _paths = self.paths.read().expect(POISON);
        let path = self.state().nodes.path(node)?;
        self.open_path(&path, flags)
    }

    fn open_path(&self, path: &[u8], flags: OFlags) -> Outcome<OwnedFd> {
        let below = |(top, mount): (&Vec<u8>, &Arc<OwnedFd>)| match path.strip_prefix(&top[..])? {
            rest if top.is_empty() || rest.is_empty() => Some((mount.clone(), rest)),
            rest => Some((mount.clone(), rest.strip_prefix(b"/")?)),
        };
        let found = self.mounts.read().expect(POISON).iter().rev().find_map(below);
        let (mount, rest) = found.ok_or(Errno::NODEV)?;
        beneath::open(mount, rest, flags)
    }

    /// In a share that is not cached, a node stays the version that it was looked up as.
    fn entry(&self, node: u64, stat: Stat) -> Outcome<Entry> {
        Ok(Entry { node, stat: self.state().nodes.tell(node, stat, self.is_cached())? })
    }
}
