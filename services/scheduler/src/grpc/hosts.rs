use berth_api::{
    Fault,
    name::{Kind, Name},
    scheduler::v1::{self as api, host::State, host_service_server::HostService},
};
use berth_service::{Call, Reply, reply};
use berth_store::{Page, Request, timestamp};
use uuid::Uuid;

use crate::{
    Scheduler,
    runtimes::Runtimes,
    store::hosts::{self, Counted, Order},
};

/// The scope of the admin's request ids.
const ADMIN: Uuid = Uuid::nil();

#[tonic::async_trait]
impl HostService for Scheduler {
    async fn get_host(&self, call: Call<api::GetHostRequest>) -> Reply<api::Host> {
        self.show_host(id_in(&call.get_ref().name)?).await
    }

    async fn list_hosts(&self, call: Call<api::ListHostsRequest>) -> Reply<api::ListHostsResponse> {
        let call = call.into_inner();
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = hosts::list(&self.database.pool, &page).await?;
        let alive = self.redis.alive(rows.iter().map(|row| row.host.id.as_str())).await;
        let rows = rows.into_iter().zip(alive).collect();
        let (hosts, next_page_token) =
            page.finish(rows, |(row, _)| row.host.uid, |row| convert(&self.runtimes, row));
        reply(api::ListHostsResponse { hosts, next_page_token })
    }

    async fn cordon_host(&self, call: Call<api::CordonHostRequest>) -> Reply<api::Host> {
        let call = call.into_inner();
        let request = Request::new(ADMIN, &call.request_id, "CordonHost", &call)?;
        let id = id_in(&call.name)?;
        self.order(id, Order::Cordon, Uuid::now_v7(), &request).await?;
        self.show_host(id).await
    }

    async fn uncordon_host(&self, call: Call<api::UncordonHostRequest>) -> Reply<api::Host> {
        let call = call.into_inner();
        let request = Request::new(ADMIN, &call.request_id, "UncordonHost", &call)?;
        let id = id_in(&call.name)?;
        self.order(id, Order::Uncordon, Uuid::now_v7(), &request).await?;
        self.show_host(id).await
    }

    async fn drain_host(&self, call: Call<api::DrainHostRequest>) -> Reply<api::Host> {
        let call = call.into_inner();
        let request = Request::new(ADMIN, &call.request_id, "DrainHost", &call)?;
        let id = id_in(&call.name)?;
        self.drain(id, &request).await?;
        self.show_host(id).await
    }

    async fn delete_host(&self, call: Call<api::DeleteHostRequest>) -> Reply<()> {
        let call = call.into_inner();
        let request = Request::new(ADMIN, &call.request_id, "DeleteHost", &call)?;
        reply(self.forget_host(id_in(&call.name)?, &request).await?)
    }
}

impl Scheduler {
    async fn show_host(&self, id: &str) -> Reply<api::Host> {
        let host = hosts::find_counted(&self.database.pool, id).await?;
        let alive = self.redis.alive([id].into_iter()).await.pop().flatten();
        reply(convert(&self.runtimes, (host, alive)))
    }
}

fn id_in(name: &str) -> Result<&str, Fault> {
    Ok(Name::parse("name", name, &[Kind::Host])?.id)
}

fn convert(
    runtimes: &Runtimes,
    (Counted { host, sandboxes }, alive): (Counted, Option<bool>),
) -> api::Host {
    let state = match alive {
        _ if host.traits.lost => State::Lost,
        Some(true) => State::Ready,
        Some(false) => State::Silent,
        None => State::Unspecified,
    };
    api::Host {
        name: format!("hosts/{}", host.id),
        uid: host.uid.into(),
        engines: host
            .traits
            .all_engines()
            .into_iter()
            .map(|engine| runtimes.judge(engine))
            .collect(),
        labels: host.traits.labels.0,
        create_time: timestamp(host.create_time),
        state: state.into(),
        address: host.address,
        cpus: host.traits.cpus,
        memory_bytes: host.traits.memory_bytes,
        runtime_version: host.traits.runtime_version,
        cordoned: host.traits.cordoned,
        draining: host.draining,
        mount_drivers: host.traits.mount_drivers,
        sandboxes,
    }
}
