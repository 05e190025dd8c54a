//! Three-way merges of workspaces.

use berth_api::name::Kind;

use crate::{Client, MergeRequest, MergeResponse, Result, call::call};

impl Client {
    /// Applies what `from` has changed since the common ancestor to a sandbox or volume: all or nothing.
    pub async fn merge(&self, from: &str, into: &str) -> Result<MergeResponse> {
        self.merge_with(MergeRequest { from: from.into(), into: into.into(), ..Default::default() })
            .await
    }

    /// The same, with every choice that the API has. The two names need no collection.
    pub async fn merge_with(&self, mut request: MergeRequest) -> Result<MergeResponse> {
        (request.from, request.into) = tokio::try_join!(
            self.resolve(&request.from, Kind::WORKSPACES),
            self.resolve(&request.into, &[Kind::Sandbox, Kind::Volume]),
        )?;
        self.identify(&mut request.request_id);
        call!(self, merges.merge, request).await
    }
}
