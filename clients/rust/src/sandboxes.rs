//! Sandboxes.

use std::slice;

use berth_api::{Reason, name::Kind, scheduler::v1::*};

use crate::{
    Client, Items, Labels, Result,
    call::{call, list, mask},
};

/// Whether the children of a fork get their source's processes, /scratch and /tmp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Memory {
    /// Only from a snapshot that has them.
    #[default]
    IfSaved,
    /// Also from a running or paused sandbox. A source that has none is refused.
    Required,
    LeftOut,
}

/// What a create or fork may take back.
#[derive(Clone, Copy)]
enum Undo {
    /// The request id is the caller's, so this may be a repeat. That gives the sandboxes as they
    /// are now: perhaps long in use, and with their policy taken off.
    Nothing,
    Sandboxes {
        with_volumes: bool,
    },
}

impl Client {
    /// Makes a sandbox and starts it. Only its `image` is required.
    pub async fn create_sandbox(&self, id: &str, sandbox: Sandbox) -> Result<Sandbox> {
        let policy = sandbox.policy.clone();
        let undo = match self.fixed_request_id {
            Some(_) => Undo::Nothing,
            None => Undo::Sandboxes { with_volumes: sandbox.volume.is_empty() },
        };
        let request = CreateSandboxRequest {
            parent: String::new(),
            sandbox_id: id.into(),
            sandbox: Some(sandbox),
            request_id: self.request_id(),
        };
        let made = call!(self, sandboxes.create_sandbox, request).await?;
        self.check_bound(slice::from_ref(&made), &policy, undo).await.map(|()| made)
    }

    /// A mesh of an earlier release ignores the field.
    async fn check_bound(&self, made: &[Sandbox], policy: &str, undo: Undo) -> Result<()> {
        let Some(unbound) = made.iter().find(|it| it.policy.is_empty() && !policy.is_empty())
        else {
            return Ok(());
        };
        let Undo::Sandboxes { with_volumes } = undo else {
            let cause = "this mesh's release has none, or it has been taken off";
            let problem = format!("{} has no policy: {cause}", unbound.name);
            return Err(Reason::NotConfigured.because(problem));
        };
        for sandbox in made {
            match self.delete_sandbox(&sandbox.name, with_volumes).await {
                Err(fault) if fault.reason != Reason::NotFound => return Err(fault),
                _ => {}
            }
        }
        Err(Reason::NotConfigured.because("this mesh's release has no policies"))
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
        self.stop(name, false).await
    }

    /// Like [`Self::stop_sandbox`], but returns only once what it left is in the object store.
    pub async fn stop_sandbox_durably(&self, name: &str) -> Result<Sandbox> {
        self.stop(name, true).await
    }

    async fn stop(&self, name: &str, durable: bool) -> Result<Sandbox> {
        let request =
            StopSandboxRequest { name: name.into(), request_id: self.request_id(), durable };
        if durable {
            // An upload may outlast what the server allows one call.
            let call = |_| async { self.raw().sandboxes().stop_sandbox(request.clone()).await };
            return self.wait(None, call).await;
        }
        call!(self, sandboxes.stop_sandbox, request).await
    }

    pub async fn start_sandbox(&self, name: &str) -> Result<Sandbox> {
        let request = StartSandboxRequest { name: name.into(), request_id: self.request_id() };
        call!(self, sandboxes.start_sandbox, request).await
    }

    /// Saves a sandbox's processes, and frees its memory and CPU. An exec or file call resumes it.
    pub async fn pause_sandbox(&self, name: &str) -> Result<Sandbox> {
        self.pause(name, false).await
    }

    /// Like [`Self::pause_sandbox`], but returns only once what it left is in the object store.
    pub async fn pause_sandbox_durably(&self, name: &str) -> Result<Sandbox> {
        self.pause(name, true).await
    }

    async fn pause(&self, name: &str, durable: bool) -> Result<Sandbox> {
        let request =
            PauseSandboxRequest { name: name.into(), request_id: self.request_id(), durable };
        if durable {
            // An upload may outlast what the server allows one call.
            let call = |_| async { self.raw().sandboxes().pause_sandbox(request.clone()).await };
            return self.wait(None, call).await;
        }
        call!(self, sandboxes.pause_sandbox, request).await
    }

