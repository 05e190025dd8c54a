use berth_api::{
    name::Kind,
    volume::v1::{self as api, session_service_server::SessionService},
};
use berth_service::{Call, Reply, Tenant, reply, uid::VolumeUid};
use berth_store::{Request, Result};

use crate::{
    Volumes,
    session::{Terms, Visit, describe},
};

impl Volumes {
    async fn visit_named(&self, tenant: Tenant, name: &str) -> Result<Visit> {
        let (id, actor) = (tenant.id_in("sandbox", name, Kind::Sandbox)?, tenant.actor());
        self.visit(tenant, id, actor).await
    }
}

#[tonic::async_trait]
impl SessionService for Volumes {
    async fn begin_session(&self, call: Call<api::BeginSessionRequest>) -> Reply<api::Briefing> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "BeginSession", &call)?;
        let api::BeginSessionRequest { sandbox, handoff, test_command, scope, take_over, .. } =
            call;
        let terms = Terms { handoff, test_command, scope: scope.unwrap_or_default(), take_over };
        reply(
            self.begin_session(&self.visit_named(tenant, &sandbox).await?, terms, &request).await?,
        )
    }

    async fn ack_session(&self, call: Call<api::AckSessionRequest>) -> Reply<api::Session> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "AckSession", &call)?;
        let visit = self.visit_named(tenant, &call.sandbox).await?;
        reply(describe(
            &self.ack_session(&visit, &call.handoff_digest, &call.session_uid, &request).await?,
        ))
    }

    async fn step_session(&self, call: Call<api::StepSessionRequest>) -> Reply<api::Step> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "StepSession", &call)?;
        let visit = self.visit_named(tenant, &call.sandbox).await?;
        reply(self.step(&visit, &call.title, &call.session_uid, &request).await?)
    }

    async fn end_session(
        &self,
        call: Call<api::EndSessionRequest>,
    ) -> Reply<api::EndSessionResponse> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "EndSession", &call)?;
        let visit = self.visit_named(tenant, &call.sandbox).await?;
        reply(self.end_session(&visit, &call.session_uid, &request).await?)
    }

    async fn get_session(&self, call: Call<api::GetSessionRequest>) -> Reply<api::Session> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("sandbox", &call.sandbox, Kind::Sandbox)?;
        let volume = self.mesh.describe_sandbox(tenant.uid, id).await?.volume_uid;
        reply(describe(&self.latest_session(VolumeUid::parse(&volume)?).await?))
    }
}
