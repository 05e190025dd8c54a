//! What happens to every call, outermost first: `observe`, `deadline`, `authorize`, `dismiss`,
//! `detach`.

mod authorize;
mod deadline;
mod detach;
mod dismiss;
mod observe;

use axum::response::Response;
use berth_api::Fault;

pub use self::authorize::bearer;
pub(crate) use self::{
    authorize::authorize,
    deadline::{deadline, stamp},
    detach::detach,
    dismiss::dismiss,
    observe::{Metrics, observe},
};

fn refuse(fault: Fault) -> Response {
    tonic::Status::from(fault).into_http()
}
