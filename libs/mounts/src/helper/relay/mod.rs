//! What a driver takes for its store. Each request is checked against the mount, built anew from
//! the parts that are known, signed and sent on. So a driver that has been taken over can do no more
//! than its sandboxes can.

mod gcs;
mod rule;
mod s3;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, io, os::fd::OwnedFd, sync::Arc};

use berth_api::common::v1::MountDriver;
use berth_bucket::Error;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::{
    body::{Body as _, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use reqwest::Body;
use tokio::net::TcpListener;

use self::rule::{Asked, Confines, Effect, Passed};
use super::{Upstream, Writes};
use crate::{Plan, accept::next_connection};

const DOCUMENT_BYTES: usize = 1 << 20;

struct Relay {
    confines: Confines,
    speaks_gcs: bool,
    endpoint: String,
    upstream: Arc<Upstream>,
    writes: Arc<Writes>,
}

pub fn start(
    plan: &Plan,
    listener: OwnedFd,
    upstream: Arc<Upstream>,
    writes: Arc<Writes>,
) -> io::Result<()> {
    let listener = std::net::TcpListener::from(listener);
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let (confines, endpoint) = (Confines::of(&plan.job), plan.job.endpoint.clone());
    let speaks_gcs = plan.driver() == MountDriver::Gcsfuse;
    let relay = Arc::new(Relay { confines, speaks_gcs, endpoint, upstream, writes });
    tokio::spawn(async move {
        loop {
            let stream = next_connection(|| listener.accept()).await;
            let (relay, _) = (relay.clone(), stream.set_nodelay(true));
            let service = service_fn(move |request| relay.clone().answer(request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(())
}

impl Relay {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        Ok(self.pass(request).await.unwrap_or_else(|status| {
            let mut response = Response::new(Body::from(""));
            *response.status_mut() = status;
            response
        }))
    }

    /// The error is an answer that the store was not asked for, or did not give.
    async fn pass(&self, request: Request<Incoming>) -> Result<Response<Body>, StatusCode> {
        let (head, body) = request.into_parts();
        let asked = Asked::of(&head);
        let admit = if self.speaks_gcs { gcs::admit } else { s3::admit };
        let passed = admit(&self.confines, &asked)?;
        let body = if self.speaks_gcs && gcs::composes(&asked) {
            let document = Limited::new(body, DOCUMENT_BYTES).collect().await;
            let document = document.map_err(|_| StatusCode::BAD_REQUEST)?.to_bytes();
            gcs::admit_sources(&self.confines, &document)?;
            Some(document.into())
        } else {
            (!body.is_end_stream()).then(|| Body::wrap(body))
        };

        let (key, reads) = (passed.key.clone(), head.method.is_safe());
        // A directory has nothing to lose, and making one that exists is refused.
        let matters = self.confines.writable && !key.is_empty() && !key.ends_with('/');
        let uploads = passed.effect != Effect::None && head.method != Method::DELETE;
        let mut attempt = (matters && uploads).then(|| self.writes.attempt(key.clone()));
        if let Some(source) = &passed.source {
            self.writes.copying(source, &key);
        }
        let (mut answer, failure) = match self.send(head.method.clone(), passed, body).await {
            Ok((response, failure)) => (Ok(response), failure),
            Err((status, failure)) => (Err(status), Some(failure)),
        };
        if let Some(attempt) = &mut attempt {
            attempt.failure = failure;
        } else if matters && reads {
            let status = answer.as_ref().map_or_else(|status| *status, Response::status);
            self.writes.read(&key, failure.as_deref().filter(|_| is_trouble(status)));
        }
        // s3fs shows an object as an empty file if it is forbidden to ask about it.
        let status = answer.as_mut().map_or_else(|status| status, Response::status_mut);
        if head.method == Method::HEAD && *status == StatusCode::FORBIDDEN {
            *status = StatusCode::UNAUTHORIZED;
        }
        answer
    }

    /// Returns the answer, and why it is a failure if it is one.
    async fn send(
        &self,
        method: Method,
        Passed { target, headers, key, effect, .. }: Passed,
        body: Option<Body>,
    ) -> Result<(Response<Body>, Option<String>), (StatusCode, String)> {
        let down = |error: Error| {
            self.upstream.suspect();
            (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
        };
        let bucket =
            self.upstream.bucket().map_err(|fault| (StatusCode::FORBIDDEN, fault.message))?;
        let deletes = method == Method::DELETE;
        let response = bucket.send(method, &target, headers, body).await.map_err(down)?;
        let (mut head, mut body) = Response::<Body>::from(response).into_parts();
        let status = head.status.as_u16();
        if is_trouble(head.status) {
            self.upstream.suspect();
            // S3 repeats what was signed, with any session token.
            head.headers.remove(header::CONTENT_LENGTH);
            body = Body::from("");
        }
        if let Some(session) = head.headers.remove(header::LOCATION).filter(|_| self.speaks_gcs) {
            head.headers.extend(
                gcs::session(&self.endpoint, &target, &session)
                    .map(|ours| (header::LOCATION, ours)),
            );
        }
        head.headers.remove(header::TRANSFER_ENCODING);

        let mut failure =
            (!head.status.is_success()).then(|| Error::of_status(status, "").to_string());
        if effect == Effect::Settles && failure.is_none() && !gcs::wants_more(&head.headers) {
            // S3 may find that a copy or the end of an upload has failed after it has said 200.
            let document = receipt(body).await.map_err(down)?;
            match document.windows(7).any(|part| part == b"<Error>") && !self.speaks_gcs {
                true => failure = Some("the store could not finish it".into()),
                false => self.writes.settled(&key, deletes),
            }
            body = document.into();
        }
        Ok((Response::from_parts(head, body), failure))
    }
}

/// What the store says of a write. The endpoint is a tenant's choice, so it may never end.
async fn receipt(body: Body) -> Result<Bytes, Error> {
    match Limited::new(body, DOCUMENT_BYTES).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) => Err(match error.downcast::<reqwest::Error>() {
            Ok(broken) => Error::from(*broken),
            Err(_) => Error::Unsupported(format!("it answered with over {DOCUMENT_BYTES} bytes")),
        }),
    }
}

/// Whether an answer says more of the store or the credential than of one object.
fn is_trouble(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301 | 307 | 400 | 401 | 403 | 429 | 500..)
}
