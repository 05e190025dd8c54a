use berth_api::{
    name::{Kind, Name},
    scheduler::v1::{self as api, host::State, host_service_server::HostService},
};
use berth_service::{Call, Reply, reply};
use berth_store::{Page, timestamp};

use crate::{
    Scheduler,
    store::hosts::{self, Host},
};

#[tonic::async_trait]
impl HostService for Scheduler {
    async fn get_host(&self, call: Call<api::GetHostRequest>) -> Reply<api::Host> {
        let id = Name::parse("name", &call.get_ref().name, &[Kind::Host])?.id;
        let host = hosts::find(&self.database.pool, id).await?;
        let alive = self.redis.alive([id].into_iter()).await.pop().flatten();
        reply(convert((host, alive)))
    }

    async fn list_hosts(&self, call: Call<api::ListHostsRequest>) -> Reply<api::ListHostsResponse> {
        let call = call.into_inner();
        let page = Page::new(call.page_size, &call.page_token, call.labels)?;
        let rows = hosts::list(&self.database.pool, &page).await?;
        let alive = self.redis.alive(rows.iter().map(|host| host.id.as_str())).await;
        let rows = rows.into_iter().zip(alive).collect();
        let (hosts, next_page_token) = page.finish(rows, |(host, _)| host.uid, convert);
        reply(api::ListHostsResponse { hosts, next_page_token })
    }
}

fn convert((host, alive): (Host, Option<bool>)) -> api::Host {
    let state = match alive {
        Some(true) => State::Ready,
        Some(false) => State::Silent,
        None => State::Unspecified,
    };
    api::Host {
        name: format!("hosts/{}", host.id),
        uid: host.uid.into(),
        labels: host.labels.0,
        create_time: timestamp(host.create_time),
        state: state.into(),
        address: host.address,
        cpus: host.cpus,
        memory_bytes: host.memory_bytes,
        runtime_version: host.runtime_version,
    }
}
