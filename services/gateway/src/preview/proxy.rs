//! One request of a visitor. Bodies pass as they come, at the pace of the slower end.

use std::{error::Error, io, pin::pin, sync::Arc, time::Duration};

use berth_api::{
    Fault, Reason,
    limits::{STREAM_WINDOW, TENANT_WINDOW},
};
use berth_service::{Tasks, bearer};
use futures::future::{self, Either};
use http::{Method, Request, Response, StatusCode, header::AUTHORIZATION};
use hyper::{
    body::Incoming,
    client::conn::http1,
    upgrade::{self, OnUpgrade},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, split},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tonic::body::Body;

use super::{
    Preview, Previews,
    headers::{self, Address, HEAD_BYTES},
    listener::Busy,
    port, unknown,
};
use crate::{ending::Ending, keys};

/// If nobody reads them, a quarter of the window to the guest is still left for other calls.
const REQUESTS_PER_SANDBOX: usize = (TENANT_WINDOW / STREAM_WINDOW * 3 / 4) as usize;
/// A page may ask for more at once.
const PLACE_WAIT: Duration = Duration::from_secs(5);
/// How long one end of a WebSocket may go on after the other has closed.
const LINGER: Duration = Duration::from_secs(5);

/// What a request holds for as long as its connection to the port is open.
struct Exchange {
    ending: Ending,
    _busy: Busy,
    _place: OwnedSemaphorePermit,
}

impl Exchange {
    /// In a task, so that the port is cut off even while the visitor reads nothing.
    fn carry(self: Arc<Self>, tasks: &Tasks, work: impl Future<Output: Send> + Send + 'static) {
        tasks.spawn(async move { _ = self.ending.clone().race(work).await });
    }
}

impl Previews {
    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        busy: Busy,
    ) -> Result<Response<Body>, Fault> {
        let address = Address::of(&request).ok_or_else(unknown)?;
        let preview = self.find(keys::hash(address.token())).await?;
        self.rates.take(preview.tenant.uid, preview.requests_per_second)?;
        if request.method() == Method::CONNECT {
            return Err(Fault::invalid("method", "a preview is not a proxy"));
        }
        let places = self.places.get(preview.sandbox_uid, || Semaphore::new(REQUESTS_PER_SANDBOX));
        let place = timeout(PLACE_WAIT, places.acquire_owned()).await;
        let place = place.ok().and_then(Result::ok).ok_or_else(|| {
            Reason::LimitExceeded.because(format!(
                "the previews of a sandbox may have {REQUESTS_PER_SANDBOX} requests in progress"
            ))
        })?;
        let ending = self.ending(&preview);
        let exchange = Arc::new(Exchange { ending: ending.clone(), _busy: busy, _place: place });
        let response =
            ending.clone().race(self.pass(&preview, &address, request, exchange)).await?;
        Ok(response?.map(|body| ending.guard(Body::new(body))))
    }

    async fn pass(
        &self,
        preview: &Arc<Preview>,
        address: &Address,
        mut request: Request<Incoming>,
        exchange: Arc<Exchange>,
    ) -> Result<Response<Incoming>, Fault> {
        let visitor = headers::is_websocket(request.headers()).then(|| upgrade::on(&mut request));
        let (mut head, body) = request.into_parts();
        headers::inward(&mut head, address, preview.port, visitor.is_some());
        if let Some(token) = bearer(&head.headers)
            && self.gateway.keys.recognizes(token).await?
        {
            head.headers.remove(AUTHORIZATION);
        }

        let port = TokioIo::new(port::connect(self.gateway.clone(), preview.clone()).await?);
        let failed = |error| no_answer(preview.port, &error);
        let mut client = http1::Builder::new();
        client.max_buf_size(HEAD_BYTES).title_case_headers(true);
        let (mut sender, connection) = client.handshake(port).await.map_err(failed)?;
        exchange.clone().carry(&self.tasks, connection.with_upgrades());
        let mut response =
            sender.send_request(Request::from_parts(head, body)).await.map_err(failed)?;

        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if switches {
            let Some(visitor) = visitor.filter(|_| headers::is_websocket(response.headers()))
            else {
                let problem = format!("port {} changed protocols unasked", preview.port);
                return Err(Reason::PortClosed.because(problem));
            };
            exchange.carry(&self.tasks, tunnel(visitor, upgrade::on(&mut response)));
        }
        let (mut head, body) = response.into_parts();
        headers::outward(&mut head, address, preview.port, switches);
        Ok(Response::from_parts(head, body))
    }
}

fn no_answer(port: u32, error: &hyper::Error) -> Fault {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
    cause.and_then(|cause| cause.downcast_ref::<Fault>()).cloned().unwrap_or_else(|| {
        Reason::PortClosed.because(format!("port {port} gave no answer in HTTP/1: {error}"))
    })
}

async fn tunnel(visitor: OnUpgrade, application: OnUpgrade) {
    let Ok(ends) = future::try_join(visitor, application).await else { return };
    let [visitor, application] = [ends.0, ends.1].map(|end| split(TokioIo::new(end)));
    let (inward, outward) =
        (pin!(pour(visitor.0, application.1)), pin!(pour(application.0, visitor.1)));
    let (Either::Left((_, other)) | Either::Right((_, other))) =
        future::select(inward, outward).await;
    timeout(LINGER, other).await.ok();
}

async fn pour(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    // Either failure means that the WebSocket is over, which its frames tell the other end.
    copy(&mut from, &mut to).await.ok();
    to.shutdown().await.ok();
}
