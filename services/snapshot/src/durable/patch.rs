//! The patch of one difference, from the bucket.

use std::sync::Arc;

use berth_api::{Fault, Reason};
use berth_patch::{TEXT_BYTES, Version};
use berth_service::uid::TenantUid;
use berth_tree::{Archive, Difference, Entry, Kind};
use bytes::Bytes;
use futures::TryStreamExt;
use tokio::task;
use tokio_util::task::AbortOnDropHandle;

use super::{Durable, fault};

/// How many are made at once.
pub const PER_REPLICA: usize = 16;
pub const PER_TENANT: usize = 4;

impl Durable {
    /// It has a task of its own, so that a caller who stops reading keeps no slot.
    pub(super) fn patch(
        self: Arc<Self>,
        tenant: TenantUid,
        archive: Archive,
        found: Difference,
    ) -> impl Future<Output = Result<(Difference, Bytes), Fault>> {
        let making = AbortOnDropHandle::new(task::spawn(async move {
            let slot = self.patches.take(tenant).await;
            let read = |entry| content(&archive, entry, found.same_content);
            let (old, new) = tokio::try_join!(read(&found.old), read(&found.new)).map_err(fault)?;
            let write = move || {
                let (_slot, old, new) =
                    (slot, version(&found.old, &old), version(&found.new, &new));
                let patch = berth_patch::patch(&found.path, old, new);
                (found, patch.into())
            };
            task::spawn_blocking(write).await.map_err(|error| Reason::Internal.because(error))
        }));
        async { making.await.map_err(|error| Reason::Internal.because(error))? }
    }
}

/// Content that both sides have is in no patch, so it is left unread.
async fn content(
    archive: &Archive,
    entry: &Option<Entry>,
    shared: bool,
) -> berth_tree::Result<Option<Vec<u8>>> {
    Ok(match entry {
        _ if shared => Some(Vec::new()),
        Some(link @ Entry { kind: Kind::Symlink, .. }) => Some(link.target.clone()),
        Some(file @ Entry { kind: Kind::File, size: ..=TEXT_BYTES, .. }) => {
            Some(archive.read(file, 0..file.size).try_collect::<Vec<_>>().await?.concat())
        }
        _ => None,
    })
}

fn version<'a>(entry: &Option<Entry>, content: &'a Option<Vec<u8>>) -> Option<Version<'a>> {
    let entry = entry.as_ref()?;
    let kind = match entry.kind {
        Kind::File => berth_patch::Kind::File,
        Kind::Symlink => berth_patch::Kind::Symlink,
        _ => berth_patch::Kind::Special,
    };
    Some(Version { kind, permissions: entry.mode, content: content.as_deref() })
}
