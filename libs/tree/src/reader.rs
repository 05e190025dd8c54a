//! Fetches blobs, in few requests.
//!
//! A pack may be rewritten between any two requests. So whatever fails verification is tried once
//! more in the whole pack, fetched by one request, and only what fails there is damage.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
};

use berth_objects::Store;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use moka::{policy::EvictionPolicy, sync::Cache};

use crate::{
    Error, Result,
    blob::{PackId, Ref},
    keys::Secrets,
    layout::Layout,
    node::Node,
    pack::{self, Pack, PackKey, Sealed, Slot},
};

const CACHE_BYTES: u64 = 32 << 20;
/// The first request for a pack. It covers the index of 900 blobs, and all of a small pack.
const HEAD_BYTES: u64 = 32 << 10;
const REQUESTS: usize = 8;
/// Fetching a gap up to this size is cheaper than another request.
const GAP_BYTES: u64 = 256 << 10;
/// The most that one [`Reader::fetch`] spends on gaps.
const WASTE_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct Reader {
    pub store: Arc<dyn Store>,
    pub layout: Layout,
    pub secrets: Arc<Secrets>,
    /// Counts the bytes fetched.
    pub moved: Arc<AtomicU64>,
    /// After this many requests for single blobs of one pack, all of it is fetched.
    patience: u32,
    cache: Cache<PackId, Arc<Cached>>,
}

struct Cached {
    pack: Pack,
    requests: AtomicU32,
}

/// A blob that [`Reader::fetch`] was asked for, and is yet to be located in a response.
struct Wanted {
    position: usize,
    key: Arc<PackKey>,
    slot: Slot,
}

