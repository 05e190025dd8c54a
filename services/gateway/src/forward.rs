//! Sends an admitted call on to its service, as its caller.

use std::sync::Arc;

use axum::extract::{Request, State};
use berth_api::{Fault, Reason};
use berth_service::{
    Caller, Mesh, Peer, SANDBOX_HEADER,
    access::{Method, Route},
    trailers,
};
use futures::StreamExt;
use http::Response;
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::sandbox::Routes;

/// All else that a caller sends stops here, its token first of all.
const PASSED_HEADERS: [&str; 3] = ["content-type", "te", "grpc-encoding"];

pub struct Gateway {
    mesh: Mesh,
    sandboxes: Routes,
}

impl Gateway {
    pub fn new(mesh: Mesh) -> Self {
        Self { sandboxes: Routes::new(mesh.clone()), mesh }
    }

    async fn forward(&self, request: Request) -> Result<Response<Body>, Fault> {
        let route = Method::find(request.uri().path()).and_then(|method| method.route);
        let (Some(route), Some(caller)) = (route, request.extensions().get::<Caller>().cloned())
        else {
            return Err(Reason::UnknownMethod.because("the gateway does not serve this method"));
        };
        let request = request.map(Body::new);
        let peer = match (route, &caller) {
            (Route::Policy, _) => &self.mesh.policy,
            (Route::Scheduler, _) => &self.mesh.scheduler,
            (Route::Volume, _) => &self.mesh.volume,
            (Route::Snapshot, _) => &self.mesh.snapshot,
            (Route::Sandbox, Caller::Tenant(tenant)) => {
                return self.sandboxes.forward(tenant, request).await;
            }
            (Route::Sandbox, _) => {
                return Err(Reason::NotAllowed.because("only tenants have sandboxes"));
            }
        };
        send(peer.acting_for(&caller), request, None).await
    }
}

pub async fn forward(State(gateway): State<Arc<Gateway>>, request: Request) -> Response<Body> {
    gateway.forward(request).await.unwrap_or_else(|fault| Status::from(fault).into_http())
}

pub async fn send(
    peer: Peer,
    mut request: http::Request<Body>,
    sandbox: Option<&str>,
) -> Result<Response<Body>, Fault> {
    let sent = std::mem::take(request.headers_mut());
    for name in PASSED_HEADERS {
        request.headers_mut().extend(
            sent.get(name).map(|value| (http::HeaderName::from_static(name), value.clone())),
        );
    }
    if let Some(id) = sandbox {
        request.headers_mut().insert(SANDBOX_HEADER, id.parse().expect("ids are ASCII"));
    }
    let response = peer.oneshot(request).await?;
    if response.headers().contains_key("grpc-status") {
        return Ok(response);
    }
    // A service that dies in the middle of a stream would reach the caller as a bare reset.
    Ok(response.map(|body| {
        let end = |broken| {
            Frame::trailers(trailers(Err(Reason::Unavailable.because(Fault::from(broken)))))
        };
        let frames =
            BodyStream::new(body).map(move |frame| Ok::<_, Status>(frame.unwrap_or_else(end)));
        Body::new(StreamBody::new(frames))
    }))
}
