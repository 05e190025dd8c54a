use berth_pool::Area;
use berth_service::uid::{SnapshotUid, TenantUid, VolumeUid};

use crate::{durable::When, error::Result, host::Host};

impl Host {
    /// It is on disk on return, or with `root_follows` once its sandbox's root is. A power cut in between
    /// fails that sandbox's create, which nobody has been told of yet.
    pub async fn ensure_volume(
        &self,
        tenant: TenantUid,
        volume: VolumeUid,
        size_bytes: u64,
        snapshot: Option<SnapshotUid>,
        root_follows: bool,
    ) -> Result<()> {
        let tree = Area::Volumes.tree(tenant, volume);
        let source = snapshot.map(|uid| Area::SavedVolumes.tree(tenant, uid));
        if source.is_none() {
            self.join(tenant).await?;
        }
        let _pin = self.need_for(tree, source).await?;
        let _lock = self.fences.lock(volume).await;
        self.blocking(move |host| {
            host.create(tree, source, Some(size_bytes))?;
            if source.is_none() && !root_follows {
                host.pool.commit()?;
            }
            Ok(())
        })
        .await?;
        self.timer.look(tenant, volume, When::Soon);
        Ok(())
    }

    /// Sizes only rise, so a late call cannot lower one.
    pub async fn resize_volume(
        &self,
        tenant: TenantUid,
        volume: VolumeUid,
        size_bytes: u64,
    ) -> Result<()> {
        let _lock = self.fences.lock(volume).await;
        self.blocking(move |host| {
            let tree = host.require(Area::Volumes.tree(tenant, volume))?;
            Ok(host.pool.set_limit(tree, size_bytes.max(host.pool.limit(tree)?))?)
        })
        .await
    }

    pub async fn measure_volume(&self, tenant: TenantUid, volume: VolumeUid) -> Result<u64> {
        self.blocking(move |host| {
            Ok(host.pool.used(host.require(Area::Volumes.tree(tenant, volume))?)?)
        })
        .await
    }
}
