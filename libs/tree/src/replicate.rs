//! Copies trees between two buckets that have the same key for the tenant.
//!
//! A reference names its pack, so a blob keeps its pack's name wherever it goes. Each bucket's pack of
//! that name has only the blobs that are needed there, and gains others by being written again.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use futures::{StreamExt, stream};
use uuid::Uuid;

use crate::{
    Archive, Error, Result, Root,
    blob::{Class, Id, PackId, Ref},
    pack::{self, Builder, Pack},
    reader::Reader,
};

const REQUESTS: usize = 8;

/// Some blobs of one pack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blobs {
    pub pack: Uuid,
    pub ids: Vec<[u8; 32]>,
}

/// What some nodes refer to.
#[derive(Default)]
struct Below {
    nodes: Vec<Ref>,
    chunks: Vec<Ref>,
}

impl Archive {
    /// Every blob of `roots` that `bases` lack, and some that they have. Both sides go down a level
    /// at a time and drop the nodes that they share, so this costs what differs. A base need not be
    /// readable here.
    pub async fn blobs_beyond(&self, roots: &[Root], bases: &[Root]) -> Result<Vec<Blobs>> {
        let reader = self.reader.clone().eager();
        let tops = |roots: &[Root]| Vec::from_iter(roots.iter().map(|root| root.0));
        let (mut new, mut old) = (tops(roots), tops(bases));
        let (mut had, mut wanted) = (HashSet::<Ref>::from_iter(old.clone()), HashSet::new());
        loop {
            let shared = HashSet::<Ref>::from_iter(new.extract_if(.., |node| had.contains(node)));
            old.retain(|node| !shared.contains(node));
            new.retain(|&node| wanted.insert(node));
            if new.is_empty() {
                break;
            }
            let (theirs, ours) =
                tokio::try_join!(below(&reader, old, true), below(&reader, new, false))?;
            had.extend(theirs.chunks);
            old = theirs.nodes.into_iter().filter(|&node| had.insert(node)).collect();
            wanted.extend(ours.chunks.into_iter().filter(|chunk| !had.contains(chunk)));
            new = ours.nodes;
        }
        let mut packs = BTreeMap::<_, Vec<_>>::new();
        wanted.into_iter().for_each(|blob| packs.entry(blob.pack.0).or_default().push(blob.id.0));
        Ok(packs.into_iter().map(|(pack, ids)| Blobs { pack, ids }).collect())
    }

    /// Those of `blobs` that this bucket lacks.
    pub async fn missing(&self, mut blobs: Blobs) -> Result<Blobs> {
        match self.reader.index(PackId(blobs.pack)).await {
            Ok(pack) => blobs.ids.retain(|&id| pack.slot(Id(id)).is_err()),
            Err(Error::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(blobs)
    }

    /// A pack with just these blobs, for another bucket to [`Self::absorb`].
    pub async fn excerpt(&self, blobs: Blobs) -> Result<Bytes> {
        let pack = self.reader.whole(PackId(blobs.pack)).await?;
        let secrets = self.reader.secrets.clone();
        blocking(move || {
            let slots = blobs.ids.iter().map(|&id| pack.slot(Id(id))).collect::<Result<_>>()?;
            let mut builder = Builder::new(pack.key.pack, pack.key.class);
            pack.copy(slots, &mut builder)?;
            Ok(builder.seal(&secrets))
        })
        .await
    }

    /// Adds an excerpt's blobs to the pack of that name. Nobody else may write that pack meanwhile.
    pub async fn absorb(&self, pack: Uuid, excerpt: Bytes) -> Result<()> {
        let (id, Reader { store, layout, secrets, .. }) = (PackId(pack), &self.reader);
        let new = Pack::parse(id, secrets, excerpt.clone())?;
        if new.size != excerpt.len() as u64 {
            return Err(pack::damaged(id, "did not arrive whole"));
        } else if store.create(&layout.pack(id), excerpt).await? {
            return Ok(());
        }
        let (old, secrets) = (self.reader.whole(id).await?, secrets.clone());
        let merged = blocking(move || {
            let added =
                new.slots.iter().filter(|slot| old.slot(slot.id).is_err()).copied().collect();
            let mut builder = Builder::new(id, old.key.class);
            old.copy(old.slots.clone(), &mut builder)?;
            new.copy(added, &mut builder)?;
            Ok(builder.seal(&secrets))
        });
        Ok(store.put(&layout.pack(id), merged.await?).await?)
    }
}

async fn below(reader: &Reader, nodes: Vec<Ref>, skip_damage: bool) -> Result<Below> {
    let mut found = Below::default();
    let mut reads = stream::iter(nodes).map(|node| reader.node(node)).buffered(REQUESTS);
    while let Some(node) = reads.next().await {
        match node {
            Err(Error::Damaged(_)) if skip_damage => {}
            node => node?.refs(|class, blob| match class {
                Class::Node => found.nodes.push(blob),
                Class::Data => found.chunks.push(blob),
            }),
        }
    }
    Ok(found)
}

async fn blocking(work: impl FnOnce() -> Result<Bytes> + Send + 'static) -> Result<Bytes> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}
