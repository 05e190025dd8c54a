//! The three services. The host relays public calls unchanged, so their `sandbox` means nothing
//! here.

mod file;
mod process;

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
};

use berth_api::{
    Fault, Reason,
    file::v1::file_service_server::FileServiceServer,
    guest::v1::{
        BootRequest,
        guest_service_server::{GuestService, GuestServiceServer},
    },
    limits,
    process::v1::process_service_server::ProcessServiceServer,
};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, transport::Server};

use crate::{process::Reaper, sandbox::Sandbox, transport::Connection};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Agent {
    reaper: Arc<Reaper>,
    booted: OnceLock<Result<Arc<Sandbox>, Fault>>,
}

impl Agent {
    pub fn new(reaper: Arc<Reaper>) -> Self {
        Self { reaper, booted: OnceLock::new() }
    }

    fn sandbox(&self) -> Result<Arc<Sandbox>, Fault> {
        let booted = self.booted.get().cloned();
        booted.unwrap_or_else(|| Err(Reason::Unavailable.because("the sandbox is still starting")))
    }
}

pub async fn serve(
    agent: Agent,
    connections: impl Stream<Item = Result<Connection, Infallible>>,
) -> Result<(), tonic::transport::Error> {
    let agent = Arc::new(agent);
    Server::builder()
        .initial_stream_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_frame_size(limits::FRAME_BYTES)
        .max_concurrent_streams(limits::STREAMS)
        // Many callers giving up at once is no reason to cut off the others.
        .http2_max_pending_accept_reset_streams(Some(limits::STREAMS as usize))
        .http2_max_local_error_reset_streams(None)
        .add_service(GuestServiceServer::from_arc(agent.clone()))
        .add_service(ProcessServiceServer::from_arc(agent.clone()))
        .add_service(FileServiceServer::from_arc(agent))
        .serve_with_incoming(connections)
        .await
}

#[tonic::async_trait]
impl GuestService for Agent {
    async fn boot(&self, request: Request<BootRequest>) -> Reply<()> {
        let BootRequest { hostname, machine } = request.into_inner();
        // It blocks the one thread, which has nothing else to serve yet.
        self.booted.get_or_init(|| {
            Sandbox::boot(&hostname, machine.unwrap_or_default(), self.reaper.clone())
                .map(Arc::new)
                .map_err(|error| Reason::StartFailed.because(error))
        });
        reply(self.sandbox().map(drop))
    }
}

fn reply<T>(result: Result<T, Fault>) -> Reply<T> {
    Ok(Response::new(result?))
}

fn replies<T: 'static>(
    items: impl Stream<Item = Result<T, Fault>> + Send + 'static,
) -> Reply<Replies<T>> {
    Ok(Response::new(items.map_err(Status::from).boxed()))
}

fn bad_page_token() -> Fault {
    Fault::invalid("page_token", "is not one that this list gave")
}