impl Reader {
    pub fn new(store: Arc<dyn Store>, layout: Layout, secrets: Arc<Secrets>) -> Self {
        let cache = Cache::builder()
            .max_capacity(CACHE_BYTES)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, cached: &Arc<Cached>| cached.pack.weight() as u32)
            .build();
        Self { store, layout, secrets, moved: Arc::default(), patience: 32, cache }
    }

    /// A reader that has nothing cached, and so sees what the store has now.
    pub fn fresh(&self) -> Self {
        Self::new(self.store.clone(), self.layout.clone(), self.secrets.clone())
    }

    /// For work that will read most of a tree.
    pub fn eager(self) -> Self {
        Self { patience: 4, ..self }
    }

    pub async fn node(&self, node: Ref) -> Result<Node> {
        // With whole packs cached, a walk of any length would otherwise never give up its thread.
        tokio::task::coop::consume_budget().await;
        Node::decode(&self.blob(node).await?)
    }

    /// The blob, if that takes no request.
    pub fn cached(&self, blob: Ref) -> Option<Vec<u8>> {
        let pack = &self.cache.get(&blob.pack)?.pack;
        pack.held(pack.slot(blob.id).ok()?)?.open().ok()
    }

    pub async fn blob(&self, blob: Ref) -> Result<Vec<u8>> {
        match self.by_range(blob).await {
            Ok(Some(content)) => return Ok(content),
            Ok(None) | Err(Error::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
        let pack = &self.keep(self.whole(blob.pack).await?).pack;
        pack.sealed(pack.slot(blob.id)?)?.open()
    }

    async fn by_range(&self, blob: Ref) -> Result<Option<Vec<u8>>> {
        let cached = self.indexed(blob.pack).await?;
        let slot = cached.pack.slot(blob.id)?;
        let sealed = match cached.pack.held(slot) {
            Some(sealed) => Some(sealed),
            None if cached.requests.fetch_add(1, Relaxed) == self.patience => None,
            None => {
                let bytes = self.get(blob.pack, Some(slot.range())).await?;
                Sealed::within(&cached.pack.key, slot, slot.offset, &bytes)
            }
        };
        sealed.map(|sealed| sealed.open()).transpose()
    }

    /// Fetches many blobs at once, neighbours by one request. For any that is absent from the
    /// result or does not open, ask [`Self::blob`], which gets it or says what is wrong.
    pub async fn fetch(&self, blobs: &[Ref]) -> Result<Vec<Option<Sealed>>> {
        let mut found: Vec<_> = blobs.iter().map(|_| None).collect();
        let mut by_pack = HashMap::<_, Vec<_>>::new();
        for (position, blob) in blobs.iter().enumerate() {
            by_pack.entry(blob.pack).or_default().push(position);
        }
        let mut packs = stream::iter(by_pack)
            .map(|(id, positions)| async move { (self.indexed(id).await, positions) })
            .buffer_unordered(REQUESTS);
        let mut wanted = Vec::new();
        while let Some((cached, positions)) = packs.next().await {
            let pack = match cached {
                Err(Error::Damaged(_)) => continue,
                cached => &cached?.pack,
            };
            for position in positions {
                let Ok(slot) = pack.slot(blobs[position].id) else { continue };
                match pack.held(slot) {
                    Some(sealed) => found[position] = Some(sealed.detach()),
                    None => wanted.push(Wanted { position, key: pack.key.clone(), slot }),
                }
            }
        }
        let mut runs =
            stream::iter(runs(wanted)).map(|run| self.run(run)).buffer_unordered(REQUESTS);
        while let Some(run) = runs.try_next().await? {
            run.into_iter().for_each(|(position, sealed)| found[position] = sealed);
        }
        Ok(found)
    }

    async fn run(&self, run: Vec<Wanted>) -> Result<Vec<(usize, Option<Sealed>)>> {
        let (start, end) = (run[0].slot.offset, run[run.len() - 1].slot.range().end);
        let bytes = match self.get(run[0].key.pack, Some(start..end)).await {
            Err(Error::Damaged(_)) => Bytes::new(),
            bytes => bytes?,
        };
        let cut = |one: Wanted| (one.position, Sealed::within(&one.key, one.slot, start, &bytes));
        Ok(run.into_iter().map(cut).collect())
    }

    async fn indexed(&self, id: PackId) -> Result<Arc<Cached>> {
        match self.cache.get(&id) {
            Some(cached) => Ok(cached),
            None => Ok(self.keep(self.index(id).await?)),
        }
    }

    fn keep(&self, pack: Pack) -> Arc<Cached> {
        let cached = Arc::new(Cached { pack, requests: AtomicU32::new(0) });
        self.cache.insert(cached.pack.key.pack, cached.clone());
        // Left to itself, the cache evicts only after dozens of insertions, of megabytes each.
        self.cache.run_pending_tasks();
        cached
    }

    /// The index of a pack, from the store.
    pub async fn index(&self, id: PackId) -> Result<Pack> {
        let mut head = self.get(id, Some(0..HEAD_BYTES)).await?;
        let end = Pack::index_end(id, &head)?;
        if end > head.len() {
            let rest = self.get(id, Some(head.len() as u64..end as u64)).await?;
            head = [head, rest].concat().into();
        }
        Pack::parse(id, &self.secrets, head)
    }

    /// All of a pack, from the store.
    pub async fn whole(&self, id: PackId) -> Result<Pack> {
        Pack::parse(id, &self.secrets, self.get(id, None).await?)
    }

    async fn get(&self, id: PackId, range: Option<Range<u64>>) -> Result<Bytes> {
        let key = self.layout.pack(id);
        let got = match range {
            Some(range) => self.store.get_range(&key, range).await,
            None => self.store.get(&key).await,
        };
        match got {
            Err(berth_objects::Error::NotFound(_)) => Err(pack::damaged(id, "is missing")),
            got => Ok(got.inspect(|got| _ = self.moved.fetch_add(got.len() as u64, Relaxed))?),
        }
    }
}

/// Groups blobs into runs, one for each request, bridging the smallest gaps first.
fn runs(mut wanted: Vec<Wanted>) -> Vec<Vec<Wanted>> {
    wanted.sort_unstable_by_key(|one| (one.key.pack, one.slot.offset));
    let gap = |a: &Wanted, b: &Wanted| {
        (a.key.pack == b.key.pack).then(|| b.slot.offset.saturating_sub(a.slot.range().end))
    };
    let mut gaps: Vec<_> = wanted.windows(2).filter_map(|pair| gap(&pair[0], &pair[1])).collect();
    gaps.sort_unstable();
    let mut waste = 0;
    let too_wide = gaps.into_iter().find(|gap| {
        waste += gap;
        *gap > GAP_BYTES || waste > WASTE_BYTES
    });
    let mut runs = Vec::<Vec<_>>::new();
    for one in wanted {
        let gap = runs.last().and_then(|run| gap(run.last()?, &one));
        match runs.last_mut() {
            Some(run) if gap.is_some_and(|gap| gap < too_wide.unwrap_or(u64::MAX)) => run.push(one),
            _ => runs.push(vec![one]),
        }
    }
    runs
}
