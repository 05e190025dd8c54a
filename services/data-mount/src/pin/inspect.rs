//! Comparing a pin with its bucket, and finding what of it can no longer be read.

use berth_api::mount::v1::{
    Change, VerifyMountResponse, change::Kind, verify_mount_response::Loss,
};
use berth_bucket::{Bucket, Object};
use berth_pin::{Copies, Entry};
use berth_store::Result;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::Cursor;
use crate::{Mounts, error::Refusal, store::Mount};

const LOSSES_NAMED: usize = 1000;
const CHECKED_AT_ONCE: usize = 32;

#[derive(Clone)]
enum Keeper {
    Bucket(Bucket),
    Copies(Copies),
}

/// Both sides of a diff. `listed` is the next object, once it has been asked for.
struct Sides {
    pinned: Cursor,
    listing: stream::Fuse<BoxStream<'static, berth_bucket::Result<Object>>>,
    listed: Option<Object>,
}

impl Mounts {
    /// Reads a byte of each version, or all of each copy.
    pub async fn verify(&self, mount: &Mount, pin: &str) -> Result<VerifyMountResponse> {
        let (pin, _room) = (self.pin_of(mount, pin).await?, self.survey(mount.tenant_uid)?);
        let keeper = match mount.has_copies() {
            true => Keeper::Copies(self.copies(mount.tenant_uid).await?),
            false => Keeper::Bucket(self.bucket(mount).await?),
        };
        let entries = stream::iter(self.manifest(mount.uid, &pin.digest).await?).err_into();
        let mut losses = entries
            .map_ok(move |entry| keeper.clone().loss_of(entry))
            .try_buffered(CHECKED_AT_ONCE)
            .boxed();
        let mut found = VerifyMountResponse { pin: Some(pin), ..Default::default() };
        while let Some(loss) = losses.try_next().await? {
            found.lost += u64::from(loss.is_some());
            found.losses.extend(loss.filter(|_| found.losses.len() < LOSSES_NAMED));
        }
        Ok(found)
    }

    pub async fn diff(
        &self,
        mount: &Mount,
        pin: &str,
    ) -> Result<BoxStream<'static, Result<Change, Refusal>>> {
        let (pin, room) = (self.pin_of(mount, pin).await?, self.survey(mount.tenant_uid)?);
        let pinned = Cursor { manifest: self.manifest(mount.uid, &pin.digest).await?, ahead: None };
        let sides =
            Sides { pinned, listing: self.bucket(mount).await?.list(false).fuse(), listed: None };
        let changes = stream::try_unfold((sides, room), |(mut sides, room)| async move {
            Ok(sides.next_change().await?.map(|change| (change, (sides, room))))
        });
        Ok(changes.boxed())
    }
}

impl Sides {
    async fn next_change(&mut self) -> Result<Option<Change>, Refusal> {
        loop {
            if self.listed.is_none() {
                self.listed = self.listing.try_next().await?;
            }
            let entry = self.pinned.next_up_to(self.listed.as_ref().map(|object| &*object.key))?;
            let object =
                self.listed.take_if(|object| entry.as_ref().is_none_or(|it| it.key == object.key));
            let (key, kind) = match (entry, object) {
                (None, None) => return Ok(None),
                (None, Some(object)) => (object.key, Kind::Added),
                (Some(entry), None) => (entry.key, Kind::Deleted),
                (Some(entry), Some(object)) if entry.has_same_bytes(&object) => continue,
                (Some(entry), Some(_)) => (entry.key, Kind::Modified),
            };
            return Ok(Some(Change { key, kind: kind.into() }));
        }
    }
}

impl Keeper {
    /// An outage is an error, since it says nothing of the object.
    async fn loss_of(self, entry: Entry) -> Result<Option<Loss>, Refusal> {
        let lost = |problem| Ok(Some(Loss { key: entry.key.clone(), problem }));
        match self {
            _ if entry.size == 0 || !entry.is_path() => {}
            Self::Bucket(bucket) => match bucket.read(&entry.object(), 0..1).await {
                Err(berth_bucket::Error::Gone(why)) => return lost(why),
                read => drop(read?),
            },
            Self::Copies(copies) => {
                for id in entry.block_ids() {
                    match copies.get(id).await {
                        Err(berth_objects::Error::NotFound(_)) => {
                            return lost("its copy is missing or damaged".into());
                        }
                        read => drop(read?),
                    }
                }
            }
        }
        Ok(None)
    }
}
