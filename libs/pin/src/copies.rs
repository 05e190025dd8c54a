//! The blocks that pins keep in Berth's own store. Each is named by a keyed hash of its bytes, so a
//! tenant stores it once, and is sealed under that name.

use std::sync::Arc;

use berth_keys::TenantKey;
use berth_objects::{Error, Result, Store};
use bytes::Bytes;
use uuid::Uuid;

pub type BlockId = [u8; 32];

#[derive(Clone)]
pub struct Copies {
    pub store: Arc<dyn Store>,
    pub tenant: Uuid,
    pub key: TenantKey,
}

impl Copies {
    /// Where all of a tenant's are. This is part of the stored format.
    pub fn directory(tenant: Uuid) -> String {
        format!("pins.v1/{tenant}/")
    }

    /// The block that an object of the store holds.
    pub fn id_of(key: &str) -> Option<BlockId> {
        hex::decode(key.rsplit('/').next()?).ok()?.try_into().ok()
    }

    fn name(&self, id: &BlockId) -> String {
        format!("{}{:02x}/{}", Self::directory(self.tenant), id[0], hex::encode(id))
    }

    pub async fn put(&self, block: &[u8]) -> Result<BlockId> {
        let id = self.key.fingerprint(block);
        let name = self.name(&id);
        self.store.create(&name, self.key.seal(&name, block).into()).await.map(|_| id)
    }

    /// One that is damaged is as good as missing.
    pub async fn get(&self, id: &BlockId) -> Result<Bytes> {
        let name = self.name(id);
        let opened = self.key.open(&name, &self.store.get(&name).await?);
        opened.map(Bytes::from).map_err(|error| Error::NotFound(error.to_string()))
    }
}
