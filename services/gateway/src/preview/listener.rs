//! The connections of visitors, who may be anybody: bounded in number, and closed when unused.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use berth_service::PublicTls;
use futures::StreamExt;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};
use tonic::transport::server::TcpIncoming;

use super::{Previews, headers::HEAD_BYTES, page};

const CONNECTIONS: usize = 10_000;
/// Requests at once on one connection of HTTP/2.
const STREAMS: u32 = 128;
/// For a connection with no request in progress, and so also for sending a request's head.
const IDLE: Duration = Duration::from_secs(60);
/// Finds a visitor that has vanished, whose WebSocket would keep a sandbox awake.
const PROBE_AFTER: Duration = Duration::from_secs(60);
const PROBE_EVERY: Duration = Duration::from_secs(15);
/// After a failure to accept, which means that no file is left.
const REST: Duration = Duration::from_millis(100);

/// Serves until the gateway stops.
pub fn listen(
    previews: Arc<Previews>,
    address: SocketAddr,
    tls: Option<PublicTls>,
) -> anyhow::Result<()> {
    let mut port = TcpIncoming::bind(address)
        .with_context(|| format!("cannot serve previews on {address}"))?
        .with_nodelay(Some(true))
        .with_keepalive(Some(PROBE_AFTER))
        .with_keepalive_interval(Some(PROBE_EVERY));
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    previews.tasks.clone().spawn(async move {
        while let (Ok(place), Some(accepted)) =
            (places.clone().acquire_owned().await, port.next().await)
        {
            let stream = match accepted {
                Ok(stream) => stream,
                Err(error) => {
                    tracing::warn!(%error, "a visitor's connection was not accepted");
                    sleep(REST).await;
                    continue;
                }
            };
            let (own, tls) = (previews.clone(), tls.clone());
            previews.tasks.spawn(async move {
                match tls {
                    None => serve(own, stream, place).await,
                    Some(tls) => match tls.accept(stream).await {
                        Ok(stream) => serve(own, stream, place).await,
                        Err(error) => tracing::debug!(%error, "a visitor's handshake failed"),
                    },
                }
            });
        }
    });
    Ok(())
}

async fn serve(
    previews: Arc<Previews>,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    place: OwnedSemaphorePermit,
) {
    let visit = Arc::new(Visit { requests: watch::Sender::new(0), _place: place });
    let own = visit.clone();
    let service = service_fn(move |request| {
        let (previews, busy) = (previews.clone(), Busy::new(own.clone()));
        async move {
            let response = previews.answer(request, busy).await;
            Ok::<_, Infallible>(response.unwrap_or_else(page::of))
        }
    });
    let mut server = Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(HEAD_BYTES);
    server.http2().max_concurrent_streams(STREAMS).max_header_list_size(HEAD_BYTES as u32);
    // How a visitor's connection ends is of no interest.
    tokio::select! {
        _ = server.serve_connection_with_upgrades(TokioIo::new(stream), service) => {}
        () = visit.idle() => {}
    }
}

/// One connection.
struct Visit {
    requests: watch::Sender<usize>,
    _place: OwnedSemaphorePermit,
}

impl Visit {
    async fn idle(&self) {
        let mut requests = self.requests.subscribe();
        while requests.wait_for(|&count| count == 0).await.is_ok() {
            if timeout(IDLE, requests.changed()).await.is_err() {
                return;
            }
        }
    }
}

/// A request in progress. It keeps its connection open and counted, as a WebSocket too.
pub struct Busy(Arc<Visit>);

impl Busy {
    fn new(visit: Arc<Visit>) -> Self {
        visit.requests.send_modify(|count| *count += 1);
        Self(visit)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.requests.send_modify(|count| *count -= 1);
    }
}
