//! Carries calls about processes, files and ports to a guest agent, which is not trusted.
//!
//! Its messages pass as bytes, neither copied nor decoded, so flow control alone bounds what a guest
//! can make the host hold. Their sizes are checked, its headers are dropped, and its status is
//! written anew.

mod entry;
mod messages;
mod status;
mod witness;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::extract::{Request, State};
use berth_api::{
    Fault, Reason,
    name::Kind,
    process::v1::{Exit, ProcessEvent, exit, process_event::Event},
    scheduler::v1::ending::Cause,
};
use berth_service::{
    Caller, PASSIVE_HEADER, SANDBOX_HEADER, SANDBOX_UID_HEADER,
    access::{Method, Route},
    trailers,
    uid::SandboxUid,
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Response, Uri, header::CONTENT_TYPE, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::Message;
use tonic::{Status, body::Body, metadata::GRPC_CONTENT_TYPE};
use tower::ServiceExt;

use self::{messages::Messages, witness::Witness};
use crate::{
    host::Host,
    sandbox::{Pass, Run},
};

/// A guest's connection breaks a moment before its runtime has ended.
pub const ENDING_WAIT: Duration = Duration::from_secs(5);
const SIGKILL: i32 = 9;

pub async fn relay(State(host): State<Host>, request: Request) -> Response<Body> {
    let (head, body) = request.into_parts();
    let relayed = async { Relay::to(host, &head).await?.send(head.uri, body).await };
    relayed.await.unwrap_or_else(|fault| Status::from(fault).into_http())
}

struct Relay {
    host: Host,
    run: Arc<Run>,
    /// Whether the answer is a process's events, where running out of memory is an exit.
    events: bool,
    messages: Messages,
    actor: String,
    witness: Option<Witness>,
    _pass: Pass,
}

impl Relay {
    async fn to(host: Host, request: &Parts) -> Result<Self, Fault> {
        let path = request.uri.path();
        let route = Method::find(path).and_then(|method| method.route);
        let id = request.headers.get(SANDBOX_HEADER).and_then(|id| id.to_str().ok());
        let (Some(Route::Sandbox), Some(Caller::Tenant(tenant)), Some(id)) =
            (route, request.extensions.get(), id)
        else {
            return Err(Reason::UnknownMethod.because("a host does not serve this call"));
        };
        let asks_status = path.ends_with("/GetProcess") || path.ends_with("/ListProcesses");
        let events = path.ends_with("/Exec") || path.ends_with("/AttachProcess");
        let work = !asks_status && !request.headers.contains_key(PASSIVE_HEADER);
        let uid = request.headers.get(SANDBOX_UID_HEADER);
        let uid = uid.map(|uid| SandboxUid::parse(uid.to_str().unwrap_or_default())).transpose()?;
        let (run, _pass) = host.let_in(tenant.uid, id, uid, work).await?;
        Ok(Self {
            host,
            run,
            events,
            messages: Messages::default(),
            actor: tenant.actor(),
            witness: None,
            _pass,
        })
    }

    async fn send(mut self, uri: Uri, body: axum::body::Body) -> Result<Response<Body>, Fault> {
        let (witness, body) =
            Witness::of(&self.host, &self.run, uri.path(), &self.actor, Body::new(body));
        self.witness = witness;
        // A new request, since the old one's headers have the mesh's token.
        let request = http::Request::post(uri)
            .header(CONTENT_TYPE, GRPC_CONTENT_TYPE)
            .header("te", "trailers");
        let request = request.body(body).expect("its parts are valid");
        let answer = self.watched(self.run.guest.channel.clone().oneshot(request)).await;
        let (head, body) =
            answer.inspect_err(|fault| self.note_end(&Err(fault.clone())))?.into_parts();
        if let Some(result) = status::read(head.headers) {
            self.note_end(&result);
            return result.map(|()| Status::ok("").into_http());
        }

        let frames = stream::unfold(Some((self, body)), async |open| {
            let (mut relay, mut body) = open?;
            let (data, end) = relay.next(&mut body).await;
            end.iter().for_each(|end| relay.note_end(end));
            let frames = data.into_iter().filter(|data| !data.is_empty()).map(Frame::data);
            let open = end.is_none().then_some((relay, body));
            Some((stream::iter(frames.chain(end.map(|end| Frame::trailers(trailers(end))))), open))
        });
        let body = Body::new(StreamBody::new(frames.flatten().map(Ok::<_, Infallible>)));
        Ok(Response::builder()
            .header(CONTENT_TYPE, GRPC_CONTENT_TYPE)
            .body(body)
            .expect("its parts are valid"))
    }

    fn note_end(&self, result: &Result<(), Fault>) {
        self.witness.iter().for_each(|witness| witness.end(result));
    }

    /// The next bytes of the answer, and the call's result if they are the last.
    async fn next(&mut self, body: &mut Body) -> ([Bytes; 2], Option<Result<(), Fault>>) {
        let frame = self.watched(async { body.frame().await.transpose() }).await;
        let (data, fault) = match frame.map(|frame| frame.map(Frame::into_data)) {
            Err(fault) => (Bytes::new(), fault),
            Ok(Some(Ok(data))) => {
                let (events, run, witness) = (self.events, &self.run, &self.witness);
                let stop = |message: &[u8]| {
                    witness.iter().filter(|_| events).for_each(|witness| witness.see(message));
                    events && is_oom_kill(run, message)
                };
                match self.messages.feed(data, stop) {
                    Ok((data, false)) => return ([data, Bytes::new()], None),
                    Ok((data, true)) => (data, self.end_sandbox().await),
                    Err(fault) => (Bytes::new(), fault),
                }
            }
            Ok(last) => {
                let result = last.and_then(|last| status::read(last.err()?.into_trailers().ok()?));
                let missing = || Err(Reason::Internal.because("the guest agent gave no status"));
                return (<_>::default(), Some(result.unwrap_or_else(missing)));
            }
        };
        if self.events && fault.reason == Reason::OutOfMemory && self.messages.at_boundary() {
            return ([data, out_of_memory()], Some(Ok(())));
        }
        ([data, Bytes::new()], Some(Err(fault)))
    }

    /// The host's kernel may kill just the part of gVisor that runs one process. The sandbox is then
    /// ended all the same, so that running out of memory always has the same result.
    async fn end_sandbox(&self) -> Fault {
        let killed = self.host.kill(&self.run).await.is_ok();
        self.explain(if killed { Some(self.run.ending().await) } else { None })
    }

    /// Awaits something from the guest, and explains its failure.
    async fn watched<T, E>(&self, answer: impl Future<Output = Result<T, E>>) -> Result<T, Fault> {
        let cause = tokio::select! {
            biased;
            answer = async { answer.await.ok() } => match answer {
                Some(answer) => return Ok(answer),
                None => tokio::time::timeout(ENDING_WAIT, self.run.ending()).await.ok(),
            },
            cause = self.run.ending() => Some(cause),
        };
        Err(self.explain(cause))
    }

    fn explain(&self, cause: Option<Cause>) -> Fault {
        let id = &self.run.identity.sandbox_id;
        match cause {
            Some(Cause::OutOfMemory) => Reason::OutOfMemory
                .because(format!("sandbox \"{id}\" ran out of memory, and is stopped"))
                .about(Kind::Sandbox, id),
            Some(Cause::Requested) if self.run.traffic.read(|calls| calls.passing_on) => Reason::Unavailable
                .because(format!("sandbox \"{id}\" was given a new scope or new files during the call; attach again")),
            Some(Cause::Requested) if self.run.traffic.is_closed() => Reason::SandboxPaused
                .because(format!(
                    "sandbox \"{id}\" was paused during the call; its commands are saved, and \
                     attaching to one wakes it"
                ))
                .about(Kind::Sandbox, id),
            Some(Cause::Requested) => not_running(id, "was stopped during the call"),
            Some(Cause::HostLost) => not_running(id, "lost its host during the call"),
            Some(_) => not_running(id, "crashed during the call"),
            None => {
                Reason::Unavailable.because(format!("the agent in sandbox \"{id}\" did not answer"))
            }
        }
    }
}

fn not_running(id: &str, what: &str) -> Fault {
    Reason::SandboxNotRunning.because(format!("sandbox \"{id}\" {what}")).about(Kind::Sandbox, id)
}

fn is_oom_kill(run: &Run, message: &[u8]) -> bool {
    let event = ProcessEvent::decode(message).unwrap_or_default().event;
    matches!(event, Some(Event::Exit(exit)) if exit.signal == SIGKILL)
        && run.instance.ran_out_of_memory()
}

fn out_of_memory() -> Bytes {
    let exit =
        Exit { cause: exit::Cause::OutOfMemory.into(), code: 128 + SIGKILL, signal: SIGKILL };
    messages::frame(&ProcessEvent { event: Some(Event::Exit(exit)) }.encode_to_vec())
}
