//! Updating and deleting volumes.

use berth_api::{Fault, name::Kind};
use berth_service::uid::TenantUid;
use berth_store::{Lock, Request, Result, Update};

use crate::{
    Volumes, create,
    error::Refusal,
    store::{self, State, Volume},
};

impl Volumes {
    pub async fn update(
        &self,
        tenant: TenantUid,
        id: &str,
        update: &Update,
        size_bytes: Option<u64>,
        request: &Request,
    ) -> Result<Volume> {
        let gone = || Fault::not_found(Kind::Volume, id);
        let commit = async {
            // A new size must reach a host.
            if size_bytes.is_some() {
                self.find_usable(tenant, id).await?;
            }
            let (volume, lock) = self.find_locked(tenant, id).await?;
            let volume = self.advance(volume, &lock).await?.ok_or_else(gone)?;
            update.check_etag(volume.update_time)?;
            let size = size_bytes.map(|bytes| create::size(bytes, 0)).transpose()?;
            if size.is_some_and(|size| size < volume.size_bytes) {
                return Err(Refusal::Shrinking(volume.size_bytes).into());
            }
            let mut transaction = self.database.begin(request, volume.uid).await?;
            store::update(&mut transaction, volume.uid, update.labels.as_ref(), size).await?;
            transaction.commit().await?;
            Ok((volume.uid, lock))
        };
        let (uid, lock) = request.once_locked(&self.database, commit).await?;
        Ok(self.settle(uid, &lock).await?.ok_or_else(gone)?)
    }

    pub async fn delete(&self, tenant: TenantUid, id: &str, request: &Request) -> Result<()> {
        let commit = async {
            let (volume, lock) = self.find_locked(tenant, id).await?;
            if let Some(writer) = volume.writer_id {
                return Err(Refusal::InUse { volume: volume.id, writer }.into());
            }
            let mut transaction = self.database.begin(request, volume.uid).await?;
            store::set_state(&mut *transaction, &volume, State::Deleting).await?;
            transaction.commit().await?;
            Ok((volume.uid, lock))
        };
        let (uid, lock) = request.once_locked(&self.database, commit).await?;
        self.settle(uid, &lock).await.map(drop)
    }

    async fn find_locked(&self, tenant: TenantUid, id: &str) -> Result<(Volume, Lock)> {
        let uid = self.find(tenant, id).await?.uid;
        let lock = self.database.lock(uid).await?;
        let volume = store::get(&self.database.pool, uid).await?;
        // It may have become a branch meanwhile, and its name another region's.
        let volume =
            volume.filter(|it| it.id == id).ok_or_else(|| Fault::not_found(Kind::Volume, id))?;
        Ok(self.check_staying(&volume).map(|()| (volume, lock))?)
    }
}
