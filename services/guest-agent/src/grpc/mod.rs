//! The services. The host relays public calls unchanged, so their `sandbox` means nothing
//! here.

mod file;
mod guest;
mod process;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, OnceLock},
};

use berth_api::{
    Fault, Reason, file::v1::file_service_server::FileServiceServer,
    guest::v1::guest_service_server::GuestServiceServer, limits,
    port::v1::port_service_server::PortServiceServer,
    process::v1::process_service_server::ProcessServiceServer,
};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Response, Status, transport::Server};

use crate::{
    port::Ports,
    sandbox::{Sandbox, Unbooted},
    transport::Connection,
};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Agent {
    /// Taken by the boot.
    unbooted: Mutex<Option<Unbooted>>,
    booted: OnceLock<Result<Arc<Sandbox>, Fault>>,
}

impl Agent {
    pub fn new(unbooted: Unbooted) -> Self {
        Self { unbooted: Mutex::new(Some(unbooted)), booted: OnceLock::new() }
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
        .add_service(PortServiceServer::new(Ports::default()))
        .serve_with_incoming(connections)
        .await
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
