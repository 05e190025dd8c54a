//! What happens to every call, outermost first: `observe`, `deadline`, `authorize`, `detach`.

mod authorize;
mod deadline;
mod detach;
mod observe;

use axum::response::Response;
use berth_api::Fault;

pub(crate) use self::{
    authorize::authorize,
    deadline::{deadline, stamp},
    detach::detach,
    observe::{Metrics, observe},
};

fn refuse(fault: Fault) -> Response {
    tonic::Status::from(fault).into_http()
}