    pub async fn resume_sandbox(&self, name: &str) -> Result<Sandbox> {
        self.resume(name, false).await
    }

    /// Drops the processes that a pause saved, and starts afresh on the sandbox's files.
    pub async fn resume_sandbox_files_only(&self, name: &str) -> Result<Sandbox> {
        self.resume(name, true).await
    }

    async fn resume(&self, name: &str, files_only: bool) -> Result<Sandbox> {
        let request_id = self.request_id();
        let request = ResumeSandboxRequest { name: name.into(), request_id, files_only };
        call!(self, sandboxes.resume_sandbox, request).await
    }

    /// Forks a sandbox or snapshot into `{id}-1` to `{id}-{count}`. A count of zero makes one
    /// child, named `id`. From a snapshot with memory, the children have its processes.
    pub async fn fork_sandbox(
        &self,
        source: &str,
        id: &str,
        count: u32,
        labels: Labels,
    ) -> Result<ForkSandboxResponse> {
        self.fork_sandbox_with(source, id, count, labels, Memory::IfSaved).await
    }

    /// Like [`Self::fork_sandbox`], with a say in whether the processes are forked too.
    pub async fn fork_sandbox_with(
        &self,
        source: &str,
        id: &str,
        count: u32,
        labels: Labels,
        memory: Memory,
    ) -> Result<ForkSandboxResponse> {
        self.fork(ForkSandboxRequest {
            source: source.into(),
            sandbox_id: id.into(),
            count,
            labels,
            memory: memory == Memory::Required,
            files_only: memory == Memory::LeftOut,
            ..Default::default()
        })
        .await
    }

    /// Forks with every choice that the API has. An empty `request_id` is filled in.
    pub async fn fork(&self, mut request: ForkSandboxRequest) -> Result<ForkSandboxResponse> {
        request.source = self.resolve(&request.source, &[Kind::Sandbox, Kind::Snapshot]).await?;
        let undo = match self.fixed_request_id.is_some() || !request.request_id.is_empty() {
            true => Undo::Nothing,
            false => Undo::Sandboxes { with_volumes: true },
        };
        self.identify(&mut request.request_id);
        let policy = request.policy.clone();
        let forked = call!(self, sandboxes.fork_sandbox, request).await?;
        self.check_bound(&forked.sandboxes, &policy, undo).await.map(|()| forked)
    }

    /// Puts a sandbox back as a snapshot has it. Its processes end, and it gets those of a snapshot
    /// with memory.
    pub async fn restore_sandbox(
        &self,
        name: &str,
        snapshot: &str,
    ) -> Result<RestoreSandboxResponse> {
        self.restore(name, snapshot, false).await
    }

    /// Like [`Self::restore_sandbox`], but leaves out the snapshot's memory.
    pub async fn restore_sandbox_files_only(
        &self,
        name: &str,
        snapshot: &str,
    ) -> Result<RestoreSandboxResponse> {
        self.restore(name, snapshot, true).await
    }

    async fn restore(
        &self,
        name: &str,
        snapshot: &str,
        files_only: bool,
    ) -> Result<RestoreSandboxResponse> {
        let (name, snapshot) = (name.into(), snapshot.into());
        self.restore_with(RestoreSandboxRequest {
            name,
            snapshot,
            files_only,
            ..Default::default()
        })
        .await
    }

    /// Restores with every choice that the API has. An empty `request_id` is filled in.
    pub async fn restore_with(
        &self,
        mut request: RestoreSandboxRequest,
    ) -> Result<RestoreSandboxResponse> {
        self.identify(&mut request.request_id);
        call!(self, sandboxes.restore_sandbox, request).await
    }

    pub async fn delete_sandbox(&self, name: &str, with_volume: bool) -> Result<()> {
        let request_id = self.request_id();
        let request = DeleteSandboxRequest { name: name.into(), request_id, with_volume };
        call!(self, sandboxes.delete_sandbox, request).await
    }
}
