//! Making a pin's copies, and removing those that no pin names. Both are done under the tenant's
//! lock, so a sweep never takes a block that a pin is about to name.

use std::{collections::HashSet, fs::File, io};

use berth_api::{Reason, limits::GIB};
use berth_bucket::Bucket;
use berth_keys::TenantKey;
use berth_pin::{BLOCK_BYTES, BlockId, Copies, Entry, Manifest};
use berth_service::uid::TenantUid;
use berth_store::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tokio::task::spawn_blocking;

use crate::{
    Mounts,
    error::{Refusal, refuse},
    store::{health, pins},
};

/// A manifest's entry names each of its blocks.
const LARGEST_OBJECT_GIB: u64 = 256;
const BLOCKS_PER_READ: u64 = 4;
const READS_AT_ONCE: usize = 2;
const DELETED_AT_ONCE: usize = 16;

/// Gives an entry its copies, unless it has them.
pub async fn complete(bucket: Bucket, copies: Copies, entry: Entry) -> Result<Entry, Refusal> {
    if !entry.copies.is_empty() || !entry.is_path() {
        return Ok(entry);
    } else if entry.size > LARGEST_OBJECT_GIB * GIB {
        return Err(Refusal::TooMany {
            what: "the GiB of an object that is copied are",
            most: LARGEST_OBJECT_GIB,
        });
    }
    let (bucket, copies, whole) = (&bucket, &copies, &entry);
    let copy = |first| async move {
        let read = bucket.read(&whole.object(), whole.span(first..first + BLOCKS_PER_READ)).await;
        let data = read.map_err(|error| match error {
            berth_bucket::Error::Gone(why) => berth_bucket::Error::Gone(format!(
                "{} cannot be copied: {why}",
                berth_api::limits::quote(&whole.key)
            )),
            other => other,
        })?;
        let ids =
            try_join_all(data.chunks(BLOCK_BYTES as usize).map(|block| copies.put(block))).await?;
        Ok::<_, Refusal>(ids.concat())
    };
    let runs = stream::iter((0..entry.blocks()).step_by(BLOCKS_PER_READ as usize));
    let ids = runs.map(copy).buffered(READS_AT_ONCE).try_concat().await?;
    Ok(Entry { copies: ids.into(), ..entry })
}

/// It blocks, for as long as millions of entries take to decode.
fn with_blocks_of(
    manifest: Manifest<File>,
    mut named: HashSet<BlockId>,
) -> io::Result<HashSet<BlockId>> {
    for entry in manifest {
        named.extend(entry?.block_ids());
    }
    Ok(named)
}

impl Mounts {
    pub(super) async fn copies(&self, tenant: TenantUid) -> Result<Copies> {
        let store = self.objects.clone().ok_or(Refusal::NoStore)?;
        let key = TenantKey::from_bytes(&self.unlock(tenant, "").await?.copy_key);
        Ok(Copies {
            store,
            tenant: tenant.into(),
            key: key.map_err(|error| Reason::Internal.because(error))?,
        })
    }

    pub async fn sweep(self) -> Result<()> {
        health::prune(&self.database.pool).await?;
        let (this, tenants) = (&self, pins::sweeps(&self.database.pool).await?);
        let sweep =
            |tenant, lock| async move { this.sweep_tenant(tenant).await.map(|()| drop(lock)) };
        self.database.reconcile(tenants, sweep).await;
        Ok(())
    }

    async fn sweep_tenant(&self, tenant: TenantUid) -> Result<()> {
        let (pool, store) = (&self.database.pool, self.objects.as_ref().ok_or(Refusal::NoStore)?);
        let Some(asked) = pins::sweep_asked(pool, tenant).await? else { return Ok(()) };
        let mut named = HashSet::<BlockId>::new();
        for (mount, digest) in pins::with_copies(pool, tenant).await? {
            let manifest = self.manifest(mount, &digest).await?;
            let added = spawn_blocking(move || with_blocks_of(manifest, named)).await;
            named = added.unwrap_or_else(|failed| Err(failed.into())).map_err(refuse)?;
        }
        let named = &named;
        let remove = |object: berth_objects::Object| async move {
            match Copies::id_of(&object.key).is_some_and(|id| !named.contains(&id)) {
                true => store.delete(&object.key).await,
                false => Ok(()),
            }
        };
        let objects = store.list(&Copies::directory(tenant.into()));
        objects.try_for_each_concurrent(DELETED_AT_ONCE, remove).await.map_err(refuse)?;
        pins::end_sweep(pool, tenant, asked).await
    }
}
