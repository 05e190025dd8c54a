use std::time::Duration;

use berth_api::{
    Fault,
    mesh::v1::UnpackImageRequest,
    name::Kind,
    snapshot::v1::{self as api, image_service_server::ImageService},
};
use berth_service::{Call, Reply, Tenant, reply};
use berth_store::{Deadline, Page, Request};
use tokio_stream::StreamExt;
use tonic::Streaming;

use crate::{
    Snapshots,
    store::images::{self, Image},
};

/// An upload that sends nothing for this long counts as cut.
const SILENCE: Duration = Duration::from_secs(10 * 60);

impl Snapshots {
    async fn reply_image(&self, tenant: &Tenant, image: Image) -> Reply<api::Image> {
        reply(self.show(vec![image.uid.0]).await?.image(tenant, image))
    }
}

#[tonic::async_trait]
impl ImageService for Snapshots {
    async fn import_image(
        &self,
        call: Call<Streaming<api::ImportImageRequest>>,
    ) -> Reply<api::Image> {
        let (tenant, mut rest) = Tenant::of(call)?;
        let first = rest.message().await?.unwrap_or_default();
        let header =
            api::ImportImageRequest { data: <_>::default(), finish: false, ..first.clone() };
        let request = Request::new(tenant.uid, &header.request_id, "ImportImage", &header)?;
        let labels = header.image.unwrap_or_default().labels;
        tenant.check_new(&header.parent, Kind::Image, &header.image_id, &labels)?;
        // A stream that breaks just ends here, and the host misses its `finish`.
        let rest = rest.timeout(SILENCE).map_while(|message| message.ok()?.ok());
        let archive = tokio_stream::once(first).chain(rest).map(|piece| UnpackImageRequest {
            data: piece.data,
            finish: piece.finish,
            ..Default::default()
        });
        let image = self.import(tenant.uid, &header.image_id, &labels, None, archive, &request);
        self.reply_image(&tenant, image.await?).await
    }

    async fn pull_image(&self, call: Call<api::PullImageRequest>) -> Reply<api::Image> {
        let (tenant, mut call) = Tenant::of(call)?;
        let source =
            call.source.as_mut().ok_or_else(|| Fault::invalid("source", "it is required"))?;
        // Taken out before the request is fingerprinted.
        let registry = api::RegistrySource {
            password: std::mem::take(&mut source.password),
            ..source.clone()
        };
        let request = Request::new(tenant.uid, &call.request_id, "PullImage", &call)?;
        let labels = call.image.unwrap_or_default().labels;
        tenant.check_new(&call.parent, Kind::Image, &call.image_id, &labels)?;
        let nothing = tokio_stream::empty();
        let image =
            self.import(tenant.uid, &call.image_id, &labels, Some(registry), nothing, &request);
        self.reply_image(&tenant, image.await?).await
    }

    async fn get_image(&self, call: Call<api::GetImageRequest>) -> Reply<api::Image> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Image)?;
        self.reply_image(&tenant, images::find(&self.database.pool, tenant.uid, id).await?).await
    }

    async fn wait_image(&self, call: Call<api::WaitImageRequest>) -> Reply<api::Image> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Image)?;
        let deadline = Deadline::of_wait(call.timeout)?;
        let image = self.wait_imported(tenant.uid, id, deadline).await?;
        self.wait_durable(tenant.uid, (Kind::Image, id), image.uid.0, deadline).await?;
        self.reply_image(&tenant, image).await
    }

    async fn list_images(
        &self,
        call: Call<api::ListImagesRequest>,
    ) -> Reply<api::ListImagesResponse> {
        let (tenant, call) = Tenant::of(call)?;
        tenant.check_parent(&call.parent)?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = images::list(&self.database.pool, tenant.uid, &page).await?;
        let shown = self.show(rows.iter().map(|row| row.uid.0).collect()).await?;
        let (images, next_page_token) =
            page.finish(rows, |row| row.uid, |row| shown.image(&tenant, row));
        reply(api::ListImagesResponse { images, next_page_token })
    }

    async fn delete_image(&self, call: Call<api::DeleteImageRequest>) -> Reply<()> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "DeleteImage", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Image)?;
        reply(self.delete_image(tenant.uid, id, &request).await?)
    }
}
