use berth_api::{
    Fault,
    common::v1::Runtime,
    limits,
    limits::Labels,
    mesh::v1::{self as api, scheduler_mesh_service_server::SchedulerMeshService},
    name::check_id,
    scheduler::v1::ForkSandboxResponse,
};
use berth_service::{
    Call, Captured, Member, Reply, Tenant, check_host, reply,
    uid::{MountUid, PolicyUid, SandboxUid, SnapshotUid, TenantUid},
};
use berth_store::Request;

use super::convert::convert;
use crate::{
    Scheduler,
    sandbox::{Forking, Origin, Processes},
    store::{
        bindings,
        hosts::{Host, Registration},
        sandboxes, usage,
    },
};

#[tonic::async_trait]
impl SchedulerMeshService for Scheduler {
    async fn register_host(&self, call: Call<api::RegisterHostRequest>) -> Reply<()> {
        check_host(&call, &call.get_ref().host)?;
        let call = call.into_inner();
        check_id("host", &call.host)?;
        limits::check_labels(&call.labels)?;
        let mut cpu_features = call.cpu_features;
        cpu_features.sort_unstable();
        let host = Registration {
            id: call.host,
            labels: call.labels,
            address: call.address,
            cpus: call.cpus,
            memory_bytes: call.memory_bytes,
            runtime_version: call.runtime_version,
            engines: call.engines,
            pool_uid: call.pool_uid,
            max_sandboxes: call.max_sandboxes,
            cpu_features,
            durable: call.durable,
            policies: call.policies,
            mount_drivers: call.mount_drivers,
        };
        reply(self.register(&host, &sandbox_uids(&call.running_uids)?).await?)
    }

    async fn report_host(&self, call: Call<api::ReportHostRequest>) -> Reply<()> {
        check_host(&call, &call.get_ref().host)?;
        let call = call.into_inner();
        self.redis.mark_alive(&call.host).await;
        for run in call.ended {
            let uid = SandboxUid::parse(&run.sandbox_uid)?;
            self.record_ending(&call.host, uid, run.revision, run.ending.unwrap_or_default())
                .await?;
        }
        if !call.idle.is_empty() {
            let parse =
                |run: &api::IdleRun| Ok((SandboxUid::parse(&run.sandbox_uid)?, run.revision));
            let (this, idle) =
                (self.clone(), call.idle.iter().map(parse).collect::<Result<_, Fault>>()?);
            self.tasks.spawn(async move { this.pause_idle(&call.host, idle).await });
        }
        reply(())
    }

    async fn locate_host(&self, call: Call<api::LocateHostRequest>) -> Reply<api::HostAddress> {
        reply(address(self.locate(&call.get_ref().host).await?))
    }

    async fn route_sandbox(&self, call: Call<api::RouteSandboxRequest>) -> Reply<api::HostAddress> {
        let (caller, call) = (call.extensions().get::<Member>().cloned(), call.into_inner());
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        // Not refused: it may have had the sandbox a moment ago, and need only know that it has not.
        if let Some(Member::Host(host)) = caller
            && !self.find_unlocked(tenant, None, &call.sandbox_id).await?.hosts().contains(&host)
        {
            return reply(api::HostAddress::default());
        }
        reply(address(self.route(tenant, &call.sandbox_id, call.if_paused()).await?))
    }

    async fn describe_sandbox(
        &self,
        call: Call<api::DescribeSandboxRequest>,
    ) -> Reply<api::Source> {
        let call = call.into_inner();
        let (tenant, id) = (TenantUid::parse(&call.tenant_uid)?, &call.sandbox_id);
        match call.in_place {
            true => reply(self.describe_in_place(tenant, id).await?),
            false => reply(self.describe(tenant, id).await?),
        }
    }

    async fn place_data(&self, call: Call<api::PlaceDataRequest>) -> Reply<api::HostAddress> {
        let call = call.into_inner();
        let near = Some(call.near.as_str()).filter(|near| !near.is_empty());
        let host = self
            .host_for_data(TenantUid::parse(&call.tenant_uid)?, near, &call.mount_drivers)
            .await?;
        let mount_drivers = self.fleet.peek(&host.id, |host| host.traits.mount_drivers.clone());
        reply(api::HostAddress {
            host: host.id,
            address: host.address,
            mount_drivers: mount_drivers.unwrap_or_default(),
        })
    }

    async fn limit_tenant(&self, call: Call<api::LimitTenantRequest>) -> Reply<()> {
        let call = call.into_inner();
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        let runtime = Runtime::asked(call.runtime)?;
        reply(self.limit(tenant, call.storage_limit_bytes, call.quota, runtime).await?)
    }

    async fn forget_tenant(&self, call: Call<api::ForgetTenantRequest>) -> Reply<()> {
        reply(self.forget(TenantUid::parse(&call.get_ref().tenant_uid)?).await?)
    }

