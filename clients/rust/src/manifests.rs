//! Manifests, and replays from them.

use berth_api::{
    name::Kind,
    snapshot::v1::{
        DeleteManifestRequest, GetManifestRequest, ListManifestsRequest, ReplayManifestRequest,
        ReplayManifestResponse,
    },
};

use crate::{
    Client, CreateManifestRequest, Items, Labels, Manifest, Result,
    call::{call, list},
};

impl Client {
    /// Records a sandbox or a snapshot of one, and keeps its files.
    pub async fn create_manifest(&self, source: &str) -> Result<Manifest> {
        self.create_manifest_with(CreateManifestRequest {
            source: source.into(),
            ..Default::default()
        })
        .await
    }

    /// The same, with every choice that the API has. The source needs no collection.
    pub async fn create_manifest_with(
        &self,
        mut request: CreateManifestRequest,
    ) -> Result<Manifest> {
        request.source = self.resolve(&request.source, &[Kind::Sandbox, Kind::Snapshot]).await?;
        self.identify(&mut request.request_id);
        call!(self, manifests.create_manifest, request).await
    }

    pub async fn get_manifest(&self, name: &str) -> Result<Manifest> {
        let request = GetManifestRequest { name: name.into() };
        call!(self, manifests.get_manifest, request).await
    }

    pub fn list_manifests(&self, labels: Labels) -> Items<Manifest> {
        let request = ListManifestsRequest { labels, ..Default::default() };
        list!(self, manifests.list_manifests, request, manifests)
    }

    pub async fn delete_manifest(&self, name: &str) -> Result<()> {
        let request = DeleteManifestRequest { name: name.into(), request_id: self.request_id() };
        call!(self, manifests.delete_manifest, request).await
    }

    /// Makes the sandbox `id`. With `strict`, any difference from the manifest is refused.
    pub async fn replay(
        &self,
        manifest: Manifest,
        id: &str,
        strict: bool,
    ) -> Result<ReplayManifestResponse> {
        let (manifest, sandbox_id, request_id) = (Some(manifest), id.into(), self.request_id());
        let request = ReplayManifestRequest { manifest, sandbox_id, strict, request_id };
        call!(self, manifests.replay_manifest, request).await
    }
}
