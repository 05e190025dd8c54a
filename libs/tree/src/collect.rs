//! Frees what no tree refers to.
//!
//! Every step is one request that leaves all live blobs where their references say: a pack is
//! deleted, or replaced under its own name. So a crash leaves only garbage, for the next time.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, future, stream};
use uuid::Uuid;

use crate::{
    Archive, Error, Result, Root,
    blob::{Class, PackId, Ref, ShortId},
    layout,
    pack::{Builder, Pack, Slot},
    reader::Reader,
};

const REQUESTS: usize = 8;
/// Each of these may hold three copies of a pack.
const SWEEPS: usize = 4;
/// A pack is rewritten once one part in this many is garbage.
const SPARSE: u64 = 4;

/// A tenant's packs at one moment. Only these can be freed.
#[derive(Clone, Debug, Default)]
pub struct Packs {
    packs: Vec<(Uuid, u64)>,
    markers: Vec<(Uuid, u64)>,
}

impl Packs {
    pub fn len(&self) -> usize {
        self.packs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.packs.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.packs.iter().map(|(_, size)| size).sum()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Collected {
    pub deleted_packs: u64,
    pub repacked_packs: u64,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

type Live = HashMap<PackId, HashSet<ShortId>>;

impl Archive {
    pub async fn packs(&self) -> Result<Packs> {
        let Reader { store, layout, .. } = &self.reader;
        let markers = layout::list(&**store, &layout.markers()).await?;
        Ok(Packs { packs: layout::list(&**store, &layout.packs()).await?, markers })
    }

    /// Frees whatever in `packs` no tree of `roots` needs, and removes records that have markers.
    ///
    /// If any node of a root cannot be read, it fails and frees nothing. It asks `still_mine`
    /// before each change, and ends with [`Error::Cancelled`] on a no. A dry run only counts.
    pub async fn collect(
        &self,
        packs: Packs,
        roots: &[Root],
        dry_run: bool,
        still_mine: impl Fn() -> bool + Send + Sync,
    ) -> Result<Collected> {
        let reader = self.reader.fresh().eager();
        let live = mark(&reader, roots).await?;
        let sweeper = &Sweeper { reader, live, dry_run, still_mine: &still_mine };
        // Records go first, so that none is left that names a freed tree.
        if !dry_run {
            sweeper.records(&packs.markers).await?;
        }
        let mut total = Collected::default();
        let mut swept = stream::iter(packs.packs)
            .map(|(id, size)| sweeper.pack(PackId(id), size))
            .buffer_unordered(SWEEPS);
        while let Some((before, after)) = swept.try_next().await? {
            total.deleted_packs += u64::from(after.is_none());
            total.repacked_packs += u64::from(after.is_some_and(|after| after < before));
            total.freed_bytes += before - after.unwrap_or(0);
            total.kept_bytes += after.unwrap_or(0);
        }
        Ok(total)
    }
}

async fn mark(reader: &Reader, roots: &[Root]) -> Result<Live> {
    let mut marks = Marks::default();
    roots.iter().for_each(|root| marks.node(root.0));
    while !marks.unread.is_empty() {
        let next = marks.unread.split_off(marks.unread.len().saturating_sub(REQUESTS));
        let reads: Vec<_> = next.into_iter().map(|node| reader.node(node)).collect();
        for node in future::try_join_all(reads).await? {
            node.refs(|class, blob| match class {
                Class::Node => marks.node(blob),
                Class::Data => _ = marks.blob(blob),
            });
        }
        // Sooner than the reader would, since the caller may renew its lease in this same task.
        tokio::task::yield_now().await;
    }
    Ok(marks.live)
}

#[derive(Default)]
struct Marks {
    live: Live,
    unread: Vec<Ref>,
}

impl Marks {
    fn blob(&mut self, blob: Ref) -> bool {
        self.live.entry(blob.pack).or_default().insert(blob.id.short())
    }

    fn node(&mut self, node: Ref) {
        if self.blob(node) {
            self.unread.push(node);
        }
    }
}

struct Sweeper<'a> {
    reader: Reader,
    live: Live,
    dry_run: bool,
    still_mine: &'a (dyn Fn() -> bool + Send + Sync),
}

impl Sweeper<'_> {
    fn check(&self) -> Result<()> {
        if (self.still_mine)() { Ok(()) } else { Err(Error::Cancelled) }
    }

    async fn delete(&self, key: String) -> Result<()> {
        self.check()?;
        Ok(self.reader.store.delete(&key).await?)
    }

    /// A marker that is newer than the listing stays, as its record may still be on its way.
    async fn records(&self, listed: &[(Uuid, u64)]) -> Result<()> {
        let Reader { store, layout, .. } = &self.reader;
        let remove = |marker: (Uuid, u64)| async move {
            self.delete(layout.record(marker.0)).await?;
            match listed.binary_search(&marker) {
                Ok(_) => self.delete(layout.marker(marker.0)).await,
                Err(_) => Ok(()),
            }
        };
        let markers = layout::list(&**store, &layout.markers()).await?;
        stream::iter(markers).map(remove).buffer_unordered(REQUESTS).try_collect().await
    }

    /// Gives the size of the pack before, and after unless it is deleted.
    async fn pack(&self, id: PackId, size: u64) -> Result<(u64, Option<u64>)> {
        let Some(live) = self.live.get(&id) else {
            if !self.dry_run {
                self.delete(self.reader.layout.pack(id)).await?;
            }
            return Ok((size, None));
        };
        match self.repack(id, size, live).await {
            Err(Error::Damaged(problem)) => {
                tracing::warn!(problem, "a damaged pack is left as it is");
                Ok((size, Some(size)))
            }
            after => Ok((size, Some(after?))),
        }
    }

    async fn repack(&self, id: PackId, size: u64, live: &HashSet<ShortId>) -> Result<u64> {
        let kept = |pack: &Pack| -> Vec<Slot> {
            pack.slots.iter().filter(|slot| live.contains(&slot.id.short())).copied().collect()
        };
        let slots = kept(&self.reader.index(id).await?);
        if slots.len() < live.len() {
            return Err(crate::pack::damaged(id, "lacks blobs that are in use"));
        }
        let after = Pack::size_with(&slots);
        if size.saturating_sub(after) * SPARSE < size {
            return Ok(size);
        }
        if !self.dry_run {
            let pack = self.reader.whole(id).await?;
            let mut builder = Builder::new(id, pack.key.class);
            pack.copy(kept(&pack), &mut builder)?;
            let object = builder.seal(&self.reader.secrets);
            self.check()?;
            self.reader.store.put(&self.reader.layout.pack(id), object).await?;
        }
        Ok(after)
    }
}