    async fn renew_lease(
        &self,
        call: Call<api::RenewLeaseRequest>,
    ) -> Reply<api::RenewLeaseResponse> {
        check_host(&call, &call.get_ref().host)?;
        let call = call.into_inner();
        let (granted, stale) = if call.lapsed {
            let runs = sandbox_uids(&call.running_uids)?;
            (true, self.renew_lapsed(&call.host, call.free_bytes, &runs).await?)
        } else {
            (self.renew(&call.host, call.free_bytes).await?, Vec::new())
        };
        reply(api::RenewLeaseResponse {
            lease: self.leases.term.try_into().ok().filter(|_| granted),
            stale_uids: stale.into_iter().map(Into::into).collect(),
        })
    }

    async fn join_tenant(&self, call: Call<api::JoinTenantRequest>) -> Reply<()> {
        check_host(&call, &call.get_ref().host)?;
        let (identified, call) = (call.extensions().get::<Member>().is_some(), call.into_inner());
        let tenant = TenantUid::parse(&call.tenant_uid)?;
        // With no certificates a host could pass for any other, and an older replica, which notes
        // nothing, may have chosen it.
        if identified {
            self.check_sent(tenant, &call.host).await?;
        }
        reply(self.join(tenant, &call.host).await?)
    }

    async fn discard_files(&self, call: Call<api::DiscardFilesRequest>) -> Reply<()> {
        let call = call.into_inner();
        let removal = call.removal.ok_or_else(|| Fault::invalid("removal", "it is required"))?;
        reply(self.discard(&call.host, removal).await?)
    }

    async fn replay_snapshot(
        &self,
        call: Call<api::ReplaySnapshotRequest>,
    ) -> Reply<ForkSandboxResponse> {
        let call = call.into_inner();
        let tenant = Tenant::new(TenantUid::parse(&call.tenant_uid)?, &call.tenant_id);
        let asked = format!("{}/{}", call.snapshot_uid, call.sandbox_id);
        let request = Request::new(tenant.uid, &call.request_id, "ReplaySnapshot", &asked)?;
        let (uid, source) =
            (SnapshotUid::parse(&call.snapshot_uid)?, call.source.unwrap_or_default());
        let found = Box::new(Ok(Captured { uid, source, time: call.capture_time }));
        let exactly = call.policy_uid.as_deref().map(|policy| (policy, &*call.runtime_version));
        let how =
            Forking { processes: Processes::LeftOut, policy: None, without_mounts: false, exactly };
        let (origin, edit) =
            (Origin::Snapshot(&call.snapshot_uid, found, how), tenant.edit(&call.request_id));
        let (made, review) =
            self.fork(&tenant, &[call.sandbox_id], &Labels::new(), origin, edit, &request).await?;
        let sandboxes = made.into_iter().map(|child| convert(&tenant, child)).collect();
        reply(ForkSandboxResponse { sandboxes, review, carried: None })
    }

    async fn describe_binding(
        &self,
        call: Call<api::DescribeBindingRequest>,
    ) -> Reply<api::Binding> {
        let call = call.into_inner();
        let (tenant, uid) =
            (TenantUid::parse(&call.tenant_uid)?, SandboxUid::parse_optional(&call.sandbox_uid)?);
        let sandbox = self.find_unlocked(tenant, uid, &call.sandbox_id).await?;
        reply(api::Binding {
            hosts: sandbox.hosts(),
            at_rest: sandbox.is_at_rest(),
            mount_uids: sandbox.mount_uids(),
            sandbox_uid: sandbox.uid.into(),
            volume_uid: sandbox.volume_uid.into(),
            sandbox_id: sandbox.id,
            policy_uid: sandbox.machine.0.policy_uid,
        })
    }

    async fn rename_volume(&self, call: Call<api::RenameVolumeRequest>) -> Reply<()> {
        let call = call.into_inner();
        let uid = SandboxUid::parse(&call.sandbox_uid)?;
        reply(sandboxes::rename_volume(&self.database.pool, uid, &call.volume_id).await?)
    }

    async fn record_usage(&self, call: Call<api::RecordUsageRequest>) -> Reply<()> {
        check_host(&call, &call.get_ref().host)?;
        let (pool, call) = (&self.database.pool, call.into_inner());
        if !call.meters.is_empty() {
            usage::record_runs(pool, &call.host, &call.meters).await?;
        }
        if !call.storage.is_empty() {
            usage::record_storage(pool, &call.host, &call.storage).await?;
        }
        reply(())
    }

    async fn list_bound(&self, call: Call<api::ListBoundRequest>) -> Reply<api::ListBoundResponse> {
        let call = call.into_inner();
        let (pool, tenant) = (&self.database.pool, TenantUid::parse(&call.tenant_uid)?);
        let sandbox_ids = match MountUid::parse_optional(&call.mount_uid)? {
            Some(mount) => bindings::mounting(pool, tenant, mount).await?,
            None => bindings::bound(pool, tenant, PolicyUid::parse(&call.policy_uid)?).await?,
        };
        reply(api::ListBoundResponse { sandbox_ids })
    }
}

fn sandbox_uids(texts: &[String]) -> Result<Vec<SandboxUid>, Fault> {
    texts.iter().map(|uid| SandboxUid::parse(uid)).collect()
}

fn address(host: Host) -> api::HostAddress {
    api::HostAddress { host: host.id, address: host.address, ..Default::default() }
}
