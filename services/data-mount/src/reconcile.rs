//! Prunes old reports of health, and removes the copies that no pin names. Copies are made and
//! removed under the tenant's lock, so a sweep never takes a block that a pin is about to name.

use std::{collections::HashSet, fs::File, io};

use berth_pin::{BlockId, Copies, Manifest};
use berth_service::uid::TenantUid;
use berth_store::Result;
use futures::TryStreamExt;
use tokio::task::spawn_blocking;

use crate::{
    Mounts,
    error::{Refusal, refuse},
    store::{health, pins},
};

const DELETED_AT_ONCE: usize = 16;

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
