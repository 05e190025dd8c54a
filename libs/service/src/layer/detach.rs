//! Runs a call to its end even if its caller goes away, so that only a crash can stop an operation
//! between two steps. The exceptions are calls that only wait, and calls into a sandbox, whose
//! guest may never answer.

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use berth_api::Reason;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::access::{Method, Route};

pub(crate) async fn detach(
    State(tasks): State<TaskTracker>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    if Method::only_waits(path)
        || Method::find(path).is_some_and(|m| m.route == Some(Route::Sandbox))
    {
        return next.run(request).await;
    }
    let call = tasks.spawn(next.run(request).in_current_span());
    call.await.unwrap_or_else(|_| super::refuse(Reason::Internal.because("the call panicked")))
}
