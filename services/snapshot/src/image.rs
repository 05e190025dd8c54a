//! Importing and deleting images. An import has its image's lock from the first byte to the last.
//! Only its caller has the archive, so one that fails or is cut off is undone, never finished.

use berth_api::{
    Fault,
    limits::Labels,
    mesh::v1::{PlaceDataRequest, UnpackImageRequest},
    name::Kind,
    snapshot::v1::RegistrySource,
};
use berth_service::uid::{ImageUid, TenantUid};
use berth_store::{Lock, Request, Result};
use tokio::sync::Semaphore;
use tokio_stream::{Stream, StreamExt};

use crate::{
    Snapshots,
    error::Refusal,
    store::{
        State,
        images::{self, Image},
    },
};

/// Each import keeps a lock, and most locks must stay free for quick work.
pub const IMPORTS_PER_REPLICA: usize = 16;
const IMPORTS_PER_TENANT: usize = 4;

impl Snapshots {
    /// Unpacks from `registry` if there is one, and otherwise from `archive`.
    pub async fn import(
        &self,
        tenant: TenantUid,
        id: &str,
        labels: &Labels,
        registry: Option<RegistrySource>,
        archive: impl Stream<Item = UnpackImageRequest> + Send + 'static,
        request: &Request,
    ) -> Result<Image> {
        let own = self.tenant_imports.get(tenant, || Semaphore::new(IMPORTS_PER_TENANT));
        let _own = own.try_acquire().map_err(|_| Refusal::TooManyImports(IMPORTS_PER_TENANT))?;
        let _slot = self.imports.try_acquire().map_err(|_| Refusal::Busy)?;
        let begin = || self.begin_import(tenant, id, labels, request);
        let (image, lock) = match begin().await? {
            Some(begun) => begun,
            // The reconciler may have undone the earlier attempt just as this one found it.
            None => begin().await?.ok_or_else(|| Fault::not_found(Kind::Image, id))?,
        };
        if image.state == State::Ready {
            return Ok(image);
        }

        let (tenant_uid, image_uid) = (tenant.into(), image.uid.into());
        let header = UnpackImageRequest { tenant_uid, image_uid, registry, ..Default::default() };
        let unpack = async {
            let mut host = self.mesh.host(&image.host).await?;
            let unpacked = host.unpack_image(tokio_stream::once(header).chain(archive)).await?;
            let ready = images::mark_ready(&self.database.pool, image.uid, unpacked.into_inner());
            Ok(ready.await?.ok_or_else(|| Fault::not_found(Kind::Image, id))?)
        };
        let imported: Result<Image> = unpack.await;
        if imported.is_err() {
            self.undo_import(image.uid, &lock).await?;
        }
        self.wake_queue();
        imported
    }

    /// The image that `request` is making or has made, unless it has been deleted since.
    async fn begin_import(
        &self,
        tenant: TenantUid,
        id: &str,
        labels: &Labels,
        request: &Request,
    ) -> Result<Option<(Image, Lock)>> {
        let commit = async {
            let place = PlaceDataRequest {
                tenant_uid: tenant.into(),
                near: String::new(),
                ..Default::default()
            };
            let host = self.mesh.scheduler().place_data(place).await?.into_inner().host;
            let uid = ImageUid::generate();
            let lock = self.database.lock(uid).await?;
            let mut transaction = self.database.begin(request, uid).await?;
            images::insert(&mut transaction, uid, tenant, id, labels, &host).await?;
            transaction.commit().await?;
            Ok((uid, lock))
        };
        let (uid, lock) = request.once_locked(&self.database, commit).await?;
        let image = images::get(&self.database.pool, uid).await?;
        Ok(image
            .filter(|image| matches!(image.state, State::Making | State::Ready))
            .zip(Some(lock)))
    }

    pub async fn undo_import(&self, uid: ImageUid, _lock: &Lock) -> Result<()> {
        let mut transaction = self.database.pool.begin().await?;
        Request::forget(&mut transaction, uid).await?;
        images::advance(&mut *transaction, uid, State::Collecting).await?;
        Ok(transaction.commit().await?)
    }

    /// Frees the name. The reconciler frees the files.
    pub async fn delete_image(&self, tenant: TenantUid, id: &str, request: &Request) -> Result<()> {
        let commit = async {
            let uid = images::find(&self.database.pool, tenant, id).await?.uid;
            let mut transaction = self.database.begin(request, uid).await?;
            images::advance(&mut *transaction, uid, State::Deleted).await?;
            Ok(transaction.commit().await?)
        };
        request.once(&self.database, commit).await.map(drop)
    }

    pub async fn find_ready_image(&self, tenant: TenantUid, id: &str) -> Result<Image> {
        match images::find(&self.database.pool, tenant, id).await? {
            image if image.state == State::Ready => Ok(image),
            _ => Err(Fault::not_ready(Kind::Image, id, "still being imported").into()),
        }
    }
}
