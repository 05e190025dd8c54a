//! Which pack has a blob, so that an upload need not store it again.
//!
//! An [`Index`] names only packs that the store has acknowledged whole. Forgetting is always safe.
//! Remembering a blob that a collection has freed is not, so its owner drops it whenever the
//! tenant's epoch changes.

use std::{
    collections::{HashMap, HashSet},
    fmt, mem,
};

use futures::{StreamExt, stream};
use parking_lot::RwLock;

use crate::{
    Archive, Error, Result,
    blob::{Id, PackId, Ref, ShortId},
    layout,
};

/// Just under the load at which a table of 2^20 slots, or 21 MiB, would double.
const GENERATION: usize = 900_000;

/// The latest blobs that it was told of: at least one generation, and at most two.
#[derive(Default)]
pub struct Known {
    new: Generation,
    old: Generation,
}

#[derive(Default)]
struct Generation {
    blobs: HashMap<ShortId, u32>,
    packs: Vec<PackId>,
    numbers: HashMap<PackId, u32>,
}

impl Known {
    pub fn find(&self, id: Id) -> Option<Ref> {
        let find = |of: &Generation| of.blobs.get(&id.short()).map(|at| of.packs[*at as usize]);
        find(&self.new).or_else(|| find(&self.old)).map(|pack| Ref { id, pack })
    }

    pub fn insert(&mut self, blob: Ref) {
        if self.new.blobs.len() >= GENERATION {
            self.old = mem::take(&mut self.new);
        }
        let Generation { blobs, packs, numbers } = &mut self.new;
        let number = numbers.entry(blob.pack).or_insert_with(|| {
            packs.push(blob.pack);
            packs.len() as u32 - 1
        });
        blobs.insert(blob.id.short(), *number);
    }
}

/// The blobs in one tenant's packs: up to 1.8 million, in about 42 MiB.
#[derive(Default)]
pub struct Index(RwLock<State>);

#[derive(Default)]
struct State {
    known: Known,
    seen: HashSet<PackId>,
}

impl fmt::Debug for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Index({} packs)", self.0.read().seen.len())
    }
}

impl Index {
    pub(crate) fn find(&self, id: Id) -> Option<Ref> {
        self.0.read().known.find(id)
    }

    pub(crate) fn add(&self, pack: PackId, ids: impl IntoIterator<Item = Id>) {
        let mut state = self.0.write();
        state.seen.insert(pack);
        ids.into_iter().for_each(|id| state.known.insert(Ref { id, pack }));
    }
}

impl Archive {
    /// Adds the packs that `index` has not seen, newest first, until it can hold no more.
    pub async fn refresh(&self, index: &Index) -> Result<()> {
        let reader = &self.reader;
        let mut gone = index.0.read().seen.clone();
        let listed = layout::list(&*reader.store, &reader.layout.packs()).await?;
        let listed: Vec<_> =
            listed.into_iter().rev().map(|(id, size)| (PackId(id), size)).collect();
        listed.iter().for_each(|(id, _)| _ = gone.remove(id));
        if !gone.is_empty() {
            // New trees must not inherit the loss of a pack.
            *index.0.write() = State::default();
        }
        let unseen: Vec<_> = {
            let state = index.0.read();
            listed.into_iter().filter(|(id, _)| !state.seen.contains(id)).collect()
        };
        let mut packs = stream::iter(unseen.clone())
            .map(|(id, size)| async move { (id, size, reader.index(id).await) })
            .buffered(16);
        let mut added = 0;
        while added < GENERATION
            && let Some((id, size, pack)) = packs.next().await
        {
            match pack {
                Ok(pack) if pack.size == size => {
                    added += pack.slots.len();
                    index.add(id, pack.slots.iter().map(|slot| slot.id));
                }
                // Cut short, or rewritten since the listing: its blobs are stored again.
                Ok(_) | Err(Error::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        index.0.write().seen.extend(unseen.into_iter().map(|(id, _)| id));
        Ok(())
    }
}
