//! Sandboxes.

use berth_api::{name::Kind, scheduler::v1::*};

use crate::{
    Client, Items, Labels, Result,
    call::{call, list, mask},
};

impl Client {
    /// Makes a sandbox and starts it. Only its `image` is required.
    pub async fn create_sandbox(&self, id: &str, sandbox: Sandbox) -> Result<Sandbox> {
        let request = CreateSandboxRequest {
            parent: String::new(),
            sandbox_id: id.into(),
            sandbox: Some(sandbox),
            request_id: self.request_id(),
        };
        call!(self, sandboxes.create_sandbox, request).await
    }

    pub async fn get_sandbox(&self, name: &str) -> Result<Sandbox> {
        let request = GetSandboxRequest { name: name.into() };
        call!(self, sandboxes.get_sandbox, request).await
    }

    pub fn list_sandboxes(&self, labels: Labels) -> Items<Sandbox> {
        let request = ListSandboxesRequest { labels, ..Default::default() };
        list!(self, sandboxes.list_sandboxes, request, sandboxes)
    }

    /// Changes the `fields` named, or with none, those that are set.
    pub async fn update_sandbox(&self, sandbox: Sandbox, fields: &[&str]) -> Result<Sandbox> {
        let (update_mask, request_id) = (mask(fields), self.request_id());
        let request = UpdateSandboxRequest { sandbox: Some(sandbox), update_mask, request_id };
        call!(self, sandboxes.update_sandbox, request).await
    }

    pub async fn stop_sandbox(&self, name: &str) -> Result<Sandbox> {
        let request = StopSandboxRequest { name: name.into(), request_id: self.request_id() };
        call!(self, sandboxes.stop_sandbox, request).await
    }

    pub async fn start_sandbox(&self, name: &str) -> Result<Sandbox> {
        let request = StartSandboxRequest { name: name.into(), request_id: self.request_id() };
        call!(self, sandboxes.start_sandbox, request).await
    }

    /// Forks a sandbox or snapshot into `{id}-1` to `{id}-{count}`. A count of zero makes one
    /// child, named `id`.
    pub async fn fork_sandbox(
        &self,
        source: &str,
        id: &str,
        count: u32,
        labels: Labels,
    ) -> Result<ForkSandboxResponse> {
        let request = ForkSandboxRequest {
            source: self.resolve(source, &[Kind::Sandbox, Kind::Snapshot]).await?,
            sandbox_id: id.into(),
            count,
            labels,
            request_id: self.request_id(),
        };
        call!(self, sandboxes.fork_sandbox, request).await
    }

    /// Puts a sandbox's files back as a snapshot has them. Its processes end.
    pub async fn restore_sandbox(
        &self,
        name: &str,
        snapshot: &str,
    ) -> Result<RestoreSandboxResponse> {
        let request_id = self.request_id();
        let request =
            RestoreSandboxRequest { name: name.into(), snapshot: snapshot.into(), request_id };
        call!(self, sandboxes.restore_sandbox, request).await
    }

    pub async fn delete_sandbox(&self, name: &str, with_volume: bool) -> Result<()> {
        let request_id = self.request_id();
        let request = DeleteSandboxRequest { name: name.into(), request_id, with_volume };
        call!(self, sandboxes.delete_sandbox, request).await
    }
}
