//! A connection to a preview's port, over the same call that clients use.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
};

use berth_api::{
    Fault,
    port::v1::{ConnectPortRequest, port_service_client::PortServiceClient},
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, future::BoxFuture, stream};
use http::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{ReaderStream, StreamReader};
use tonic::{Status, body::Body};
use tower::Service;

use super::Preview;
use crate::{
    addressed::sandbox_in,
    forward::Gateway,
    sandbox::{Target, Traffic},
};

const WRITE_BYTES: usize = 64 << 10;

/// It wakes a paused sandbox. Dropping the connection closes it, and one that breaks gives an error
/// and never an end.
pub(super) async fn connect(
    gateway: Arc<Gateway>,
    preview: Arc<Preview>,
) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static, Fault> {
    let (writer, written) = tokio::io::duplex(WRITE_BYTES);
    let (sandbox, port) = (preview.sandbox_id.clone(), preview.port);
    let first = ConnectPortRequest { sandbox, port, data: Bytes::new() };
    let rest = ReaderStream::with_capacity(written, WRITE_BYTES).map(|data| ConnectPortRequest {
        data: data.expect("memory can be read"),
        ..Default::default()
    });
    let mut host = PortServiceClient::new(Host { gateway, preview });
    let responses = host.connect_port(stream::iter([first]).chain(rest)).await?.into_inner();
    let data = responses
        .try_take_while(|response| future::ok(!response.finish))
        .map_ok(|response| response.data)
        .map_err(|status| io::Error::other(Fault::from(status)));
    Ok(tokio::io::join(StreamReader::new(data), writer))
}

/// Whichever host runs a preview's sandbox.
#[derive(Clone)]
struct Host {
    gateway: Arc<Gateway>,
    preview: Arc<Preview>,
}

impl Service<Request<Body>> for Host {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (Self { gateway, preview }, (head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let (tenant, uid) = (&preview.tenant, Some(preview.sandbox_uid));
            let (id, tape) = sandbox_in(tenant, body).await?;
            let target = Target { tenant, id: &id, uid, traffic: Traffic::Preview };
            Ok(gateway.sandboxes.forward(&target, head, tape).await?)
        })
    }
}
