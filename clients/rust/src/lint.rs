//! What in a workspace would not survive a stop, a fork or a move.

use berth_api::name::Kind;

use crate::{Client, Items, LintRequest, LintResponse, Result, call::open};

impl Client {
    /// The findings in a sandbox, volume or snapshot, and then a summary.
    pub async fn lint(&self, name: &str) -> Result<Items<LintResponse>> {
        self.lint_with(LintRequest { name: name.into(), ..Default::default() }).await
    }

    /// The same, with another handoff or without some paths. The name needs no collection.
    pub async fn lint_with(&self, request: LintRequest) -> Result<Items<LintResponse>> {
        let request =
            LintRequest { name: self.resolve(&request.name, Kind::WORKSPACES).await?, ..request };
        open!(self, lints.lint, request).await
    }
}
