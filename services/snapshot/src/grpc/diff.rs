use std::iter;

use berth_api::{
    name::Kind,
    snapshot::v1::{self as api, change, diff_service_server::DiffService},
};
use berth_service::{Call, Reply, Tenant, reply};
use berth_tree::{Difference, Selection};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tonic::Status;

use crate::{
    Snapshots,
    durable::browse::{self, WORKSPACE, in_workspace},
};

#[tonic::async_trait]
impl DiffService for Snapshots {
    type DiffStream = BoxStream<'static, Result<api::DiffResponse, Status>>;

    async fn diff(&self, call: Call<api::DiffRequest>) -> Reply<Self::DiffStream> {
        let (tenant, call) = Tenant::of(call)?;
        let kinds = Kind::WORKSPACES;
        let sides =
            [tenant.resolve("from", &call.from, kinds)?, tenant.resolve("to", &call.to, kinds)?];
        let selection = Selection {
            only: in_workspace("paths", &call.paths)?,
            except: in_workspace("excluded_paths", &call.excluded_paths)?,
        };
        let found = self.compare(tenant.uid, sides, selection, call.patch).await?;
        let messages = |(found, patch)| stream::iter(responses(found, patch).map(Ok));
        reply(found.map_err(Status::from).map_ok(messages).try_flatten().boxed())
    }
}

fn responses(found: Difference, patch: Bytes) -> impl Iterator<Item = api::DiffResponse> {
    let Difference { path, old, new, .. } = found;
    let kind = match (&old, &new) {
        (None, _) => change::Kind::Added,
        (_, None) => change::Kind::Deleted,
        _ => change::Kind::Modified,
    };
    let describe = |entry| browse::describe([b"/", WORKSPACE, b"/", &path].concat(), &entry);
    let (old_file, new_file) = (old.map(describe), new.map(describe));
    let change = Some(api::Change { path: path.into(), kind: kind.into(), old_file, new_file });
    let mut parts = browse::chunks(patch);
    let first = api::DiffResponse { change, patch: parts.next().unwrap_or_default() };
    iter::once(first).chain(parts.map(|patch| api::DiffResponse { change: None, patch }))
}
