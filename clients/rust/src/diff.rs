//! What differs between two workspaces.

use berth_api::name::Kind;
use futures::{StreamExt, TryStreamExt, future::ok};

use crate::{Change, Client, DiffRequest, DiffResponse, Items, Result, call::open};

impl Client {
    /// The files that differ between any two of sandbox, volume and snapshot.
    pub async fn diff(&self, from: &str, to: &str) -> Result<Items<Change>> {
        let request = DiffRequest { from: from.into(), to: to.into(), ..Default::default() };
        Ok(self.diff_with(request).await?.try_filter_map(|response| ok(response.change)).boxed())
    }

    /// The same, with patches or for only some paths. The two names need no collection.
    pub async fn diff_with(&self, request: DiffRequest) -> Result<Items<DiffResponse>> {
        let resolve = |name| self.resolve(name, Kind::WORKSPACES);
        let (from, to) = tokio::try_join!(resolve(&request.from), resolve(&request.to))?;
        let request = DiffRequest { from, to, ..request };
        open!(self, diffs.diff, request).await
    }
}
