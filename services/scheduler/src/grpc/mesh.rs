use berth_api::{
    limits,
    mesh::v1::{self as api, scheduler_mesh_service_server::SchedulerMeshService},
    name::check_id,
};
use berth_service::{
    Call, Reply, reply,
    uid::{SandboxUid, TenantUid},
};

use crate::{
    Scheduler,
    store::hosts::{self, Host, Registration},
};

#[tonic::async_trait]
impl SchedulerMeshService for Scheduler {
    async fn register_host(&self, call: Call<api::RegisterHostRequest>) -> Reply<()> {
        let call = call.into_inner();
        check_id("host", &call.host)?;
        limits::check_labels(&call.labels)?;
        let running: Result<Vec<_>, _> =
            call.running_uids.iter().map(|uid| SandboxUid::parse(uid)).collect();
        let host = Registration {
            id: call.host,
            labels: call.labels,
            address: call.address,
            cpus: call.cpus,
            memory_bytes: call.memory_bytes,
            runtime_version: call.runtime_version,
        };
        reply(self.register(&host, &running?).await?)
    }

    async fn report_host(&self, call: Call<api::ReportHostRequest>) -> Reply<()> {
        let call = call.into_inner();
        self.redis.mark_alive(&call.host).await;
        for run in call.ended {
            let uid = SandboxUid::parse(&run.sandbox_uid)?;
            self.record_ending(uid, run.revision, run.ending.unwrap_or_default()).await?;
        }
        reply(())
    }

    async fn locate_host(&self, call: Call<api::LocateHostRequest>) -> Reply<api::HostAddress> {
        reply(address(hosts::find(&self.database.pool, &call.get_ref().host).await?))
    }

    async fn route_sandbox(&self, call: Call<api::RouteSandboxRequest>) -> Reply<api::HostAddress> {
        let call = call.into_inner();
        reply(address(self.route(TenantUid::parse(&call.tenant_uid)?, &call.sandbox_id).await?))
    }

    async fn describe_sandbox(
        &self,
        call: Call<api::DescribeSandboxRequest>,
    ) -> Reply<api::Source> {
        let call = call.into_inner();
        reply(self.describe(TenantUid::parse(&call.tenant_uid)?, &call.sandbox_id).await?)
    }

    async fn place_data(&self, call: Call<api::PlaceDataRequest>) -> Reply<api::HostAddress> {
        let host = self.place(TenantUid::parse(&call.get_ref().tenant_uid)?).await?;
        reply(address(hosts::find(&self.database.pool, &host).await?))
    }

    async fn limit_tenant(&self, call: Call<api::LimitTenantRequest>) -> Reply<()> {
        let call = call.into_inner();
        reply(self.limit(TenantUid::parse(&call.tenant_uid)?, call.storage_limit_bytes).await?)
    }

    async fn forget_tenant(&self, call: Call<api::ForgetTenantRequest>) -> Reply<()> {
        reply(self.forget(TenantUid::parse(&call.get_ref().tenant_uid)?).await?)
    }
}

fn address(host: Host) -> api::HostAddress {
    api::HostAddress { host: host.id, address: host.address }
}
