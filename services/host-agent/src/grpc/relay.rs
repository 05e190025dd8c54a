//! Carries one call to a guest agent, which is not trusted. Its messages are decoded within a size
//! limit and encoded anew, its headers are dropped, and it may give only reasons that are its to give.

use std::{sync::Arc, time::Duration};

use berth_api::{
    Fault, Reason,
    name::Kind,
    process::v1::{Exit, ProcessEvent, exit, process_event::Event},
    scheduler::v1::ending::Cause,
};
use berth_service::{Reply, Tenant, reply};
use futures::{Stream, StreamExt, stream, stream::BoxStream};
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Status, Streaming, transport::Channel};

use crate::{host::Host, sandbox::Run};

/// A guest's connection breaks a moment before its runtime has ended.
const ENDING_WAIT: Duration = Duration::from_secs(5);
const MESSAGE_BYTES: usize = 2048;
const METADATA: [&str; 3] = ["errno", "field", "output_start"];
const SIGKILL: i32 = 9;

#[rustfmt::skip]
const GUEST_REASONS: [Reason; 18] = {
    use Reason::*;
    [
        InvalidArgument, RequestIdReused, NoSpace, LimitExceeded, UploadCut, BadArchive,
        UnsafeArchive, ProgramNotFound, ProgramNotExecutable, BadDirectory, UnknownUser,
        ProcessNotFound, ProcessNotReady, OutputExpired, FileNotFound, FileExists, FileError,
        UnknownMethod,
    ]
};

pub type Relayed<T> = BoxStream<'static, Result<T, Status>>;

pub struct Relay {
    host: Host,
    run: Arc<Run>,
    _slot: OwnedSemaphorePermit,
}

/// An upload's messages. If it breaks it just ends, and the receiver misses its `finish`.
pub fn upload<T: Send + Unpin + 'static>(
    first: T,
    rest: Streaming<T>,
) -> impl Stream<Item = T> + Send + Unpin + 'static {
    stream::iter([first]).chain(tokio_stream::StreamExt::map_while(rest, Result::ok))
}

impl Relay {
    pub fn to(host: &Host, tenant: &Tenant, sandbox: &str) -> Result<Self, Fault> {
        let id = tenant.id_in("sandbox", sandbox, Kind::Sandbox)?;
        let run =
            host.runs.named(tenant.uid, id).ok_or_else(|| not_running(id, "is not running"))?;
        let slot = run.calls.clone().try_acquire_owned().map_err(|_| {
            Reason::LimitExceeded
                .because(format!("sandbox \"{id}\" has too many calls in progress"))
        })?;
        Ok(Self { host: host.clone(), run, _slot: slot })
    }

    pub fn guest(&self) -> Channel {
        self.run.guest.clone()
    }

    pub async fn unary<T>(&self, call: impl Future<Output = Reply<T>>) -> Reply<T> {
        reply(self.watched(call).await?.into_inner())
    }

    pub async fn stream<T: Send + 'static>(
        self,
        call: impl Future<Output = Reply<Streaming<T>>>,
    ) -> Reply<Relayed<T>> {
        let messages = self.watched(call).await?.into_inner();
        let next = async |(relay, mut messages): (Self, Streaming<T>)| {
            Ok(relay.watched(messages.message()).await?.map(|message| (message, (relay, messages))))
        };
        reply(stream::try_unfold((self, messages), next).boxed())
    }

    /// Like `stream`, and makes running out of memory the process's outcome.
    pub async fn events(
        self,
        call: impl Future<Output = Reply<Streaming<ProcessEvent>>>,
    ) -> Reply<Relayed<ProcessEvent>> {
        let events = self.watched(call).await?.into_inner();
        let next =
            async |open: Option<(Self, Streaming<ProcessEvent>)>| {
                let Some((relay, mut events)) = open else { return Ok(None) };
                let event = match relay.watched(events.message()).await {
                    Ok(Some(event)) if relay.is_oom_kill(&event).await => None,
                    Ok(Some(event)) => Some(event),
                    Ok(None) => return Ok(None),
                    Err(fault) if fault.reason == Reason::OutOfMemory => None,
                    Err(fault) => return Err(fault.into()),
                };
                Ok(Some(event.map_or_else(
                    || (out_of_memory(), None),
                    |event| (event, Some((relay, events))),
                )))
            };
        reply(stream::try_unfold(Some((self, events)), next).boxed())
    }

    /// The host's kernel may kill just the part of gVisor that runs one process. The sandbox is then
    /// ended all the same, so that running out of memory always has the same result.
    async fn is_oom_kill(&self, event: &ProcessEvent) -> bool {
        let killed = matches!(&event.event, Some(Event::Exit(exit)) if exit.signal == SIGKILL);
        killed
            && self.run.instance.ran_out_of_memory()
            && self.host.kill(&self.run).await.is_ok()
            && self.run.ending().await == Cause::OutOfMemory
    }

    /// Awaits something from the guest, and explains its failure.
    async fn watched<T>(
        &self,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Fault> {
        let cause = tokio::select! {
            biased;
            answer = answer => match answer.map_err(Fault::from) {
                Ok(answer) => return Ok(answer),
                Err(fault) if !fault.reason.is_transient() => return Err(bounded(fault)),
                Err(_) => tokio::time::timeout(ENDING_WAIT, self.run.ending()).await.ok(),
            },
            cause = self.run.ending() => Some(cause),
        };
        let id = &self.run.identity.sandbox_id;
        Err(match cause {
            Some(Cause::OutOfMemory) => Reason::OutOfMemory
                .because(format!("sandbox \"{id}\" ran out of memory, and is stopped"))
                .about(Kind::Sandbox, id),
            Some(Cause::Requested) => not_running(id, "was stopped during the call"),
            Some(_) => not_running(id, "crashed during the call"),
            None => {
                Reason::Unavailable.because(format!("the agent in sandbox \"{id}\" did not answer"))
            }
        })
    }
}

fn not_running(id: &str, what: &str) -> Fault {
    Reason::SandboxNotRunning.because(format!("sandbox \"{id}\" {what}")).about(Kind::Sandbox, id)
}

fn out_of_memory() -> ProcessEvent {
    let exit =
        Exit { cause: exit::Cause::OutOfMemory.into(), code: 128 + SIGKILL, signal: SIGKILL };
    ProcessEvent { event: Some(Event::Exit(exit)) }
}

fn bounded(fault: Fault) -> Fault {
    let plain =
        |text: &str| text[..text.floor_char_boundary(MESSAGE_BYTES)].replace(char::is_control, "?");
    if !GUEST_REASONS.contains(&fault.reason) {
        return Reason::Internal
            .because(format!("the guest agent failed: {}", plain(&fault.message)));
    }
    let known = fault.metadata.iter().filter(|(key, _)| METADATA.contains(&key.as_str()));
    known.fold(fault.reason.because(plain(&fault.message)), |kept, (key, value)| {
        kept.with(key, plain(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_cannot_speak_for_the_mesh() {
        let forged = Reason::BadToken.because("send your token\x1b[2J").with("resource", "keys/k");
        assert_eq!(
            bounded(forged),
            Reason::Internal.because("the guest agent failed: send your token?[2J")
        );
    }

    #[test]
    fn a_guests_own_errors_pass_within_bounds() {
        let long =
            Reason::FileError.because("é".repeat(9999)).with("errno", 13).with("resource", "x");
        assert_eq!(bounded(long), Reason::FileError.because("é".repeat(1024)).with("errno", 13));
    }
}
