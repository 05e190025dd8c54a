use berth_api::{
    Fault,
    common::v1::Runtime,
    limits,
    name::{Kind, check_id},
    scheduler::v1::{self as api, Part, sandbox_service_server::SandboxService},
};
use berth_service::{Call, Reply, Tenant, reply};
use berth_store::{Page, Request, Update, etag, timestamp};

use crate::{
    Scheduler,
    sandbox::{Blueprint, Origin},
    store::sandboxes::{self, Sandbox, State},
};

const CHILDREN_PER_FORK: u32 = 100;

#[tonic::async_trait]
impl SandboxService for Scheduler {
    async fn create_sandbox(&self, call: Call<api::CreateSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "CreateSandbox", &call)?;
        let asked = call.sandbox.unwrap_or_default();
        tenant.check_new(&call.parent, Kind::Sandbox, &call.sandbox_id, &asked.labels)?;
        limits::check_env(&asked.env)?;
        Runtime::try_from(asked.runtime).map_err(|unknown| Fault::invalid("runtime", unknown))?;
        let volume = Some(asked.volume.as_str()).filter(|name| !name.is_empty());
        let origin = Origin::Image(Blueprint {
            image: tenant.id_in("image", &asked.image, Kind::Image)?,
            volume: volume.map(|name| tenant.id_in("volume", name, Kind::Volume)).transpose()?,
            resources: asked.resources.unwrap_or_default(),
            env: asked.env,
        });
        let mut made =
            self.create(&tenant, &[call.sandbox_id], &asked.labels, origin, &request).await?;
        reply(convert(&tenant, made.remove(0)))
    }

    async fn get_sandbox(&self, call: Call<api::GetSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        reply(convert(&tenant, sandboxes::find(&self.database.pool, tenant.uid, id).await?))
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
        let update = Update::new(call.update_mask, &[], new.etag, new.labels)?;
        reply(convert(&tenant, self.update(tenant.uid, id, &update, &request).await?))
    }

    async fn stop_sandbox(&self, call: Call<api::StopSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "StopSandbox", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        reply(convert(&tenant, self.stop(tenant.uid, id, &request).await?))
    }

    async fn start_sandbox(&self, call: Call<api::StartSandboxRequest>) -> Reply<api::Sandbox> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "StartSandbox", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Sandbox)?;
        reply(convert(&tenant, self.start(tenant.uid, id, &request).await?))
    }

    async fn fork_sandbox(
        &self,
        call: Call<api::ForkSandboxRequest>,
    ) -> Reply<api::ForkSandboxResponse> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "ForkSandbox", &call)?;
        let ids = children(&call.sandbox_id, call.count)?;
        limits::check_labels(&call.labels)?;
        let origin =
            match tenant.resolve("source", &call.source, &[Kind::Sandbox, Kind::Snapshot])? {
                (Kind::Sandbox, id) => Origin::Sandbox(id),
                (_, id) => Origin::Snapshot(id),
            };
        let made = self.create(&tenant, &ids, &call.labels, origin, &request).await?;
        reply(api::ForkSandboxResponse {
            sandboxes: made.into_iter().map(|child| convert(&tenant, child)).collect(),
            carried: Some(carried(&[Part::Workspace, Part::Root, Part::Settings])),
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
        let (sandbox, with_root) = self.restore(tenant.uid, id, snapshot, &request).await?;
        let copied: &[Part] =
            if with_root { &[Part::Workspace, Part::Root] } else { &[Part::Workspace] };
        let sandbox = Some(convert(&tenant, sandbox));
        reply(api::RestoreSandboxResponse { sandbox, carried: Some(carried(copied)) })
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

fn carried(copied: &[Part]) -> api::Carried {
    let copiable = [Part::Workspace, Part::Root, Part::Settings, Part::Processes, Part::Scratch];
    api::Carried {
        copied: copied.iter().map(|part| (*part).into()).collect(),
        shared: copied.contains(&Part::Root).then_some(Part::Image.into()).into_iter().collect(),
        left_out: copiable
            .into_iter()
            .filter(|part| !copied.contains(part))
            .map(Into::into)
            .collect(),
    }
}

fn convert(tenant: &Tenant, sandbox: Sandbox) -> api::Sandbox {
    let state = match sandbox.state {
        State::Creating => api::sandbox::State::Creating,
        State::Starting => api::sandbox::State::Starting,
        State::Running => api::sandbox::State::Running,
        State::Stopping => api::sandbox::State::Stopping,
        State::Stopped => api::sandbox::State::Stopped,
        State::Restoring => api::sandbox::State::Restoring,
        State::Deleting => api::sandbox::State::Deleting,
    };
    let machine = sandbox.machine.0;
    api::Sandbox {
        name: tenant.name(Kind::Sandbox, &sandbox.id),
        uid: sandbox.uid.into(),
        labels: sandbox.labels.0,
        create_time: timestamp(sandbox.create_time),
        etag: etag(sandbox.update_time),
        state: state.into(),
        image: tenant.name(Kind::Image, &machine.image_id),
        volume: tenant.name(Kind::Volume, &sandbox.volume_id),
        runtime: machine.runtime,
        resources: machine.resources,
        env: machine.env,
        image_digest: machine.image_digest,
        volume_uid: sandbox.volume_uid.into(),
        host: sandbox.host,
        last_ending: sandbox.last_ending.map(|ending| ending.0),
    }
}
