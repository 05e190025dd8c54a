//! Pins: taking one, and finding one.

mod copy;
mod inspect;

use std::{
    fs::File,
    io::{self, Seek, Write},
};

use berth_api::{
    limits::{GIB, quote},
    mount::v1::Pin,
};
use berth_bucket::Object;
use berth_pin::{Entry, MOST_OBJECTS, Manifest, Summary, Writer};
use berth_service::uid::{MountUid, TenantUid};
use berth_store::{Lock, Request, Result};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    Mounts,
    error::{Refusal, refuse},
    store::{self, Mount, pins},
};

const PINS_PER_MOUNT: u64 = 1000;
/// As it is stored, in the database. That is over 400 compressed bytes for each of the most objects.
const MANIFEST_GIB: u64 = 4;
/// How many entries are written between two looks at a manifest's size.
const MEASURED_EVERY: u64 = 100;
/// For one tenant on one replica.
const SURVEYS: usize = 8;
const COPIED_AT_ONCE: usize = 8;

/// A pin that is not yet recorded.
pub struct Taken {
    pub pin: Pin,
    pub manifest: File,
    /// Keeps a sweep from its copies.
    _lock: Option<Lock>,
}

/// A manifest that is read beside a listing, since both are in the order of their keys.
struct Cursor {
    manifest: Manifest<File>,
    ahead: Option<Entry>,
}

impl Cursor {
    /// The next entry, unless that comes after `key`.
    fn next_up_to(&mut self, key: Option<&str>) -> io::Result<Option<Entry>> {
        if self.ahead.is_none() {
            self.ahead = self.manifest.next().transpose()?;
        }
        Ok(self.ahead.take_if(|entry| key.is_none_or(|key| *entry.key <= *key)))
    }

    /// The object's entry, with the copies that this pin has of the same bytes.
    fn entry_for(&mut self, object: Object) -> io::Result<Entry> {
        while let Some(old) = self.next_up_to(Some(&object.key))? {
            if old.key == object.key && old.has_same_bytes(&object) {
                return Ok(Entry { copies: old.copies, ..object.into() });
            }
        }
        Ok(object.into())
    }
}

/// Fails if a manifest that has `objects` entries so far may have no more.
fn check_room(manifest: &File, objects: u64) -> Result<(), Refusal> {
    if objects == MOST_OBJECTS {
        return Err(Refusal::TooMany { what: "a pin's objects are", most: MOST_OBJECTS });
    } else if objects.is_multiple_of(MEASURED_EVERY)
        && manifest.metadata()?.len() > MANIFEST_GIB * GIB
    {
        return Err(Refusal::TooMany {
            what: "the GiB of a pin's manifest are",
            most: MANIFEST_GIB,
        });
    }
    Ok(())
}

impl Mounts {
    /// Room for one call that goes through a whole bucket.
    pub fn survey(&self, tenant: TenantUid) -> Result<OwnedSemaphorePermit, Refusal> {
        let room = self.surveys.get(tenant, || Semaphore::new(SURVEYS)).try_acquire_owned();
        room.map_err(|_| Refusal::TooMany {
            what: "a tenant's pins, probes and checks at once are",
            most: SURVEYS as u64,
        })
    }

