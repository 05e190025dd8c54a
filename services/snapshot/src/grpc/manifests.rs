use berth_api::{
    Fault, limits,
    name::{Kind, check_id},
    snapshot::v1::{self as api, manifest_service_server::ManifestService},
};
use berth_service::{Call, Reply, Tenant, reply};
use berth_store::{Page, Request, timestamp};
use prost::Message;

use crate::{
    Snapshots,
    store::manifests::{self, Manifest},
};

const DECLARED_BYTES: usize = 64 << 10;

#[tonic::async_trait]
impl ManifestService for Snapshots {
    async fn create_manifest(
        &self,
        call: Call<api::CreateManifestRequest>,
    ) -> Reply<api::Manifest> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "CreateManifest", &call)?;
        let api::Manifest { labels, model, settings, .. } = call.manifest.unwrap_or_default();
        tenant.check_parent(&call.parent)?;
        limits::check_labels(&labels)?;
        if !call.manifest_id.is_empty() {
            check_id("manifest_id", &call.manifest_id)?;
        }
        let declared = api::Manifest { model, settings, ..Default::default() };
        if declared.encoded_len() > DECLARED_BYTES {
            return Err(Fault::invalid(
                "settings",
                format!("more than {DECLARED_BYTES} bytes in all"),
            )
            .into());
        }
        let source = tenant.resolve("source", &call.source, &[Kind::Sandbox, Kind::Snapshot])?;
        let declared = api::Manifest { labels, ..declared };
        let made = self.create_manifest(
            tenant.uid,
            &call.manifest_id,
            declared,
            source,
            call.strict,
            &request,
        );
        reply(convert(&tenant, made.await?))
    }

    async fn get_manifest(&self, call: Call<api::GetManifestRequest>) -> Reply<api::Manifest> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Manifest)?;
        reply(convert(&tenant, manifests::find(&self.database.pool, tenant.uid, id).await?))
    }

    async fn list_manifests(
        &self,
        call: Call<api::ListManifestsRequest>,
    ) -> Reply<api::ListManifestsResponse> {
        let (tenant, call) = Tenant::of(call)?;
        tenant.check_parent(&call.parent)?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = manifests::list(&self.database.pool, tenant.uid, &page).await?;
        let (manifests, next_page_token) =
            page.finish(rows, |row| row.uid, |row| convert(&tenant, row));
        reply(api::ListManifestsResponse { manifests, next_page_token })
    }

    async fn delete_manifest(&self, call: Call<api::DeleteManifestRequest>) -> Reply<()> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "DeleteManifest", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Manifest)?;
        reply(self.delete_manifest(tenant.uid, id, &request).await?)
    }

    async fn replay_manifest(
        &self,
        call: Call<api::ReplayManifestRequest>,
    ) -> Reply<api::ReplayManifestResponse> {
        let (tenant, call) = Tenant::of(call)?;
        limits::check_request_id(&call.request_id)?;
        check_id("sandbox_id", &call.sandbox_id)?;
        let manifest = call.manifest.unwrap_or_default();
        reply(
            self.replay(&tenant, &manifest, &call.sandbox_id, call.strict, &call.request_id)
                .await?,
        )
    }
}

fn convert(tenant: &Tenant, row: Manifest) -> api::Manifest {
    api::Manifest {
        name: tenant.name(Kind::Manifest, &row.id),
        uid: row.uid.into(),
        labels: row.labels.0,
        create_time: timestamp(row.create_time),
        ..row.manifest.0
    }
}
