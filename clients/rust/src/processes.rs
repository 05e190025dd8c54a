//! Starting, finding and steering processes.

use berth_api::process::v1::*;
use bytes::Bytes;

use crate::{
    Client, Execution, Items, Labels, Outcome, Result,
    call::{call, list, open},
};

/// A command with this program and arguments, and defaults for the rest.
pub fn command(argv: impl IntoIterator<Item: AsRef<[u8]>>) -> Command {
    let argv = argv.into_iter().map(|word| Bytes::copy_from_slice(word.as_ref())).collect();
    Command { argv, ..Default::default() }
}

impl Client {
    /// Starts a command and follows it. Dropping the result leaves the command running.
    pub async fn exec(&self, sandbox: &str, command: Command) -> Result<Execution> {
        let request_id = self.request_id();
        let request = ExecRequest { sandbox: sandbox.into(), command: Some(command), request_id };
        let events = open!(self, processes.exec, request).await?;
        Execution::follow(self, sandbox, events, Some(0)).await
    }

    /// Runs a command to its end and collects what it wrote.
    pub async fn run(&self, sandbox: &str, command: Command) -> Result<Outcome> {
        self.exec(sandbox, command).await?.outcome().await
    }

    /// Starts a command that runs detached, however long nobody reads it.
    pub async fn start_process(&self, sandbox: &str, command: Command) -> Result<Process> {
        let (sandbox, request_id) = (sandbox.into(), self.request_id());
        let request = StartProcessRequest { sandbox, command: Some(command), request_id };
        call!(self, processes.start_process, request).await
    }

    pub fn list_processes(&self, sandbox: &str, labels: Labels) -> Items<Process> {
        let request =
            ListProcessesRequest { sandbox: sandbox.into(), labels, ..Default::default() };
        list!(self, processes.list_processes, request, processes)
    }

    /// A handle on a process. Making it costs no call.
    pub fn process(&self, sandbox: &str, id: &str) -> ProcessHandle {
        ProcessHandle { client: self.clone(), sandbox: sandbox.into(), id: id.into() }
    }
}

/// Steers one process, from any task.
#[derive(Clone, Debug)]
pub struct ProcessHandle {
    pub(crate) client: Client,
    pub(crate) sandbox: String,
    pub(crate) id: String,
}

impl ProcessHandle {
    pub async fn get(&self) -> Result<Process> {
        let (sandbox, process_id) = self.address();
        let request = GetProcessRequest { sandbox, process_id };
        call!(self.client, processes.get_process, request).await
    }

    /// Follows the process, during or after its run, from an offset or from the oldest output kept.
    pub async fn attach(&self, offset: Option<u64>) -> Result<Execution> {
        Execution::follow(&self.client, &self.sandbox, self.events(offset).await?, offset).await
    }

    pub async fn resize(&self, size: TerminalSize) -> Result<()> {
        let (sandbox, process_id) = self.address();
        let request = ResizeTerminalRequest { sandbox, process_id, size: Some(size) };
        call!(self.client, processes.resize_terminal, request).await
    }

    /// Sends a signal, by its number on Linux, to the process's group.
    pub async fn signal(&self, signal: i32) -> Result<()> {
        let ((sandbox, process_id), request_id) = (self.address(), self.client.request_id());
        let request = SignalProcessRequest { sandbox, process_id, signal, request_id };
        call!(self.client, processes.signal_process, request).await
    }

    /// Ends the process and all that it started, and returns once they are gone.
    pub async fn kill(&self) -> Result<Process> {
        let (sandbox, process_id) = self.address();
        let request = KillProcessRequest { sandbox, process_id };
        call!(self.client, processes.kill_process, request).await
    }

    /// Kills the process, then forgets it and its output.
    pub async fn delete(&self) -> Result<()> {
        let ((sandbox, process_id), request_id) = (self.address(), self.client.request_id());
        let request = DeleteProcessRequest { sandbox, process_id, request_id };
        call!(self.client, processes.delete_process, request).await
    }

    pub(crate) async fn events(&self, offset: Option<u64>) -> Result<Items<ProcessEvent>> {
        let (sandbox, process_id) = self.address();
        let request = AttachProcessRequest { sandbox, process_id, offset };
        open!(self.client, processes.attach_process, request).await
    }

    pub(crate) fn address(&self) -> (String, String) {
        (self.sandbox.clone(), self.id.clone())
    }
}
