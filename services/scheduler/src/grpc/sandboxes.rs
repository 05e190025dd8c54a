use berth_api::{
    Fault,
    common::v1::{Lifecycle, Runtime},
    limits,
    mesh::v1::ReviewEditRequest,
    name::{Kind, check_id},
    scheduler::v1::{self as api, Carried, Part, sandbox_service_server::SandboxService},
};
use berth_service::{Call, Reply, Tenant, reply};
use berth_store::{Page, Request, Update};
use futures::stream::BoxStream;
use tonic::Status;

use super::{
    convert::{self, attachments, convert},
    events,
};
use crate::{
    Scheduler, lifecycle,
    sandbox::{Blueprint, Forking, Origin, Processes},
    store::sandboxes::{self, Sandbox},
};

const CHILDREN_PER_FORK: u32 = 100;

#[tonic::async_trait]
impl SandboxService for Scheduler {
    type WatchSandboxesStream = BoxStream<'static, Result<api::SandboxEvent, Status>>;

    async fn create_sandbox(&self, call: Call<api::CreateSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "CreateSandbox", &call)?;
        let asked = call.sandbox.unwrap_or_default();
        tenant.check_new(&call.parent, Kind::Sandbox, &call.sandbox_id, &asked.labels)?;
        limits::check_env(&asked.env)?;
        limits::check_labels(&asked.host_labels).map_err(|fault| {
            Fault::invalid("host_labels", fault.message.trim_start_matches("labels: "))
        })?;
        let runtime = Runtime::asked(asked.runtime)?;
        let volume = Some(asked.volume.as_str()).filter(|name| !name.is_empty());
        let origin = Origin::Image(Box::new(Blueprint {
            runtime,
            image: tenant.id_in("image", &asked.image, Kind::Image)?,
            volume: volume.map(|name| tenant.id_in("volume", name, Kind::Volume)).transpose()?,
            resources: asked.resources.unwrap_or_default(),
            env: asked.env,
            host_labels: asked.host_labels,
            policy: policy(&tenant, "policy", &asked.policy)?,
            mounts: attachments(&tenant, asked.mounts)?,
            lifecycle: lifecycle::complete(Lifecycle {
                idle_timeout: asked.idle_timeout,
                time_limit: asked.time_limit,
                snapshot_schedule: asked.snapshot_schedule,
            })?,
        }));
        let mut made =
            self.create(&tenant, &[call.sandbox_id], &asked.labels, origin, &request).await?;
        reply(convert(&tenant, made.remove(0)))
    }

    async fn get_sandbox(&self, call: Call<api::GetSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        reply(convert(&tenant, sandboxes::find(&self.database.pool, tenant.uid, id).await?))
    }

    async fn wait_sandbox(&self, call: Call<api::WaitSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        let states: Result<Vec<_>, _> = call.states.iter().copied().map(convert::state).collect();
        reply(convert(&tenant, self.wait(tenant.uid, id, &states?, call.timeout).await?))
    }

    async fn watch_sandboxes(
        &self,
        call: Call<api::WatchSandboxesRequest>,
    ) -> Reply<Self::WatchSandboxesStream> {
        let (tenant, call) = Tenant::of(call)?;
        reply(events::watch(self, tenant, call).await?)
    }

    async fn list_sandboxes(
        &self,
        call: Call<api::ListSandboxesRequest>,
    ) -> Reply<api::ListSandboxesResponse> {
        let (tenant, call) = Tenant::of(call)?;
        tenant.check_parent(&call.parent)?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = sandboxes::list(&self.database.pool, tenant.uid, &page).await?;
        let (sandboxes, next_page_token) =
            page.finish(rows, |row| row.uid, |row| convert(&tenant, row));
        reply(api::ListSandboxesResponse { sandboxes, next_page_token })
    }

    async fn update_sandbox(&self, call: Call<api::UpdateSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "UpdateSandbox", &call)?;
        let new = call.sandbox.unwrap_or_default();
        let id = tenant.id_in("sandbox.name", &new.name, Kind::Sandbox)?;
        let others = ["policy", "idle_timeout", "time_limit", "snapshot_schedule"];
        let update = Update::new(call.update_mask, &others, new.etag, new.labels)?;
        let change = lifecycle::Change {
            idle_timeout: update.field("idle_timeout", new.idle_timeout),
            time_limit: update.field("time_limit", new.time_limit),
            snapshot_schedule: update.field("snapshot_schedule", new.snapshot_schedule),
        };
        let named = update.field("policy", new.policy.as_str());
        let policy = named.map(|name| policy(&tenant, "sandbox.policy", name)).transpose()?;
        let updated = self.update(tenant.uid, id, &update, &change, policy, &request).await?;
        reply(convert(&tenant, updated))
    }

    async fn stop_sandbox(&self, call: Call<api::StopSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "StopSandbox", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        let left = self.stop(tenant.uid, id, &request).await?;
        reply(convert(&tenant, if call.durable { self.make_durable(&left).await? } else { left }))
    }

    async fn start_sandbox(&self, call: Call<api::StartSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "StartSandbox", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        reply(convert(&tenant, self.start(tenant.uid, id, &request).await?))
    }

    async fn pause_sandbox(&self, call: Call<api::PauseSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "PauseSandbox", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        let left = self.pause(tenant.uid, id, &request).await?;
        reply(convert(&tenant, if call.durable { self.make_durable(&left).await? } else { left }))
    }

    async fn resume_sandbox(&self, call: Call<api::ResumeSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "ResumeSandbox", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        reply(convert(&tenant, self.resume(tenant.uid, id, call.files_only, &request).await?))
    }

    async fn fork_sandbox(
        &self,
        call: Call<api::ForkSandboxRequest>,
    ) -> Reply<api::ForkSandboxResponse> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "ForkSandbox", &call)?;
        let ids = children(&call.sandbox_id, call.count)?;
        limits::check_labels(&call.labels)?;
        let policy = policy(&tenant, "policy", &call.policy)?;
        let how = Forking {
            processes: processes(&call)?,
            policy,
            without_mounts: call.without_mounts,
            exactly: None,
        };
        let origin =
            match tenant.resolve("source", &call.source, &[Kind::Sandbox, Kind::Snapshot])? {
                (Kind::Sandbox, id) => Origin::Sandbox(
                    self.describe(tenant.uid, id).await.map_err(Fault::from).into(),
                    how,
                ),
                (_, id) => Origin::Snapshot(
                    id,
                    self.mesh.describe_snapshot(tenant.uid, id).await.into(),
                    how,
                ),
            };
        let edit =
            ReviewEditRequest { options: call.edit.clone(), ..tenant.edit(&call.request_id) };
        let (made, review) = self.fork(&tenant, &ids, &call.labels, origin, edit, &request).await?;
        reply(api::ForkSandboxResponse {
            review,
            carried: carried(&made[0], &[Part::Workspace, Part::Root, Part::Settings]),
            sandboxes: made.into_iter().map(|child| convert(&tenant, child)).collect(),
        })
    }

    async fn restore_sandbox(
        &self,
        call: Call<api::RestoreSandboxRequest>,
    ) -> Reply<api::RestoreSandboxResponse> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "RestoreSandbox", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        let snapshot = tenant.id_in("snapshot", &call.snapshot, Kind::Snapshot)?;
        let edit =
            ReviewEditRequest { options: call.edit.clone(), ..tenant.edit(&call.request_id) };
        let (sandbox, review) =
            self.restore_reviewed(&tenant, [id, snapshot], call.files_only, edit, &request).await?;
        let carried = carried(&sandbox, &[Part::Workspace, Part::Root]);
        reply(api::RestoreSandboxResponse {
            sandbox: Some(convert(&tenant, sandbox)),
            carried,
            review,
        })
    }

    async fn delete_sandbox(&self, call: Call<api::DeleteSandboxRequest>) -> Reply<()> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "DeleteSandbox", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        reply(self.delete(tenant.uid, id, call.with_volume, &request).await?)
    }
}

