//! The names of objects in a bucket.

use berth_objects::Store;
use bytes::Bytes;
use futures::TryStreamExt;
use uuid::Uuid;

use crate::{Result, blob::PackId};

pub const TENANTS: &str = "v1/tenants/";
pub const DESTROYED: &str = "v1/destroyed/";

#[derive(Clone, Debug)]
pub struct Layout(pub Uuid);

impl Layout {
    pub fn all(&self) -> String {
        format!("{TENANTS}{}/", self.0)
    }

    pub fn destroyed(&self) -> String {
        format!("{DESTROYED}{}", self.0)
    }

    pub fn key(&self) -> String {
        self.all() + "key"
    }

    pub fn packs(&self) -> String {
        self.all() + "packs/"
    }

    pub fn pack(&self, id: PackId) -> String {
        format!("{}{id}", self.packs())
    }

    pub fn records(&self) -> String {
        self.all() + "records/"
    }

    pub fn record(&self, uid: Uuid) -> String {
        format!("{}{uid}", self.records())
    }

    pub fn markers(&self) -> String {
        self.all() + "deleted/"
    }

    pub fn marker(&self, uid: Uuid) -> String {
        format!("{}{uid}", self.markers())
    }
}

/// The objects in `folder` that are named by a UUID, sorted, with their sizes. Others are not ours.
pub async fn list(store: &dyn Store, folder: &str) -> Result<Vec<(Uuid, u64)>> {
    let (mut objects, mut found) = (store.list(folder), Vec::new());
    while let Some(object) = objects.try_next().await? {
        let uuid = object.key.strip_prefix(folder).and_then(|name| Uuid::try_parse(name).ok());
        found.extend(uuid.map(|uuid| (uuid, object.size)));
    }
    found.sort_unstable();
    Ok(found)
}

pub async fn get(store: &dyn Store, key: &str) -> Result<Option<Bytes>> {
    match store.get(key).await {
        Err(berth_objects::Error::NotFound(_)) => Ok(None),
        object => Ok(Some(object?)),
    }
}
