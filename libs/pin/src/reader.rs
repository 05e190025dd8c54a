//! Reading a pin's objects through its cache, and ahead of whoever reads in order: further into a
//! large file, or on through the small files that follow. A block is fetched once, however many wait.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
};

use crate::{BLOCK_BYTES, Cache, Entry, Index, cache::Block};

/// The blocks in one request, and how many are asked for beyond the one that is being read.
const RUN: u64 = 4;
const BLOCKS_AHEAD: u64 = 32;
const SMALL_BYTES: u64 = 256 << 10;
const FILES_AHEAD: usize = 64;
/// Blocks in flight, apart for those that nobody waits for yet.
const WANTED_AT_ONCE: usize = 32;
const AHEAD_AT_ONCE: usize = 64;
/// Enough to tell several readers that are each in order from one that is not.
const REMEMBERED: usize = 32;
const ENTRY_CACHE_BYTES: u64 = 32 << 20;

/// Where blocks come from.
#[async_trait]
pub trait Origin: Send + Sync {
    /// All of the bytes in these blocks, or `None` after it has made the cause known.
    async fn fetch(&self, entry: &Entry, blocks: Range<u64>) -> Option<Bytes>;
}

/// Closes with no value if the fetch fails.
type Flight = watch::Receiver<Option<Bytes>>;

pub struct Reader {
    pub(crate) index: Index,
    pub(crate) runtime: Handle,
    cache: Cache,
    origin: Box<dyn Origin>,
    /// Those that are long, since they name many copies.
    entries: moka::sync::Cache<usize, Arc<Entry>>,
    flights: Mutex<HashMap<Block, Flight>>,
    recent: Mutex<VecDeque<Block>>,
    wanted: Arc<Semaphore>,
    ahead: Arc<Semaphore>,
}

impl Reader {
    /// Fetches on the current runtime.
    pub fn new(index: Index, cache: Cache, origin: impl Origin + 'static) -> Arc<Self> {
        let entries = moka::sync::Cache::builder().max_capacity(ENTRY_CACHE_BYTES);
        Arc::new(Self {
            index,
            runtime: Handle::current(),
            cache,
            origin: Box::new(origin),
            entries: entries.weigher(|_, entry: &Arc<Entry>| entry.copies.len() as u32).build(),
            flights: Mutex::default(),
            recent: Mutex::default(),
            wanted: Semaphore::new(WANTED_AT_ONCE).into(),
            ahead: Semaphore::new(AHEAD_AT_ONCE).into(),
        })
    }

    fn entry(&self, at: usize) -> Option<Arc<Entry>> {
        self.entries.get(&at).or_else(|| {
            let entry = Arc::new(self.index.entry(at).ok()?);
            if entry.block_ids().len() > 64 {
                self.entries.insert(at, entry.clone());
            }
            Some(entry)
        })
    }

    /// Short if the object ends first. It is ready at once if all of it is in the cache.
    pub(crate) async fn read(self: Arc<Self>, at: usize, range: Range<u64>) -> Option<Vec<u8>> {
        let entry = self.entry(at)?;
        let (mut offset, end, mut data) = (range.start, range.end.min(entry.size), Vec::new());
        while offset < end {
            let (block, start) = (offset / BLOCK_BYTES, offset % BLOCK_BYTES);
            let part = start..BLOCK_BYTES.min(start + end - offset);
            offset += part.end - part.start;
            let piece = self.read_part(&entry, (at, block), part).await?;
            if data.is_empty() { data = piece } else { data.extend(piece) }
        }
        Some(data)
    }

    async fn read_part(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        block: Block,
        part: Range<u64>,
    ) -> Option<Vec<u8>> {
        let cached = self.cache.get(block, part.clone());
        let flight = cached.is_none().then(|| {
            let flights = &mut *self.flights.lock();
            if !flights.contains_key(&block) {
                self.launch(flights, entry.clone(), block.0, block.1..block.1 + 1, None);
            }
            flights[&block].clone()
        });
        self.look_ahead(entry, block);
        let Some(mut flight) = flight else { return cached };
        let landed = flight.wait_for(Option::is_some).await.ok()?;
        Some(landed.as_ref()?.get(part.start as usize..part.end as usize)?.to_vec())
    }

    fn look_ahead(self: &Arc<Self>, entry: &Arc<Entry>, (at, block): Block) {
        let mut recent = self.recent.lock();
        if recent.contains(&(at, block)) {
            return;
        }
        let deeper = block > 0 && recent.contains(&(at, block - 1));
        let onward = recent.iter().any(|&(earlier, _)| earlier < at && at - earlier <= 4);
        recent.truncate(REMEMBERED - 1);
        recent.push_front((at, block));
        drop(recent);

        let flights = &mut *self.flights.lock();
        let lacks = |flights: &HashMap<_, _>, block| {
            !flights.contains_key(&block) && !self.cache.has(block)
        };
        if deeper {
            // It ends on a whole run, so that requests stay large as it moves on.
            let end = entry.blocks().min((block + BLOCKS_AHEAD) / RUN * RUN);
            let missing =
                Vec::from_iter((block + 1..end).filter(|&next| lacks(flights, (at, next))));
            for run in missing.chunk_by(|one, next| one + 1 == *next && next % RUN != 0) {
                let Ok(room) = self.ahead.clone().try_acquire_many_owned(run.len() as u32) else {
                    return;
                };
                self.launch(
                    flights,
                    entry.clone(),
                    at,
                    run[0]..run[0] + run.len() as u64,
                    Some(room),
                );
            }
        } else if onward && entry.size <= SMALL_BYTES {
            for next in at + 1..=at + FILES_AHEAD {
                if lacks(flights, (next, 0))
                    && let Some(entry) =
                        self.entry(next).filter(|entry| (1..=SMALL_BYTES).contains(&entry.size))
                {
                    let Ok(room) = self.ahead.clone().try_acquire_owned() else { return };
                    self.launch(flights, entry, next, 0..1, Some(room));
                }
            }
        }
    }

    fn launch(
        self: &Arc<Self>,
        flights: &mut HashMap<Block, Flight>,
        entry: Arc<Entry>,
        at: usize,
        blocks: Range<u64>,
        room: Option<OwnedSemaphorePermit>,
    ) {
        let begin = |block| {
            let (landing, flight) = watch::channel(None);
            flights.insert((at, block), flight);
            ((at, block), landing)
        };
        let (landings, this) = (Vec::from_iter(blocks.clone().map(begin)), self.clone());
        self.runtime.spawn(async move {
            let _room = match room {
                Some(room) => Some(room),
                None => this.wanted.clone().acquire_owned().await.ok(),
            };
            let span = entry.span(blocks.clone());
            let fetched = this.origin.fetch(&entry, blocks).await;
            let mut fetched = fetched.filter(|data| data.len() as u64 == span.end - span.start);
            for (block, landing) in landings {
                if let Some(rest) = &mut fetched {
                    let data = rest.split_to(rest.len().min(BLOCK_BYTES as usize));
                    landing.send_replace(Some(data.clone()));
                    this.cache.put(block, &data);
                }
                this.flights.lock().remove(&block);
            }
        });
    }
}
