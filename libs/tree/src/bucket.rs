//! Tenants' keys in a bucket.
//!
//! A tenant is destroyed once its marker is stored. Whoever writes a key looks for the marker
//! afterwards, and takes the key away again. A crash may leave objects behind the marker, which
//! nothing here opens and the next `destroy` removes.

use std::sync::Arc;

use berth_keys::Purpose::Files;
use berth_objects::Store;
use bytes::Bytes;
use futures::TryStreamExt;
use uuid::Uuid;

use crate::{
    Archive, Error, MasterKeys, Result, TenantKey,
    layout::{self, DESTROYED, Layout, TENANTS},
};

#[derive(Clone, Debug)]
pub struct Bucket {
    store: Arc<dyn Store>,
    masters: MasterKeys,
}

impl Bucket {
    pub fn new(store: Arc<dyn Store>, masters: MasterKeys) -> Self {
        Self { store, masters }
    }

    /// The tenant's key, which is made on first use.
    pub async fn key(&self, tenant: Uuid) -> Result<TenantKey> {
        self.key_or(tenant, TenantKey::generate()).await
    }

    /// The tenant's key, which is `new` if it had none.
    pub async fn key_or(&self, tenant: Uuid, new: TenantKey) -> Result<TenantKey> {
        if let Some(key) = self.stored_key(tenant).await? {
            return Ok(key);
        }
        let layout = Layout(tenant);
        // A new key would hide the loss of the old one, and keep it from being put back.
        if self.store.list(&layout.packs()).try_next().await?.is_none() {
            let key = self.masters.wrap(tenant, Files, &new);
            self.store.create(&layout.key(), key.into()).await?;
            self.withdraw_if_destroyed(&layout).await?;
        }
        let lost = || Error::Damaged(format!("the key of tenant {tenant} is missing"));
        self.stored_key(tenant).await?.ok_or_else(lost)
    }

    /// For a caller that has the tenant's key already.
    pub fn with_key(&self, tenant: Uuid, key: TenantKey) -> Archive {
        Archive::new(self.store.clone(), tenant, key)
    }

    pub async fn archive(&self, tenant: Uuid) -> Result<Archive> {
        Ok(self.with_key(tenant, self.key(tenant).await?))
    }

    /// Like [`Self::archive`], but it writes nothing. `None` if the tenant has no key.
    pub async fn existing(&self, tenant: Uuid) -> Result<Option<Archive>> {
        Ok(self.stored_key(tenant).await?.map(|key| self.with_key(tenant, key)))
    }

    /// Destroys the tenant's key for good, and then removes its data. Safe to repeat.
    pub async fn destroy(&self, tenant: Uuid) -> Result<()> {
        let (layout, store) = (Layout(tenant), &self.store);
        store.put(&layout.destroyed(), Bytes::new()).await?;
        store.delete(&layout.key()).await?;
        let delete = |object: berth_objects::Object| async move { store.delete(&object.key).await };
        Ok(store.list(&layout.all()).try_for_each_concurrent(16, delete).await?)
    }

    /// The tenants that have been destroyed, in order.
    pub async fn destroyed(&self) -> Result<Vec<Uuid>> {
        let markers = layout::list(&*self.store, DESTROYED).await?;
        Ok(markers.into_iter().map(|(tenant, _)| tenant).collect())
    }

    /// The tenants that have a key, in order. This lists every object in the bucket.
    pub async fn tenants(&self) -> Result<Vec<Uuid>> {
        let (mut objects, mut tenants) = (self.store.list(TENANTS), Vec::new());
        while let Some(object) = objects.try_next().await? {
            let name = object.key.strip_prefix(TENANTS).and_then(|key| key.strip_suffix("/key"));
            tenants.extend(name.and_then(|name| Uuid::try_parse(name).ok()));
        }
        tenants.sort_unstable();
        Ok(tenants)
    }

    /// Wraps the tenant's key with the current master key. False if there was nothing to do.
    pub async fn rewrap(&self, tenant: Uuid) -> Result<bool> {
        let layout = Layout(tenant);
        let Some(object) = layout::get(&*self.store, &layout.key()).await? else {
            return Ok(false);
        };
        if self.withdraw_if_destroyed(&layout).await? || self.masters.is_current(&object) {
            return Ok(false);
        }
        let key = self.masters.unwrap(tenant, Files, &object)?;
        self.store.put(&layout.key(), self.masters.wrap(tenant, Files, &key).into()).await?;
        Ok(!self.withdraw_if_destroyed(&layout).await?)
    }

    async fn stored_key(&self, tenant: Uuid) -> Result<Option<TenantKey>> {
        let (store, layout) = (&*self.store, Layout(tenant));
        let (key, marker) = (layout.key(), layout.destroyed());
        match tokio::try_join!(layout::get(store, &key), layout::get(store, &marker))? {
            (_, Some(_)) => Err(Error::Key(format!("the key of tenant {tenant} was destroyed"))),
            (Some(object), None) => Ok(Some(self.masters.unwrap(tenant, Files, &object)?)),
            (None, None) => Ok(None),
        }
    }

    async fn withdraw_if_destroyed(&self, layout: &Layout) -> Result<bool> {
        let destroyed = layout::get(&*self.store, &layout.destroyed()).await?.is_some();
        if destroyed {
            self.store.delete(&layout.key()).await?;
        }
        Ok(destroyed)
    }
}
