//! Making a pin's copies.

use berth_api::{Reason, limits::GIB};
use berth_bucket::Bucket;
use berth_keys::TenantKey;
use berth_pin::{BLOCK_BYTES, Copies, Entry};
use berth_service::uid::TenantUid;
use berth_store::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use crate::{Mounts, error::Refusal};

/// A manifest's entry names each of its blocks.
const LARGEST_OBJECT_GIB: u64 = 256;
const BLOCKS_PER_READ: u64 = 4;
const READS_AT_ONCE: usize = 2;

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
}
