//! What a session has a guest do. Whatever goes wrong in the guest is a refusal, so that none can keep
//! the volume service trying.

use std::time::Duration;

use berth_api::{
    Fault, Reason,
    guest::v1::SeedRequest,
    limits::quote,
    mesh::v1::RunCommandResponse,
    process::v1::{
        Command, ExecRequest, exit::Cause, output::Stream, process_event::Event,
        process_service_client::ProcessServiceClient,
    },
};
use bytes::Bytes;
use tokio::time::timeout;
use tonic::Status;

use crate::{relay::ENDING_WAIT, sandbox::Run};

const STDOUT_BYTES: usize = 1 << 20;
const STDERR_BYTES: usize = 4 << 10;
/// Beyond any time that the guest is given.
const PATIENCE: Duration = Duration::from_secs(30);

impl Run {
    pub async fn command(&self, command: Command) -> Result<RunCommandResponse, Fault> {
        let allowed =
            command.timeout.and_then(|time| Duration::try_from(time).ok()).unwrap_or_default();
        let exec = async {
            let request = ExecRequest { command: Some(command), ..Default::default() };
            let mut events = ProcessServiceClient::new(self.guest.channel.clone())
                .exec(request)
                .await?
                .into_inner();
            let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
            while let Some(event) = events.message().await? {
                match event.event {
                    Some(Event::Output(output)) => {
                        let (kept, most) = match output.stream() {
                            Stream::Stderr => (&mut stderr, STDERR_BYTES),
                            _ => (&mut stdout, STDOUT_BYTES),
                        };
                        kept.extend(&output.data[..output.data.len().min(most - kept.len())]);
                    }
                    Some(Event::Exit(exit)) => {
                        let code = if exit.cause() == Cause::Exited { exit.code } else { -1 };
                        return Ok(RunCommandResponse {
                            code,
                            stdout: stdout.into(),
                            stderr: stderr.into(),
                        });
                    }
                    _ => {}
                }
            }
            Err(Status::unknown("the command had no end"))
        };
        self.ask_guest(allowed + PATIENCE, exec).await
    }

    /// Writes a file, unless something has its path.
    pub async fn seed(&self, path: Bytes, content: Bytes) -> Result<(), Fault> {
        self.ask_guest(PATIENCE, self.guest.agent().seed(SeedRequest { path, content }))
            .await
            .map(drop)
    }

    async fn ask_guest<T>(
        &self,
        time: Duration,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Fault> {
        let fault = match timeout(time, call).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(status)) => Fault::from(status),
            Err(late) => Reason::DeadlineExceeded.because(late),
        };
        if fault.reason.is_transient() {
            timeout(ENDING_WAIT, self.ending()).await.ok();
        }
        let reason = match fault.reason {
            _ if self.has_ended() || self.traffic.is_closed() => Reason::Unavailable,
            Reason::ProgramNotFound => Reason::ProgramNotFound,
            _ => Reason::ProcessNotReady,
        };
        Err(reason.because(format!("in the sandbox: {}", quote(&fault.message))))
    }
}
