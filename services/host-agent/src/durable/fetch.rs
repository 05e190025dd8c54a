//! Fetching an image or snapshot that a call needs and the pool lacks.
//!
//! A snapshot's files come apart from its memory, which most calls do without. Its volume appears
//! last, so a crash leaves at most a root, which the next fetch or the snapshot's removal takes.

use berth_api::{Fault, Reason};
use berth_pool::{Area, Tree};
use berth_service::step;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::{
    Pin,
    transfer::{Located, Restored},
};
use crate::{error::Result, host::Host};

impl Host {
    /// Fetches `tree` if need be, and keeps it from eviction until the result is dropped. If the
    /// store has no such thing either, it stays missing for the caller to find.
    ///
    /// A call runs to its end whatever becomes of its caller, and so does this.
    pub async fn need(&self, tree: Tree) -> Result<Pin> {
        let pin = self.cache.pin(tree.uid).await;
        self.cache.touch(tree.uid);
        let area = if tree.area == Area::SavedRoots { Area::SavedVolumes } else { tree.area };
        let tree = Tree { area, ..tree };
        if self.lacks(tree)? {
            let shared = self.transfers.fetches.get(tree, OnceCell::new);
            let fetch = async || Box::pin(self.fetch(tree)).await.map_err(Fault::from);
            shared.get_or_init(fetch).await.clone()?;
        }
        Ok(pin)
    }

    /// [`Self::need`], unless what was to be made from `source` has been made already.
    pub async fn need_for(&self, made: Tree, source: Option<Tree>) -> Result<Option<Pin>> {
        match source {
            Some(source) if !self.pool.exists(made)? => self.need(source).await.map(Some),
            _ => Ok(None),
        }
    }

    /// Fetches the image that a root was made from, if the pool has nothing nearer. Its sandboxes
    /// then share one copy of that, as they did where they were made.
    pub(super) async fn need_image(&self, from: &Located) -> Result<Option<Pin>> {
        if from.stored.root.is_empty() || self.local_base(from, Area::Roots).is_some() {
            return Ok(None);
        }
        let image = from.bases.iter().find(|base| base.volume.is_empty() && !base.root.is_empty());
        let Some(uid) = image.and_then(|image| image.uid.parse::<Uuid>().ok()) else {
            return Ok(None);
        };
        match self.need(Area::Images.tree(from.tenant, uid)).await {
            Ok(pin) => Ok(Some(pin)),
            Err(error) if error.is(Reason::StoreFailed) => Err(error),
            Err(error) => {
                tracing::warn!(%error, "cannot fetch a root's image, so the root comes whole");
                Ok(None)
            }
        }
    }

    fn lacks(&self, tree: Tree) -> Result<bool> {
        Ok(self.store.is_some() && !self.pool.exists(tree)? && !self.fences.was_removed(tree.uid))
    }

    async fn fetch(&self, tree: Tree) -> Result<()> {
        // An earlier fetch may have ended just now.
        if !self.lacks(tree)? {
            return Ok(());
        }
        let from = match self.locate(tree.tenant.into(), tree.uid, true).await {
            Err(error) if error.is(Reason::NotFound) => return Ok(()),
            located => located?,
        };
        self.join(from.tenant).await?;
        let (_image, root) = match tree.area {
            Area::SavedVolumes => {
                (self.need_image(&from).await?, self.restore(&from, Area::SavedRoots).await?)
            }
            _ => (None, None),
        };
        let Some(main) = self.restore(&from, tree.area).await? else { return Ok(()) };
        if tree.area == Area::SavedMemory {
            self.fetch_agent(&from, main.staged.tree).await?;
        }
        step("fetch.restored")?;
        self.blocking(move |host| {
            if let Some(root) = root {
                host.keep(root, Tree { area: Area::SavedRoots, ..tree })?;
                step("fetch.root")?;
            }
            host.keep(main, tree)
        })
        .await
    }

    /// Taking the copy puts the restored files on disk.
    fn keep(&self, restored: Restored, tree: Tree) -> Result<()> {
        self.discard(tree)?;
        self.create(tree, Some(restored.staged.tree), None)?;
        self.note_stored(tree, &restored.root, restored.written_bytes);
        Ok(())
    }
}
