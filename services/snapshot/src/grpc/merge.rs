use berth_api::{
    name::Kind,
    snapshot::v1::{self as api, merge_service_server::MergeService},
};
use berth_service::{Call, Reply, Tenant, reply};
use berth_store::Request;

use crate::{
    Snapshots,
    durable::{
        browse::in_workspace,
        merge::{Choices, Order},
    },
};

#[tonic::async_trait]
impl MergeService for Snapshots {
    async fn merge(&self, call: Call<api::MergeRequest>) -> Reply<api::MergeResponse> {
        let (tenant, call) = Tenant::of(call)?;
        let request = Request::new(tenant.uid, &call.request_id, "Merge", &call)?;
        let base = Some(call.base.as_str()).filter(|name| !name.is_empty());
        let order = Order {
            from: tenant.resolve("from", &call.from, Kind::WORKSPACES)?,
            into: tenant.resolve("into", &call.into, &[Kind::Sandbox, Kind::Volume])?,
            base: base.map(|name| tenant.id_in("base", name, Kind::Snapshot)).transpose()?,
            choices: Choices {
                keep: in_workspace("keep_paths", &call.keep_paths)?,
                take: in_workspace("take_paths", &call.take_paths)?,
            },
            edit: call.edit.clone(),
        };
        reply(match call.dry_run {
            true => self.rehearse_merge(&tenant, &order).await?,
            false => self.merge(&tenant, &order, &request).await?,
        })
    }
}
