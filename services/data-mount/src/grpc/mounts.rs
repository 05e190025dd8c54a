use berth_api::{
    Fault,
    mount::v1::{self as api, mount::State, mount_service_server::MountService},
    name::Kind,
};
use berth_service::{Call, Reply, Tenant, reply, uid::MountUid};
use berth_store::{Page, Proto, Request, Result, Update, etag, timestamp};
use futures::{StreamExt, stream::BoxStream};
use tonic::Status;

use crate::{
    Mounts,
    create::settings,
    probe::Allowance,
    store::{self, Mount, health, pins},
};

const CHANGES_PER_MESSAGE: usize = 1000;

#[tonic::async_trait]
impl MountService for Mounts {
    type DiffMountStream = BoxStream<'static, Result<api::DiffMountResponse, Status>>;

    async fn create_mount(&self, call: Call<api::CreateMountRequest>) -> Reply<api::Mount> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "CreateMount", &call)?;
        let asked = call.mount.unwrap_or_default();
        tenant.check_new(&call.parent, Kind::Mount, &call.mount_id, &asked.labels)?;
        let secret = match asked.secret.as_str() {
            "" => "",
            name => tenant.id_in("secret", name, Kind::Secret)?,
        };
        let settings = settings(asked.clone(), secret)?;
        let made = self.create(&tenant, &call.mount_id, asked.labels, settings, &request).await?;
        self.show(&tenant, made).await
    }

    async fn get_mount(&self, call: Call<api::GetMountRequest>) -> Reply<api::Mount> {
        let (tenant, call) = Tenant::of(call)?;
        let details = self.details(&[self.named(&tenant, &call.name).await?.uid]).await?;
        // Read again, so that it has the choice that came with any report in those.
        reply(details.convert(&tenant, self.named(&tenant, &call.name).await?))
    }

    async fn list_mounts(
        &self,
        call: Call<api::ListMountsRequest>,
    ) -> Reply<api::ListMountsResponse> {
        let (tenant, call) = Tenant::of(call)?;
        tenant.check_parent(&call.parent)?;
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = store::list(&self.database.pool, tenant.uid, &page).await?;
        let details = self.details(&Vec::from_iter(rows.iter().map(|row| row.uid))).await?;
        let (mounts, next_page_token) =
            page.finish(rows, |row| row.uid, |row| details.convert(&tenant, row));
        reply(api::ListMountsResponse { mounts, next_page_token })
    }

    async fn update_mount(&self, call: Call<api::UpdateMountRequest>) -> Reply<api::Mount> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "UpdateMount", &call)?;
        let new = call.mount.unwrap_or_default();
        let id = tenant.id_in("mount.name", &new.name, Kind::Mount)?;
        let update = Update::new(call.update_mask, &[], new.etag, new.labels)?;
        self.show(&tenant, self.update(tenant.uid, id, &update, &request).await?).await
    }

    async fn delete_mount(&self, call: Call<api::DeleteMountRequest>) -> Reply<()> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "DeleteMount", &call)?;
        reply(
            self.delete(tenant.uid, tenant.id_in("name", &call.name, Kind::Mount)?, &request)
                .await?,
        )
    }

    async fn probe_mount(&self, call: Call<api::ProbeMountRequest>) -> Reply<api::Probe> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "ProbeMount", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Mount)?;
        reply(
            self.probe(tenant.uid, id, Allowance::of(call.budget.unwrap_or_default())?, &request)
                .await?,
        )
    }

    async fn repin_mount(&self, call: Call<api::RepinMountRequest>) -> Reply<api::Mount> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "RepinMount", &call)?;
        let id = tenant.id_in("name", &call.name, Kind::Mount)?;
        self.show(&tenant, self.repin(tenant.uid, id, &request).await?).await
    }

    async fn list_pins(&self, call: Call<api::ListPinsRequest>) -> Reply<api::ListPinsResponse> {
        let (tenant, call) = Tenant::of(call)?;
        reply(api::ListPinsResponse {
            pins: self.pins_of(&self.named(&tenant, &call.name).await?).await?,
        })
    }

    async fn verify_mount(
        &self,
        call: Call<api::VerifyMountRequest>,
    ) -> Reply<api::VerifyMountResponse> {
        let (tenant, call) = Tenant::of(call)?;
        reply(self.verify(&self.named(&tenant, &call.name).await?, &call.pin).await?)
    }

    async fn diff_mount(&self, call: Call<api::DiffMountRequest>) -> Reply<Self::DiffMountStream> {
        let (tenant, call) = Tenant::of(call)?;
        let changes = self.diff(&self.named(&tenant, &call.name).await?, &call.pin).await?;
        let messages = changes.ready_chunks(CHANGES_PER_MESSAGE).map(|changes| {
            let changes = changes.into_iter().collect::<Result<_, _>>().map_err(Fault::from)?;
            Ok(api::DiffMountResponse { changes })
        });
        reply(messages.boxed())
    }
}

/// What some mounts have beside their rows.
struct Details {
    pins: Vec<(MountUid, api::Pin)>,
    health: Vec<(MountUid, Proto<api::Health>)>,
}

impl Mounts {
    async fn named(&self, tenant: &Tenant, name: &str) -> Result<Mount> {
        store::find(&self.database.pool, tenant.uid, tenant.id_in("name", name, Kind::Mount)?).await
    }

    async fn details(&self, mounts: &[MountUid]) -> Result<Details> {
        let pool = &self.database.pool;
        Ok(Details {
            pins: pins::current(pool, mounts).await?,
            health: health::of(pool, mounts).await?,
        })
    }

    async fn show(&self, tenant: &Tenant, mount: Mount) -> Reply<api::Mount> {
        reply(self.details(&[mount.uid]).await?.convert(tenant, mount))
    }
}

impl Details {
    fn convert(&self, tenant: &Tenant, mount: Mount) -> api::Mount {
        let hosts = self.health.iter().filter(|(uid, _)| *uid == mount.uid);
        let hosts = Vec::from_iter(hosts.map(|(_, report)| report.0.clone()));
        let state = if hosts.iter().all(|host| host.problem.is_empty()) {
            State::Ready
        } else {
            State::Degraded
        };
        let secret = Some(&mount.settings.0.secret).filter(|id| !id.is_empty());
        api::Mount {
            name: tenant.name(Kind::Mount, &mount.id),
            uid: mount.uid.into(),
            labels: mount.labels.0,
            create_time: timestamp(mount.create_time),
            etag: etag(mount.update_time),
            state: state.into(),
            secret: secret.map(|id| tenant.name(Kind::Secret, id)).unwrap_or_default(),
            choice: Some(mount.choice.0),
            pin: self.pins.iter().find(|(uid, _)| *uid == mount.uid).map(|(_, pin)| pin.clone()),
            hosts,
            last_probe: mount.last_probe.map(|probe| probe.0),
            ..mount.settings.0
        }
    }
}
