//! Holds an admitted call to the limits of its key, and sends it on to its service as its caller.

use std::sync::Arc;

use axum::extract::State;
use berth_api::{Fault, Reason};
use berth_service::{
    Caller, Mesh, Peer,
    access::{Method, Route},
    bearer, trailers,
};
use futures::StreamExt;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::{
    addressed::sandbox_in,
    keys::{self, Holder, Key, Keys},
    rate::Rates,
    sandbox::{Routes, Target, Traffic},
};

/// All else that a caller sends stops here, its token first of all.
const PASSED_HEADERS: [&str; 3] = ["content-type", "te", "grpc-encoding"];

pub struct Gateway {
    pub mesh: Mesh,
    pub keys: Arc<Keys>,
    rates: Rates,
    pub sandboxes: Routes,
}

pub async fn forward(
    State(gateway): State<Arc<Gateway>>,
    request: axum::extract::Request,
) -> Response<Body> {
    let response = gateway.forward(request.map(Body::new)).await;
    response.unwrap_or_else(|fault| Status::from(fault).into_http())
}

impl Gateway {
    pub fn new(mesh: Mesh) -> Self {
        let (keys, sandboxes) = (Keys::new(mesh.clone()).into(), Routes::new(mesh.clone()));
        Self { mesh, keys, rates: Rates::default(), sandboxes }
    }

    async fn forward(&self, mut request: Request<Body>) -> Result<Response<Body>, Fault> {
        let sent = std::mem::take(request.headers_mut());
        let method = Method::find(request.uri().path());
        let (Some(method @ &Method { route: Some(route), .. }), Some(token)) =
            (method, bearer(&sent))
        else {
            return Err(Reason::UnknownMethod.because("the gateway does not serve this method"));
        };
        for name in PASSED_HEADERS {
            sent.get(name).map(|value| request.headers_mut().insert(name, value.clone()));
        }
        let key = match self.keys.holder(keys::hash(token)).await? {
            Holder::Operator(caller) => return send(self.service(route, &caller)?, request).await,
            Holder::Tenant(key) => key,
        };
        key.check_method(method)?;
        // Else a key could put off its own revocation by using up the rate.
        if !method.path.ends_with("/DeleteKey") {
            self.rates.take(key.tenant.uid, key.requests_per_second)?;
        }

        // Both directions, since a caller that reads nothing could still write.
        let ending = self.keys.ending(&key);
        let request = request.map(|body| ending.clone().guard(body));
        let response = ending.clone().race(self.send_with(&key, route, request)).await??;
        Ok(ending_in_trailers(response, |body| ending.guard(body), Fault::from))
    }

    async fn send_with(
        &self,
        key: &Key,
        route: Route,
        request: Request<Body>,
    ) -> Result<Response<Body>, Fault> {
        let service = self.service(route, &Caller::Tenant(key.tenant.clone()));
        // The policy service itself holds a key to its sandbox's audit.
        if route != Route::Sandbox && (key.sandbox.is_none() || route == Route::Policy) {
            return send(service?, request).await;
        }
        let (head, body) = request.into_parts();
        let (id, tape) = sandbox_in(&key.tenant, body).await?;
        let uid = key.check_sandbox(&id)?;
        let traffic = if key.read_only { Traffic::Passive } else { Traffic::Work };
        let target = Target { tenant: &key.tenant, id: &id, uid, traffic };
        if route == Route::Sandbox {
            return self.sandboxes.forward(&target, head, tape).await;
        }
        // The scheduler goes by name. If the sandbox is still there afterwards, the name was its own.
        self.sandboxes.check_exists(&target).await?;
        let body = tape.play().expect("nothing has been played");
        let response = send(service?, Request::from_parts(head, body)).await?;
        self.sandboxes.check_exists(&target).await.map(|()| response)
    }

    fn service(&self, route: Route, caller: &Caller) -> Result<Peer, Fault> {
        let peer = match route {
            Route::Policy => &self.mesh.policy,
            Route::Scheduler => &self.mesh.scheduler,
            Route::Volume => &self.mesh.volume,
            Route::Snapshot => &self.mesh.snapshot,
            Route::DataMount => &self.mesh.data_mount,
            Route::Sandbox => return Err(Reason::NotAllowed.because("only tenants have sandboxes")),
        };
        Ok(peer.acting_for(caller))
    }
}

pub async fn send(peer: Peer, request: Request<Body>) -> Result<Response<Body>, Fault> {
    let died = |broken| Reason::Unavailable.because(Fault::from(broken));
    Ok(ending_in_trailers(peer.oneshot(request).await?, |body| body, died))
}

/// A stream that fails in the middle would reach the caller as a bare reset.
fn ending_in_trailers(
    response: Response<Body>,
    wrap: impl FnOnce(Body) -> Body,
    explain: fn(Status) -> Fault,
) -> Response<Body> {
    if response.headers().contains_key("grpc-status") {
        return response;
    }
    response.map(|body| {
        let end = move |broken| Frame::trailers(trailers(Err(explain(broken))));
        let frames = BodyStream::new(wrap(body))
            .map(move |frame| Ok::<_, Status>(frame.unwrap_or_else(end)));
        Body::new(StreamBody::new(frames))
    })
}
