//! What every Berth service shares: configuration, telemetry, identity, serving and calling.

pub mod access;
mod config;
mod identity;
mod layer;
mod peer;
mod server;
mod shared;
mod tasks;
mod telemetry;
pub mod uid;

pub use config::{Options, parse_label, secret_from_env};
pub use identity::{Authenticate, Caller, Tenant};
pub use peer::{Mesh, Peer, endpoint};
pub use server::{Server, run};
pub use shared::Shared;
pub use tasks::Tasks;

/// Tells a host which sandbox a call is for, so that it need not read the request.
pub const SANDBOX_HEADER: &str = "x-berth-sandbox";

/// What a gRPC handler takes.
pub type Call<T> = tonic::Request<T>;
/// What a gRPC handler returns.
pub type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

pub fn reply<T>(message: T) -> Reply<T> {
    Ok(tonic::Response::new(message))
}

/// The trailers that end a stream with `result`.
pub fn trailers(result: Result<(), berth_api::Fault>) -> http::HeaderMap {
    let status = result.map_or_else(tonic::Status::from, |()| tonic::Status::ok(""));
    let mut headers = status.into_http::<()>().into_parts().0.headers;
    headers.remove(http::header::CONTENT_TYPE);
    headers
}
