//! `ProcessService`.

use std::sync::Arc;

use berth_api::{
    Fault, limits,
    process::v1::{
        self as api, AttachProcessRequest, Command, DeleteProcessRequest, ExecRequest,
        GetProcessRequest, KillProcessRequest, ListProcessesRequest, ListProcessesResponse,
        ProcessEvent, ResizeTerminalRequest, SignalProcessRequest, StartProcessRequest,
        WriteInputRequest, WriteInputResponse, exit::Cause, process_event::Event,
        process_service_server::ProcessService,
    },
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;
use tonic::{Request, Streaming};

use super::{Agent, Replies, Reply, bad_page_token, replies, reply};
use crate::{output::Reader, process::Process, requests::Claim, task::uninterrupted};

impl Agent {
    fn process(&self, id: &str) -> Result<Arc<Process>, Fault> {
        self.sandbox()?.processes.get(id)
    }

    /// The process, and its first reader if this call is the one that started it.
    async fn start(
        &self,
        claim: Claim,
        command: Option<Command>,
        detached: bool,
    ) -> Result<(Arc<Process>, Option<Reader>), Fault> {
        let (sandbox, (sender, mut first)) = (self.sandbox()?, oneshot::channel());
        let start = async move {
            let started = sandbox.processes.start(command.unwrap_or_default(), detached).await?;
            let id = started.0.id().to_owned();
            let _ = sender.send(started);
            Ok(id)
        };
        let id = claim.once(start).await?;
        match first.try_recv() {
            Ok((process, reader)) => Ok((process, Some(reader))),
            Err(_) => Ok((self.process(&id)?, None)),
        }
    }
}

#[tonic::async_trait]
impl ProcessService for Agent {
    type ExecStream = Replies<ProcessEvent>;
    type AttachProcessStream = Replies<ProcessEvent>;

    async fn exec(&self, request: Request<ExecRequest>) -> Reply<Self::ExecStream> {
        let request = ExecRequest { sandbox: String::new(), ..request.into_inner() };
        let claim = self.sandbox()?.requests.claim(&request.request_id, &request)?;
        let (process, reader) = self.start(claim, request.command, false).await?;
        let reader = reader.map_or_else(|| process.log.attach(Some(0)), Ok)?;
        events(process, reader)
    }

    async fn start_process(&self, request: Request<StartProcessRequest>) -> Reply<api::Process> {
        let request = StartProcessRequest { sandbox: String::new(), ..request.into_inner() };
        let claim = self.sandbox()?.requests.claim(&request.request_id, &request)?;
        reply(self.start(claim, request.command, true).await.map(|(process, _)| process.describe()))
    }

    async fn attach_process(
        &self,
        request: Request<AttachProcessRequest>,
    ) -> Reply<Self::AttachProcessStream> {
        let request = request.into_inner();
        let process = self.process(&request.process_id)?;
        let reader = process.log.attach(request.offset)?;
        events(process, reader)
    }

    async fn get_process(&self, request: Request<GetProcessRequest>) -> Reply<api::Process> {
        reply(self.process(&request.get_ref().process_id).map(|process| process.describe()))
    }

    async fn list_processes(
        &self,
        request: Request<ListProcessesRequest>,
    ) -> Reply<ListProcessesResponse> {
        let request = request.into_inner();
        let size = limits::page_size(request.page_size)?;
        let after = match request.page_token.as_str() {
            "" => 0,
            token => token.parse().map_err(|_| bad_page_token())?,
        };
        let (processes, last) = self.sandbox()?.processes.list(&request.labels, after, size);
        let next_page_token = last.map(|serial| serial.to_string()).unwrap_or_default();
        reply(Ok(ListProcessesResponse { processes, next_page_token }))
    }

    async fn write_input(
        &self,
        request: Request<Streaming<WriteInputRequest>>,
    ) -> Reply<WriteInputResponse> {
        let mut rest = request.into_inner().map_err(Fault::from);
        let mut piece = rest.try_next().await?.unwrap_or_default();
        let process = self.process(&piece.process_id)?;
        let mut offset = piece.offset;
        while process.write(offset, &piece.data, piece.close).await? {
            offset = offset.map(|offset| offset + piece.data.len() as u64);
            let Some(next) = rest.try_next().await? else { break };
            piece = next;
        }
        reply(Ok(WriteInputResponse { input_bytes: process.input_bytes() }))
    }

    async fn resize_terminal(&self, request: Request<ResizeTerminalRequest>) -> Reply<()> {
        let request = request.into_inner();
        reply(self.process(&request.process_id)?.resize(request.size.unwrap_or_default()))
    }

    async fn signal_process(&self, request: Request<SignalProcessRequest>) -> Reply<()> {
        let request = SignalProcessRequest { sandbox: String::new(), ..request.into_inner() };
        let sandbox = self.sandbox()?;
        let claim = sandbox.requests.claim(&request.request_id, &request)?;
        let signal =
            async move { sandbox.processes.get(&request.process_id)?.signal(request.signal) };
        reply(claim.once(signal).await)
    }

    async fn kill_process(&self, request: Request<KillProcessRequest>) -> Reply<api::Process> {
        let process = self.process(&request.get_ref().process_id)?;
        let kill = async move { process.kill(Cause::Killed).await.map(|()| process.describe()) };
        reply(uninterrupted(kill).await)
    }

    async fn delete_process(&self, request: Request<DeleteProcessRequest>) -> Reply<()> {
        let request = DeleteProcessRequest { sandbox: String::new(), ..request.into_inner() };
        let sandbox = self.sandbox()?;
        let claim = sandbox.requests.claim(&request.request_id, &request)?;
        reply(claim.once(async move { sandbox.processes.delete(&request.process_id).await }).await)
    }
}

fn events(process: Arc<Process>, reader: Reader) -> Reply<Replies<ProcessEvent>> {
    let started = Event::Started(process.describe());
    let rest = stream::try_unfold(Some((process, reader)), |attached| async {
        let Some((process, mut reader)) = attached else { return Ok(None) };
        Ok(Some(match reader.next().await? {
            Some(output) => (Event::Output(output), Some((process, reader))),
            None => (Event::Exit(process.ended().await), None),
        }))
    });
    replies(
        stream::iter([Ok(started)]).chain(rest).map_ok(|event| ProcessEvent { event: Some(event) }),
    )
}