    /// The pin whose digest begins with `start`, or with none the current one.
    pub async fn pin_of(&self, mount: &Mount, start: &str) -> Result<Pin> {
        if !mount.is_pinned() {
            return Err(Refusal::NotPinned(mount.id.clone()).into());
        }
        let lower = start.trim().to_ascii_lowercase();
        let digits = lower.strip_prefix("sha256:").unwrap_or(&lower);
        let found = match digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            true => {
                pins::list(&self.database.pool, mount.uid, &format!("sha256:{digits}"), 2).await?
            }
            false => Vec::new(),
        };
        if found.len() > 1 && !digits.is_empty() {
            return Err(Refusal::Ambiguous(quote(start)).into());
        }
        Ok(found
            .into_iter()
            .next()
            .ok_or_else(|| Refusal::NoPin { mount: mount.id.clone(), pin: quote(start) })?)
    }

    pub async fn pins_of(&self, mount: &Mount) -> Result<Vec<Pin>> {
        pins::list(&self.database.pool, mount.uid, "", PINS_PER_MOUNT).await
    }

    pub async fn manifest(&self, mount: MountUid, digest: &str) -> Result<Manifest<File>> {
        let mut file = tempfile::tempfile().map_err(refuse)?;
        let mut parts = pins::parts(self.database.pool.clone(), mount, digest.into());
        while let Some(part) = parts.try_next().await? {
            file.write_all(&part).map_err(refuse)?;
        }
        file.rewind().and_then(|()| Manifest::open(file, digest)).map_err(refuse)
    }

    /// Lists the bucket, and copies what `previous` does not have if the mount keeps copies.
    pub async fn take_pin(&self, mount: &Mount, previous: Option<&Pin>) -> Result<Taken> {
        let (_room, bucket) = (self.survey(mount.tenant_uid)?, self.bucket(mount).await?);
        let (mut lock, mut copies, mut old) = (None, None, None);
        if mount.has_copies() {
            copies = Some(self.copies(mount.tenant_uid).await?);
            lock = Some(self.database.lock(mount.tenant_uid).await?);
            pins::ask_for_sweep(&self.database.pool, mount.tenant_uid).await?;
            if let Some(previous) = previous {
                old = Some(Cursor {
                    manifest: self.manifest(mount.uid, &previous.digest).await?,
                    ahead: None,
                });
            }
        }
        let versions = bucket.reads_versions().await.map_err(refuse)?;
        let listed = bucket.list(versions).map(move |object| match &mut old {
            Some(old) => Ok(old.entry_for(object?)?),
            None => Ok::<_, Refusal>(object?.into()),
        });
        let mut entries = match copies {
            Some(copies) => {
                let copy = move |entry| copy::complete(bucket.clone(), copies.clone(), entry);
                listed.map_ok(copy).try_buffered(COPIED_AT_ONCE).boxed()
            }
            None => listed.boxed(),
        };
        let manifest = tempfile::tempfile().map_err(refuse)?;
        let mut writer = manifest.try_clone().and_then(Writer::new).map_err(refuse)?;
        while let Some(entry) = entries.try_next().await? {
            check_room(&manifest, writer.objects())?;
            writer.push(&entry).map_err(refuse)?;
        }
        let (_, Summary { digest, objects, size_bytes, unversioned, hidden }) =
            writer.finish().map_err(refuse)?;
        let pin = Pin {
            digest,
            create_time: None,
            objects,
            size_bytes,
            unversioned_objects: unversioned,
            hidden_objects: hidden,
        };
        Ok(Taken { pin, manifest, _lock: lock })
    }

    pub async fn repin(&self, tenant: TenantUid, id: &str, request: &Request) -> Result<Mount> {
        let pool = &self.database.pool;
        let commit = async {
            if request.is_recorded(&self.database).await? {
                return Err(Refusal::Repeated.into());
            }
            let mount = store::find(pool, tenant, id).await?;
            let current = self.pin_of(&mount, "").await?;
            if self.pins_of(&mount).await?.len() as u64 >= PINS_PER_MOUNT {
                return Err(
                    Refusal::TooMany { what: "a mount's pins are", most: PINS_PER_MOUNT }.into()
                );
            }
            let taken = self.take_pin(&mount, Some(&current)).await?;
            let mut transaction = self.database.begin(request, mount.uid).await?;
            store::lock(&mut transaction, mount.uid, id).await?;
            store::update(&mut transaction, mount.uid, None, None).await?;
            pins::insert(&mut transaction, &mount, &taken.pin, &taken.manifest).await?;
            transaction.commit().await?;
            Ok(mount.uid)
        };
        store::require(pool, tenant, request.once(&self.database, commit).await?.target(), id).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_is_limited_in_objects_and_in_bytes() {
        let manifest = tempfile::tempfile().unwrap();
        manifest.set_len(MANIFEST_GIB * GIB).unwrap();
        assert!(check_room(&manifest, MEASURED_EVERY).is_ok());
        assert!(check_room(&manifest, MOST_OBJECTS).is_err());
        manifest.set_len(MANIFEST_GIB * GIB + 1).unwrap();
        assert!(check_room(&manifest, MEASURED_EVERY).is_err());
    }
}
