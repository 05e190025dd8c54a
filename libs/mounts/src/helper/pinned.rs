//! Serving a pin, from its bucket or from its copies.

use std::{fs::File, io, ops::Range, os::fd::OwnedFd, path::Path, process, sync::Arc, thread};

use async_trait::async_trait;
use berth_api::{Fault, Reason, limits::quote};
use berth_pin::{Cache, Entry, Index, Manifest, Origin, Pinned, Reader};
use bytes::Bytes;
use futures::future::try_join_all;

use super::Upstream;
use crate::{
    Plan, copies,
    launch::{CACHE, SHARED},
    station::MANIFEST,
};

const SAMPLES: usize = 10;

/// Returns the first few objects that have any bytes.
pub fn start(plan: &Plan, device: OwnedFd, upstream: Arc<Upstream>) -> io::Result<Vec<Entry>> {
    let mut samples = Vec::new();
    let manifest = Manifest::open(File::open(Path::new(SHARED).join(MANIFEST))?, &plan.pin)?;
    let entries = manifest.inspect(|entry| {
        let wanted = |entry: &&Entry| samples.len() < SAMPLES && entry.size > 0 && entry.is_path();
        samples.extend(entry.as_ref().ok().filter(wanted).cloned());
    });
    let index = Index::build(entries, Path::new(CACHE))?;
    // Blocks that are overwritten take room twice for a while.
    let room = plan.job.cache_bytes.saturating_sub(index.stored_bytes()) / 4 * 3;
    let reader = Reader::new(index, Cache::new(Path::new(CACHE), room)?, Source(upstream));
    thread::Builder::new().spawn(move || {
        if let Err(error) = Pinned(reader).serve(device) {
            eprintln!("{error}");
        }
        process::exit(1)
    })?;
    Ok(samples)
}

/// A pin that has lost some objects still serves the rest.
pub async fn first_readable(
    upstream: &Upstream,
    samples: &[Entry],
) -> Result<Option<String>, Fault> {
    for entry in samples {
        match read(upstream, entry, 0..1).await {
            Ok(_) => return Ok(Some(entry.key.clone())),
            Err(fault) if fault.reason == Reason::Conflict => {}
            Err(fault) => return Err(fault),
        }
    }
    Ok(None)
}

async fn read(upstream: &Upstream, entry: &Entry, blocks: Range<u64>) -> Result<Bytes, Fault> {
    let Some(ids) = entry.block_ids().get(blocks.start as usize..blocks.end as usize) else {
        return Ok(upstream.bucket()?.read(&entry.object(), entry.span(blocks)).await?);
    };
    let mut fetches = Vec::new();
    for (id, block) in ids.iter().zip(blocks) {
        let span = entry.span(block..block + 1);
        fetches.push(copies::fetch(Path::new(SHARED), id, span.end - span.start));
    }
    let blocks = try_join_all(fetches).await;
    Ok(blocks.map_err(|cause| Reason::StoreFailed.because(cause))?.concat().into())
}

struct Source(Arc<Upstream>);

#[async_trait]
impl Origin for Source {
    async fn fetch(&self, entry: &Entry, blocks: Range<u64>) -> Option<Bytes> {
        let read = read(&self.0, entry, blocks).await;
        match &read {
            Err(fault) if matches!(fault.reason, Reason::Conflict | Reason::StoreFailed) => {
                self.0.note_loss(Some(format!("{} cannot be read: {fault}", quote(&entry.key))));
            }
            Err(_) => self.0.suspect(),
            // Berth's own store comes back, which a lost version never does.
            Ok(_) if !entry.copies.is_empty() => self.0.note_loss(None),
            Ok(_) => {}
        }
        read.ok()
    }
}
