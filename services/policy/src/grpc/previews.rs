use std::{ops::RangeInclusive, time::Duration};

use berth_api::{
    Fault, limits,
    name::{Kind, check_id},
    policy::v1::{self as api, preview_service_server::PreviewService},
};
use berth_service::{Call, Caller, Reply, Tenant, reply};
use berth_store::{Page, Request, timestamp};
use secrecy::ExposeSecret;

use crate::{
    Policy,
    change::Change,
    preview::NewPreview,
    store::previews::{self, Preview},
};

const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);
const LIFETIMES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(30 * 24);

#[tonic::async_trait]
impl PreviewService for Policy {
    async fn create_preview(
        &self,
        call: Call<api::CreatePreviewRequest>,
    ) -> Reply<api::CreatePreviewResponse> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let tenant = self.tenant_for(&caller, "parent", &call.parent).await?;
        let request = Request::new(tenant.uid, &call.request_id, "CreatePreview", &call)?;
        let api::Preview { labels, sandbox, port, ttl, .. } = call.preview.unwrap_or_default();
        let id = Some(call.preview_id.as_str()).filter(|id| !id.is_empty());
        id.iter().try_for_each(|id| check_id("preview_id", id))?;
        limits::check_labels(&labels)?;
        let port = u16::try_from(port).ok().filter(|&port| port > 0);
        let new = NewPreview {
            id,
            labels,
            sandbox_id: tenant.id_in("preview.sandbox", &sandbox, Kind::Sandbox)?,
            port: port.ok_or_else(|| Fault::invalid("preview.port", "must be from 1 to 65535"))?,
            lifetime: lifetime(ttl)?,
        };
        let change = Change::new(&caller, tenant, request);
        let (preview, url) = self.create_preview(&change, new).await?;
        let (preview, url) = (Some(convert(&change.tenant, preview)), url.expose_secret().into());
        reply(api::CreatePreviewResponse { preview, url })
    }

    async fn get_preview(&self, call: Call<api::GetPreviewRequest>) -> Reply<api::Preview> {
        let (tenant, id) =
            self.named(&Caller::of(&call)?, &call.get_ref().name, Kind::Preview).await?;
        reply(convert(&tenant, previews::find(&self.database.pool, tenant.uid, id).await?))
    }

    async fn list_previews(
        &self,
        call: Call<api::ListPreviewsRequest>,
    ) -> Reply<api::ListPreviewsResponse> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let tenant = self.tenant_for(&caller, "parent", &call.parent).await?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = previews::list(&self.database.pool, tenant.uid, &page).await?;
        let (previews, next_page_token) =
            page.finish(rows, |row| row.uid, |row| convert(&tenant, row));
        reply(api::ListPreviewsResponse { previews, next_page_token })
    }

    async fn delete_preview(&self, call: Call<api::DeletePreviewRequest>) -> Reply<()> {
        let (caller, call) = (Caller::of(&call)?, call.into_inner());
        let (tenant, id) = self.named(&caller, &call.name, Kind::Preview).await?;
        let request = Request::new(tenant.uid, &call.request_id, "DeletePreview", &call)?;
        reply(self.revoke_preview(&Change::new(&caller, tenant, request), id).await?)
    }
}

fn lifetime(ttl: Option<prost_types::Duration>) -> Result<Duration, Fault> {
    match ttl.map(Duration::try_from) {
        None | Some(Ok(Duration::ZERO)) => Ok(DEFAULT_LIFETIME),
        Some(Ok(lifetime)) if LIFETIMES.contains(&lifetime) => Ok(lifetime),
        Some(_) => Err(Fault::invalid("preview.ttl", "must be from 1 second to 30 days")),
    }
}

fn convert(tenant: &Tenant, preview: Preview) -> api::Preview {
    api::Preview {
        name: tenant.name(Kind::Preview, &preview.id),
        uid: preview.uid.into(),
        labels: preview.labels.0,
        create_time: timestamp(preview.create_time),
        sandbox: tenant.name(Kind::Sandbox, &preview.sandbox_id),
        port: preview.port.into(),
        ttl: None,
        expire_time: timestamp(preview.expire_time),
    }
}
