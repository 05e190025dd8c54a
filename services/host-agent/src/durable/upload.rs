//! Uploading an image or snapshot. Only what differs from one of the offered bases is read. An
//! upload that is cut off leaves packs which nothing refers to, and the collector frees those.

use std::{path::PathBuf, sync::Arc, time::Duration};

use berth_api::{
    Fault, Reason,
    mesh::v1::{StoreAccess, Stored, UploadFilesResponse},
};
use berth_pool::{Area, Difference, Tree};
use berth_service::{step, uid::TenantUid};
use berth_tree::{Archive, Changes, Index, Progress, Root};
use bytes::Bytes;
use futures::{Stream, stream};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::transfer::{Leash, confined, part};
use crate::{
    error::{Error, Result},
    files::{Owner, SNAPSHOT_AREAS, kind},
    host::Host,
};

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Calls into sandboxes come first, and an upload still gets a fair part of a busy core.
const NICENESS: i32 = 5;

pub struct Upload {
    pub tenant: TenantUid,
    pub owner: Owner,
    pub access: StoreAccess,
    /// Set if it may refer to any of the tenant's packs.
    pub epoch: Option<u64>,
    pub workspace_only: bool,
}

#[derive(Clone)]
pub(super) struct Sender {
    host: Host,
    archive: Archive,
    index: Option<Arc<Index>>,
    progress: Arc<Progress>,
}

impl Host {
    /// Says how far it is until it ends, and stops when that is no longer read.
    pub fn upload(
        &self,
        Upload { tenant, owner, access, epoch, workspace_only }: Upload,
    ) -> Result<impl Stream<Item = Result<UploadFilesResponse>> + use<>> {
        let (main, areas): (_, &[_]) = match owner {
            Owner::Image(uid) => (Area::Images.tree(tenant, uid), &[Area::Images]),
            Owner::Snapshot(uid) if workspace_only => {
                (Area::SavedVolumes.tree(tenant, uid), &[Area::SavedVolumes])
            }
            Owner::Snapshot(uid) => (Area::SavedVolumes.tree(tenant, uid), &SNAPSHOT_AREAS),
            Owner::Volume(_) => return Err(Fault::invalid("files", "a volume may change").into()),
        };
        let (archive, leash) = (self.archive(tenant, &access)?, Leash::default());
        let index = epoch.map(|it| self.transfers.indexes.get_with((tenant, it), Arc::default));
        let sender = Sender { host: self.clone(), archive, index, progress: leash.0.clone() };

        let (mut finish, finished) = oneshot::channel();
        let work = async move {
            let _slot = tokio::select! {
                slot = sender.host.transfers.uploads.take(tenant) => slot,
                () = finish.closed() => return,
            };
            // The slot is kept until the threads have ended, even if nobody waits for them.
            finish.send(sender.send_all(main, areas, access.bases).await).ok();
        };
        self.tasks.spawn(work.in_current_span());

        let reports = stream::unfold(Some((finished, leash)), |state| async {
            let (mut finished, leash) = state?;
            let outcome = tokio::time::timeout(REPORT_EVERY, &mut finished).await.ok();
            let (read_bytes, sent_bytes) = (leash.0.done_bytes(), leash.0.moved_bytes());
            let report = |stored| UploadFilesResponse { read_bytes, sent_bytes, stored };
            Some(match outcome {
                None => (Ok(report(None)), Some((finished, leash))),
                Some(Ok(stored)) => (stored.map(Some).map(report), None),
                Some(Err(_)) => (Err(berth_tree::Error::Cancelled.into()), None),
            })
        });
        Ok(reports)
    }
}

impl Sender {
    async fn send_all(&self, main: Tree, areas: &[Area], bases: Vec<Stored>) -> Result<Stored> {
        let (host, bases) = (&self.host, Arc::<[_]>::from(bases));
        let _pin = host.cache.pin(main.uid).await;
        host.require(main)?;
        let (mut stored, mut sent) = (Stored::default(), Vec::new());
        for &area in areas {
            let tree = Tree { area, ..main };
            if !host.pool.exists(tree)? {
                continue;
            }
            let before = self.progress.done_bytes();
            let root = self.send_tree(tree, bases.clone()).await;
            // One that is removed meanwhile may look empty, and not fail.
            if host.fences.was_removed(main.uid) {
                return Err(Error::Removed(kind(main)));
            }
            let root = root?;
            sent.push((tree, root.clone(), self.progress.done_bytes() - before));
            match area {
                Area::SavedVolumes => stored.volume = root,
                Area::SavedMemory => {
                    stored.guest_agent = host.send_agent(self, tree, &root, &bases).await?;
                    stored.memory = root;
                }
                _ => stored.root = root,
            }
        }
        step("upload.sent")?;
        host.blocking(move |host| {
            sent.into_iter().for_each(|(tree, root, bytes)| host.note_stored(tree, &root, bytes));
            Ok(())
        })
        .await?;
        Ok(Stored { uid: main.uid.to_string(), ..stored })
    }

    async fn send_tree(&self, tree: Tree, bases: Arc<[Stored]>) -> Result<Bytes> {
        let compare = self.host.blocking(move |host| {
            let offered: Vec<_> = bases.iter().map(|base| &part(base, tree.area)[..]).collect();
            let found = host.pool.difference(tree, &offered)?;
            Ok(found.map(|(index, found)| (part(&bases[index], tree.area).clone(), found)))
        });
        let base = compare.await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot tell what has changed, so all is read");
            None
        });
        let path = self.host.pool.path(tree);
        match base {
            Some((root, found)) if found.touched.is_empty() && found.renewed.is_empty() => Ok(root),
            Some(base) => match self.send(path.clone(), Some(base), true).await {
                // Otherwise one bad pack would fail every later point of this volume.
                Err(error) if error.is(Reason::DataDamaged) => {
                    tracing::warn!(%error, "a base is damaged, so all is sent again");
                    self.send(path, None, false).await
                }
                sent => sent,
            },
            None => self.send(path, None, true).await,
        }
    }

    pub(super) async fn send(
        &self,
        directory: PathBuf,
        base: Option<(Bytes, Difference)>,
        deduplicate: bool,
    ) -> Result<Bytes> {
        let Self { host, archive, index, progress } = self.clone();
        let index = index.filter(|_| deduplicate);
        // Listing the tenant's packs would cost a small upload more than it could save.
        if let Some(index) = &index
            && base.as_ref().is_none_or(|(_, difference)| !difference.is_small())
        {
            archive.refresh(index).await?;
        }
        host.blocking(move |_| {
            let base = match base {
                Some((root, difference)) => Some((Root::from_bytes(&root)?, changes(difference))),
                None => None,
            };
            let root = confined(&directory, |runtime, top| {
                // On Linux this is for the one thread, and those that it starts.
                rustix::process::nice(NICENESS).ok();
                let base = base.as_ref().map(|(root, changes)| (root, changes));
                archive.upload(runtime, top, base, index.as_deref(), &progress)
            })?;
            Ok(root.to_bytes().into())
        })
        .await
    }
}

fn changes(difference: Difference) -> Changes {
    let mut changes = Changes::default();
    difference.renewed.into_iter().for_each(|path| changes.renew(&path));
    difference.touched.into_iter().for_each(|path| changes.touch(&path));
    changes
}
