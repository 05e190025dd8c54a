//! Compares two workspaces.

use berth_api::{Fault, name};
use berth_patch::{TEXT_BYTES, Version};
use berth_service::uid::TenantUid;
use berth_store::Result;
use berth_tree::{Archive, Difference, Entry, Kind, Selection};
use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};

use super::{
    fault,
    survey::{FILES_PER_TENANT, Survey, read_whole},
};
use crate::Snapshots;

/// A difference, and its patch if that was asked for.
pub type Differences = BoxStream<'static, Result<(Difference, Bytes)>>;

impl Snapshots {
    pub async fn compare(
        &self,
        tenant: TenantUid,
        [from, to]: [(name::Kind, &str); 2],
        selection: Selection,
        with_patches: bool,
    ) -> Result<Differences> {
        let survey = Survey::open(self, tenant)?;
        let (from, to) = tokio::try_join!(survey.find(from), survey.find(to))?;
        // Each runs to its end, so that neither upload is left to its lease.
        let (from, to) = tokio::join!(survey.store(&from), survey.store(&to));
        let ((from, old), (to, new)) = (from?, to?);

        let (archive, stored) = (survey.archive().await?, [from.uid, to.uid]);
        let found = archive.compare([&old, &new], selection).map_err(fault);
        if !with_patches {
            return Ok(survey.send(found.map_ok(|found| (found, Bytes::new())), stored));
        }
        let worker = survey.clone();
        let found = found.map_ok(move |found| patch(worker.clone(), archive.clone(), found));
        Ok(survey.send(found.try_buffered(FILES_PER_TENANT), stored))
    }
}

async fn patch(
    survey: Survey,
    archive: Archive,
    found: Difference,
) -> Result<(Difference, Bytes), Fault> {
    let fetch = async move {
        let read = |entry| content(&archive, entry, found.same_content);
        let (old, new) = tokio::try_join!(read(&found.old), read(&found.new))?;
        Ok((found, old, new))
    };
    let patch = survey.work(fetch, |(found, old, new)| {
        let (old, new) = (version(&found.old, &old), version(&found.new, &new));
        let patch = berth_patch::patch(&found.path, old, new);
        (found, patch.into())
    });
    patch.await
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
            Some(read_whole(archive, file).await?)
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
