//! Previews.

use berth_api::policy::v1::*;

use crate::{
    Client, Items, Labels, Result,
    call::{call, list},
};

impl Client {
    /// Makes an address for the `sandbox` and `port` of `preview`. An empty `id` has one chosen.
    pub async fn create_preview(
        &self,
        id: &str,
        preview: Preview,
    ) -> Result<CreatePreviewResponse> {
        let request = CreatePreviewRequest {
            parent: String::new(),
            preview_id: id.into(),
            preview: Some(preview),
            request_id: self.request_id(),
        };
        call!(self, previews.create_preview, request).await
    }

    /// Returns a preview, without its address.
    pub async fn get_preview(&self, name: &str) -> Result<Preview> {
        let request = GetPreviewRequest { name: name.into() };
        call!(self, previews.get_preview, request).await
    }

    pub fn list_previews(&self, labels: Labels) -> Items<Preview> {
        let request = ListPreviewsRequest { labels, ..Default::default() };
        list!(self, previews.list_previews, request, previews)
    }

    /// Revokes a preview.
    pub async fn delete_preview(&self, name: &str) -> Result<()> {
        let request = DeletePreviewRequest { name: name.into(), request_id: self.request_id() };
        call!(self, previews.delete_preview, request).await
    }
}
