use berth_api::{
    Fault,
    mesh::v1::{
        GreetRequest, ResendRequest, ShareRequest, account_peer_service_server::AccountPeerService,
    },
    policy::v1::{self as api, region_service_server::RegionService},
};
use berth_service::{Call, Caller, Reply, reply};
use berth_store::time_in;

use crate::Policy;

#[tonic::async_trait]
impl RegionService for Policy {
    async fn list_regions(
        &self,
        call: Call<api::ListRegionsRequest>,
    ) -> Reply<api::ListRegionsResponse> {
        let tenant = match Caller::of(&call)? {
            Caller::Tenant(tenant) => Some(tenant),
            _ => None,
        };
        let regions = self.regions(tenant.as_ref(), call.get_ref().backlogs).await?;
        reply(api::ListRegionsResponse { regions })
    }

    async fn recover_region(
        &self,
        call: Call<api::RecoverRegionRequest>,
    ) -> Reply<api::RecoverRegionResponse> {
        let wrong = |problem| Fault::invalid("backup_time", problem);
        let time = call.into_inner().backup_time.ok_or_else(|| wrong("it is required"))?;
        let time = time_in("backup_time", time)?;
        if time > time::OffsetDateTime::now_utc() {
            return Err(wrong("it is in the future").into());
        }
        reply(self.recover(time).await?)
    }
}

#[tonic::async_trait]
impl AccountPeerService for Policy {
    async fn greet(&self, call: Call<GreetRequest>) -> Reply<()> {
        let GreetRequest { region, to, complete_time } = call.into_inner();
        reply(
            self.hear(&region, &to, time_in("complete_time", complete_time.unwrap_or_default())?)
                .await?,
        )
    }

    async fn share(&self, call: Call<ShareRequest>) -> Reply<()> {
        reply(self.receive(call.into_inner()).await?)
    }

    async fn resend(&self, call: Call<ResendRequest>) -> Reply<()> {
        reply(self.resend(&call.get_ref().region).await?)
    }
}
