//! Ends waits and watches as soon as the service stops. They have no work to finish, and would
//! otherwise use up all of the time that is allowed for it.

use axum::{
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use berth_api::Reason;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tokio_util::sync::CancellationToken;

use crate::{access::Method, trailers};

pub(crate) async fn dismiss(
    State(stopping): State<CancellationToken>,
    request: Request,
    next: Next,
) -> Response {
    if !Method::only_waits(request.uri().path()) {
        return next.run(request).await;
    }
    let fault = Reason::Unavailable.because("the service is stopping; call again");
    match stopping.run_until_cancelled(next.run(request)).await {
        None => super::refuse(fault),
        Some(refusal) if refusal.headers().contains_key("grpc-status") => refusal,
        Some(response) => response.map(|body| {
            // A body that ends by itself has trailers, and nothing is read past those.
            let end = stream::iter([Ok(Frame::trailers(trailers(Err(fault))))]);
            let frames = BodyStream::new(body).take_until(stopping.cancelled_owned());
            Body::new(StreamBody::new(frames.chain(end)))
        }),
    }
}
