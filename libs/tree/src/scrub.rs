//! Reads trees back from the store, and names the paths that are damaged.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    Archive, Error, Result, Root,
    blob::{PackId, Ref, ShortId},
    inode::{Body, Chunks, Content},
    listing::{Extents, Listing},
    pack,
    reader::Reader,
};

/// One check stops once it has found this many damaged paths, or this many bytes of them.
const MOST_DAMAGE: usize = 10_000;
const MOST_DAMAGE_BYTES: usize = 16 << 20;
const PACKS_AT_ONCE: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// A file, or a directory of which some names cannot be read. Empty for the top.
    pub path: Vec<u8>,
    pub problem: String,
}

/// Remembers what it has verified, so that trees which share data share the work.
pub struct Scrubber {
    reader: Reader,
    /// For each pack of file data, its sound blobs in order, or what is wrong with all of it.
    packs: HashMap<PackId, Result<Vec<ShortId>, String>>,
    /// Nodes with nothing wrong at or below them.
    sound: HashSet<Ref>,
}

/// A directory that is being checked.
struct Level {
    listing: Listing,
    path_length: usize,
    /// Its own node and the page in hand, each with how much damage was found before it.
    open: Vec<(Ref, usize)>,
}

impl Archive {
    pub fn scrubber(&self) -> Scrubber {
        let reader = self.reader.fresh().eager();
        Scrubber { reader, packs: HashMap::new(), sound: HashSet::new() }
    }
}

impl Scrubber {
    /// How much has been fetched from the store.
    pub fn read_bytes(&self) -> u64 {
        self.reader.moved.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// The damaged paths of a tree, in order. A store that fails is an error, not damage.
    pub async fn check(&mut self, root: &Root) -> Result<Vec<Damage>> {
        let mut report = Report::default();
        if self.sound.contains(&root.0) {
            return Ok(report.found);
        }
        let top = self.reader.node(root.0).await.and_then(|node| node.into_top());
        let Some((_, names)) = report.note(b"", top)? else { return Ok(report.found) };
        let mut levels = vec![Level { listing: Listing::new(names), path_length: 0, open: vec![] }];
        let mut path = Vec::new();
        while let Some(level) = levels.last_mut()
            && !report.is_full()
        {
            path.truncate(level.path_length);
            if let Some(item) = level.listing.items.pop_front() {
                path.extend((!path.is_empty()).then_some(b'/'));
                path.extend_from_slice(&item.name);
                match item.inode.body {
                    Body::File(content) => _ = report.note(&path, self.file(&content).await)?,
                    Body::Directory(names) => {
                        let listing = Listing::new(names);
                        levels.push(Level { listing, path_length: path.len(), open: vec![] });
                    }
                    _ => {}
                }
                continue;
            }
            let wanted = level.listing.wanted();
            let kept = if wanted.is_some() { level.open.len().min(1) } else { 0 };
            let clean = level.open.drain(kept..).filter(|(_, found)| *found == report.found.len());
            self.sound.extend(clean.map(|(node, _)| node));
            match wanted {
                None => _ = levels.pop(),
                Some(node) if self.sound.contains(&node) => level.listing.skip(),
                Some(node) => {
                    level.open.push((node, report.found.len()));
                    let filled = self.reader.node(node).await.and_then(|n| level.listing.fill(n));
                    if report.note(&path, filled)?.is_none() {
                        level.listing.skip();
                    }
                }
            }
        }
        if report.found.is_empty() {
            self.sound.insert(root.0);
        }
        // Several pages of one directory may be damaged.
        report.found.dedup_by(|a, b| a.path == b.path);
        Ok(report.found)
    }

    async fn file(&mut self, content: &Content) -> Result<()> {
        let list = if let Chunks::Listed(node) = content.chunks { Some(node) } else { None };
        if list.is_some_and(|node| self.sound.contains(&node)) {
            return Ok(());
        }
        let mut extents = Extents::new(content);
        loop {
            let blobs: Vec<_> = std::iter::from_fn(|| extents.pop()).map(|e| e.blob).collect();
            self.blobs(blobs).await?;
            let Some(node) = extents.wanted() else { break };
            extents.fill(self.reader.node(node).await?)?;
        }
        self.sound.extend(list);
        Ok(())
    }

    async fn blobs(&mut self, blobs: Vec<Ref>) -> Result<()> {
        let unread: HashSet<_> =
            blobs.iter().map(|blob| blob.pack).filter(|id| !self.packs.contains_key(id)).collect();
        let reader = &self.reader;
        let mut verified =
            stream::iter(unread).map(|id| verify(reader, id)).buffer_unordered(PACKS_AT_ONCE);
        while let Some((id, sound)) = verified.try_next().await? {
            self.packs.insert(id, sound);
        }
        for blob in blobs {
            let sound = self.packs[&blob.pack].as_ref().map_err(|p| Error::Damaged(p.clone()))?;
            if sound.binary_search(&blob.id.short()).is_err() {
                let problem = format!("has no blob {:?} that passes verification", blob.id);
                return Err(pack::damaged(blob.pack, &problem));
            }
        }
        Ok(())
    }
}

async fn verify(reader: &Reader, id: PackId) -> Result<(PackId, Result<Vec<ShortId>, String>)> {
    let pack = match reader.whole(id).await {
        Err(Error::Damaged(problem)) => return Ok((id, Err(problem))),
        pack => pack?,
    };
    let sound = tokio::task::spawn_blocking(move || {
        let opens = |slot: &&pack::Slot| pack.held(**slot).is_some_and(|it| it.open().is_ok());
        pack.slots.iter().filter(opens).map(|slot| slot.id.short()).collect()
    });
    Ok((id, Ok(sound.await.map_err(std::io::Error::other)?)))
}

#[derive(Default)]
struct Report {
    found: Vec<Damage>,
    bytes: usize,
}

impl Report {
    /// Takes damage out of `result`, and passes on other errors.
    fn note<T>(&mut self, path: &[u8], result: Result<T>) -> Result<Option<T>> {
        let Err(Error::Damaged(problem)) = result else { return result.map(Some) };
        self.bytes += path.len();
        self.found.push(Damage { path: path.to_vec(), problem });
        Ok(None)
    }

    fn is_full(&self) -> bool {
        self.found.len() >= MOST_DAMAGE || self.bytes >= MOST_DAMAGE_BYTES
    }
}
