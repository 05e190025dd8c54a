//! Images.

use berth_api::snapshot::v1::*;

use crate::{
    Client, Items, Labels, Result, Source,
    call::{call, list},
};

impl Client {
    /// Makes an image from a root tarball, a `docker save` archive or an OCI archive.
    pub async fn import_image(&self, id: &str, archive: Source, labels: Labels) -> Result<Image> {
        let header = ImportImageRequest {
            image_id: id.into(),
            image: Some(Image { labels, ..Default::default() }),
            request_id: self.request_id(),
            ..Default::default()
        };
        let piece = |data, finish| ImportImageRequest { data, finish, ..Default::default() };
        let call = |pieces| async { self.raw().images().import_image(pieces).await };
        self.upload(archive, header, piece, call).await
    }

    /// Makes an image from a registry.
    pub async fn pull_image(
        &self,
        id: &str,
        source: RegistrySource,
        labels: Labels,
    ) -> Result<Image> {
        let request = PullImageRequest {
            parent: String::new(),
            image_id: id.into(),
            image: Some(Image { labels, ..Default::default() }),
            request_id: self.request_id(),
            source: Some(source),
        };
        call!(self, images.pull_image, request).await
    }

    pub async fn get_image(&self, name: &str) -> Result<Image> {
        let request = GetImageRequest { name: name.into() };
        call!(self, images.get_image, request).await
    }

    pub fn list_images(&self, labels: Labels) -> Items<Image> {
        let request = ListImagesRequest { labels, ..Default::default() };
        list!(self, images.list_images, request, images)
    }

    pub async fn delete_image(&self, name: &str) -> Result<()> {
        let request = DeleteImageRequest { name: name.into(), request_id: self.request_id() };
        call!(self, images.delete_image, request).await
    }
}
