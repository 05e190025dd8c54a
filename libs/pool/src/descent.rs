//! Which trees in the object store a subvolume descends from, and since when.
//!
//! A transaction's number means something only in this pool, and says what differs only along one
//! line of snapshots. So every fact here is about one subvolume, named by its uuid, and is used
//! only for that one and for those that were copied from it.

use std::{
    fs::File,
    io,
    time::{SystemTime, UNIX_EPOCH},
};

use berth_sys::btrfs::{self, Info};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Area, Difference, Page, Pool, Tree, changes};

/// How many ancestors, and how many stored trees, a subvolume remembers.
const REMEMBERED: usize = 16;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Descent {
    /// Nearest first: it is each of these at that transaction, and what later ones did.
    pub ancestors: Vec<(Uuid, u64)>,
    /// Latest first: it is each of these stored trees, and what transactions after that one did.
    bases: Vec<(Uuid, u64)>,
    /// It has been copied, so what its copies turn out to equal is worth noting.
    copied: bool,
    /// Set if it never changes, and has been uploaded or fetched.
    pub stored: Option<Stored>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stored {
    /// What had to be read or written for that, which is about what it alone holds.
    pub bytes: u64,
    pub unix_seconds: u64,
}

impl Page for Descent {
    const KIND: &str = "descent.v1";
}

impl Descent {
    fn add_base(&mut self, base: Uuid, transaction: u64) {
        self.bases.retain(|&(other, _)| other != base);
        self.bases.push((base, transaction));
        self.bases.sort_by_key(|&(_, transaction)| std::cmp::Reverse(transaction));
        self.bases.truncate(REMEMBERED);
    }
}

/// An offered tree that differs from a subvolume only by what was done after `since`.
#[derive(Clone, Copy)]
struct Relative {
    index: usize,
    since: u64,
    /// The ancestor that went on to become that tree, if it did so after the two had parted.
    through: Option<Uuid>,
}

/// A short name for a stored tree's root.
fn name(root: &[u8]) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, root)
}

/// Nothing that a subvolume has is later than this, and nothing that it gets will be as early.
fn latest(info: Info) -> u64 {
    info.created.max(info.changed)
}

impl Pool {
    pub(crate) fn record_descent(&self, copy: Tree, source: &File) -> io::Result<()> {
        let (info, from) = (self.info(copy)?, btrfs::subvolume_info(source)?);
        let (parent, mut descent) = (Uuid::from_bytes(from.uuid), self.descent(copy.tenant, from)?);
        if !descent.copied {
            self.amend(copy.tenant, parent, |page: &mut Descent| page.copied = true)?;
        }
        descent.ancestors.insert(0, (parent, info.created));
        descent.ancestors.truncate(REMEMBERED);
        descent.bases.retain(|&(_, transaction)| transaction <= info.created);
        let descent = Descent { copied: false, stored: None, ..descent };
        self.amend(copy.tenant, Uuid::from_bytes(info.uuid), |page| *page = descent)
    }

    /// Notes that a tree which has been synced is now the same as the stored tree `root`.
    pub fn record_base(&self, tree: Tree, root: &[u8]) -> io::Result<()> {
        let info = self.info(tree)?;
        let add = |page: &mut Descent| page.add_base(name(root), latest(info));
        self.amend(tree.tenant, Uuid::from_bytes(info.uuid), add)
    }

    /// Notes that an image or a part of a snapshot is the stored tree `root`, as its source was.
    pub fn record_stored(&self, tree: Tree, root: &[u8], bytes: u64) -> io::Result<()> {
        let info = self.info(tree)?;
        let unix_seconds =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        self.amend(tree.tenant, Uuid::from_bytes(info.uuid), |page: &mut Descent| {
            page.add_base(name(root), latest(info));
            page.stored.get_or_insert(Stored { bytes, unix_seconds });
        })?;
        let unchanged = info.changed <= info.created;
        info.parent.filter(|_| unchanged).map_or(Ok(()), |parent| {
            self.amend(tree.tenant, Uuid::from_bytes(parent), |page: &mut Descent| {
                // Otherwise the source has gone, and its page with it.
                if page.copied {
                    page.add_base(name(root), info.created);
                }
            })
        })
    }

