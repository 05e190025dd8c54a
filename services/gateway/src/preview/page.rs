//! What a visitor sees when the answer is the gateway's and not the application's.

use berth_api::{Fault, Reason};
use bytes::Bytes;
use http::{
    Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS},
};
use http_body_util::Full;
use tonic::body::Body;

/// No application can send it.
const REASON_HEADER: &str = "x-berth-reason";

pub fn of(mut fault: Fault) -> Response<Body> {
    let status = match fault.reason {
        Reason::InvalidArgument => StatusCode::BAD_REQUEST,
        Reason::NotFound => StatusCode::NOT_FOUND,
        Reason::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        Reason::PortClosed | Reason::UnknownMethod => StatusCode::BAD_GATEWAY,
        Reason::LimitExceeded | Reason::SandboxNotRunning | Reason::SandboxPaused => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        // These may name hosts and paths, which are not for visitors.
        reason => {
            tracing::warn!(reason = reason.as_str(), "a preview failed: {fault}");
            fault.message = "the sandbox cannot be reached now".into();
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    let mut page = Response::builder()
        .status(status)
        .header(REASON_HEADER, fault.reason.as_str())
        .header(CACHE_CONTROL, "no-store")
        .header(CONTENT_TYPE, "text/plain; charset=utf-8")
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff");
    if let Some(delay) = fault.retry_delay() {
        page = page.header(RETRY_AFTER, delay.as_secs() + 1);
    }
    let text = Bytes::from(format!("Berth: {fault}\n"));
    page.body(Body::new(Full::new(text))).expect("its parts are valid")
}