fn children(id: &str, count: u32) -> Result<Vec<String>, Fault> {
    check_id("sandbox_id", id)?;
    let ids = match count {
        0 => vec![id.to_owned()],
        1..=CHILDREN_PER_FORK => (1..=count).map(|number| format!("{id}-{number}")).collect(),
        _ => {
            return Err(Fault::invalid(
                "count",
                format!("one call forks at most {CHILDREN_PER_FORK}"),
            ));
        }
    };
    ids.iter().try_for_each(|id| check_id("sandbox_id", id))?;
    Ok(ids)
}

fn policy<'a>(tenant: &Tenant, field: &str, name: &'a str) -> Result<Option<&'a str>, Fault> {
    (!name.is_empty()).then(|| tenant.id_in(field, name, Kind::Policy)).transpose()
}

fn processes(call: &api::ForkSandboxRequest) -> Result<Processes, Fault> {
    match (call.memory, call.files_only) {
        (true, _) if call.without_mounts => {
            Err(Fault::invalid("without_mounts", "it cannot go with memory"))
        }
        _ if call.without_mounts => Ok(Processes::LeftOut),
        (false, false) => Ok(Processes::IfSaved),
        (true, false) => Ok(Processes::Required),
        (false, true) => Ok(Processes::LeftOut),
        (true, true) => Err(Fault::invalid("files_only", "it cannot go with memory")),
    }
}

/// The first release stored none, so a repeat of one of its calls gets `otherwise`.
fn carried(sandbox: &Sandbox, otherwise: &[Part]) -> Option<Carried> {
    Some(sandbox.carried.clone().map_or_else(|| Carried::copying(otherwise), |stored| stored.0))
}