    /// Whether `tree` exists, never changes, and is the stored tree `root`.
    pub fn equals(&self, tree: Tree, root: &[u8]) -> bool {
        self.info(tree).is_ok_and(|info| {
            let page = self.descent(tree.tenant, info).unwrap_or_default();
            page.stored.is_some() && page.bases.contains(&(name(root), latest(info)))
        })
    }

    /// Whether nothing was written on the way from `earlier` to `tree`, neither of which ever changes.
    pub fn is_unchanged_since(&self, tree: Tree, earlier: Tree) -> io::Result<bool> {
        let (new, old) = (self.info(tree)?, self.info(earlier)?);
        let are_siblings = new.parent == old.parent && old.changed <= old.created;
        let ancestors = self.descent(tree.tenant, new)?.ancestors;
        let descends = ancestors.iter().any(|(it, _)| *it.as_bytes() == old.uuid);
        Ok(new.changed == old.changed && (are_siblings || descends))
    }

    /// Picks one of the `offered` stored trees, and says where `tree` may differ from it. `tree`
    /// must be a snapshot that nothing has written since. None means that all of it must be read.
    pub fn difference(
        &self,
        tree: Tree,
        offered: &[&[u8]],
    ) -> io::Result<Option<(usize, Difference)>> {
        let (file, relatives) = (File::open(self.path(tree))?, self.relatives(tree, offered)?);
        let nearest = |direct| {
            let those = relatives.iter().filter(|it| it.through.is_none() == direct);
            those.max_by_key(|it| it.since).copied()
        };
        let mut best = match nearest(true) {
            Some(it) => changes::since(&file, it.since, None)?.map(|found| (it, found)),
            None => None,
        };
        // A fork's source has often moved on, and the tree that they shared is no longer kept.
        if let Some(other) = nearest(false)
            && best.as_ref().is_none_or(|(it, found)| it.since < other.since && !found.is_small())
            && let Ok(Some(found)) = self.difference_through(tree, &file, other)
            && best.as_ref().is_none_or(|(_, direct)| found.cost() < direct.cost())
        {
            best = Some((other, found));
        }
        Ok(best.map(|(it, found)| (it.index, found)))
    }

    /// Whatever the ancestor did on its way to the stored tree still shows in it now.
    fn difference_through(
        &self,
        tree: Tree,
        file: &File,
        relative: Relative,
    ) -> io::Result<Option<Difference>> {
        let area = if tree.area == Area::SavedRoots { Area::Roots } else { Area::Volumes };
        let mut living = self.list_of(tree.tenant, area)?.into_iter();
        let Some(ancestor) = living.find(|&it| self.identity(it).ok() == relative.through) else {
            return Ok(None);
        };
        // A search of a tree that is being written could miss what is deleted meanwhile.
        let still = Area::Staging.tree(tree.tenant, Uuid::now_v7());
        self.create(still, Some(ancestor), None)?;
        let found = File::open(self.path(still)).and_then(|witness| {
            match btrfs::subvolume_info(&witness)?.parent.map(Uuid::from_bytes) {
                parent if parent != relative.through => Ok(None),
                _ => changes::since(file, relative.since, Some(&witness)),
            }
        });
        self.remove(still)?;
        found
    }

    fn relatives(&self, tree: Tree, offered: &[&[u8]]) -> io::Result<Vec<Relative>> {
        let (info, names) = (self.info(tree)?, offered.iter().map(|root| name(root)));
        let (names, mut found) = (names.collect::<Vec<_>>(), Vec::new());
        let own = (Uuid::from_bytes(info.uuid), u64::MAX);
        for (ancestor, parted) in
            [own].into_iter().chain(self.descent(tree.tenant, info)?.ancestors)
        {
            for (base, transaction) in self.page::<Descent>(tree.tenant, ancestor)?.bases {
                let Some(index) = names.iter().position(|&name| name == base) else { continue };
                let through = (transaction > parted).then_some(ancestor);
                found.push(Relative { index, since: transaction.min(parted), through });
            }
        }
        Ok(found)
    }

    /// btrfs itself knows one step of it, which is all there is for a tree of an earlier release.
    pub(crate) fn descent(&self, tenant: Uuid, info: Info) -> io::Result<Descent> {
        let mut descent: Descent = self.page(tenant, Uuid::from_bytes(info.uuid))?;
        if descent.ancestors.is_empty() {
            descent.ancestors.extend(info.parent.map(|it| (Uuid::from_bytes(it), info.created)));
        }
        Ok(descent)
    }
}
