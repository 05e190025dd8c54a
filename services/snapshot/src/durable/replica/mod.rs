//! Replicating images, snapshots and volumes' heads, bucket to bucket. No host takes part.

mod receive;
mod send;

use berth_api::{Fault, mesh::v1 as mesh};
use berth_service::uid::{self, TenantUid};
use berth_store::Result;
use berth_tree::{Blobs, TenantKey};

pub use self::send::HEAD;
use super::fault;
use crate::{Snapshots, error::Refusal};

impl Snapshots {
    /// The tenant's key, which `new` becomes unless it is empty.
    pub async fn share_key(&self, tenant: TenantUid, new: &[u8]) -> Result<TenantKey> {
        let bucket = &self.durable()?.bucket;
        if new.is_empty() {
            return Ok(bucket.key(tenant.0).await.map_err(fault)?);
        }
        let given = TenantKey::from_bytes(new).map_err(|error| Fault::invalid("key", error))?;
        let key = bucket.key_or(tenant.0, given).await.map_err(fault)?;
        if key.expose() == new { Ok(key) } else { Err(Refusal::OtherKey.into()) }
    }
}

fn encode(blobs: &Blobs) -> mesh::Blobs {
    mesh::Blobs { pack_uid: blobs.pack.into(), ids: blobs.ids.concat().into() }
}

fn decode(blobs: &mesh::Blobs) -> Result<Blobs, Fault> {
    let (ids, rest) = blobs.ids.as_chunks::<32>();
    if !rest.is_empty() {
        return Err(Fault::invalid("blobs.ids", "the last id is cut short"));
    }
    Ok(Blobs { pack: uid::parse(&blobs.pack_uid)?, ids: ids.into() })
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn part_of_an_id_is_refused() {
        let blobs = Blobs { pack: Uuid::now_v7(), ids: vec![[1; 32], [2; 32]] };
        let mut sent = encode(&blobs);
        assert_eq!(decode(&sent).ok(), Some(blobs));
        sent.ids.truncate(63);
        assert!(decode(&sent).is_err());
    }
}
