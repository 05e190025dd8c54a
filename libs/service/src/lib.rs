//! What every Berth service shares: configuration, telemetry, identity, serving and calling.

pub mod access;
mod config;
mod dial;
mod edit;
mod identity;
mod incoming;
mod instruments;
mod layer;
mod member;
mod peer;
mod reach;
mod server;
mod shared;
mod slots;
mod step;
mod tasks;
mod telemetry;
mod tls;
pub mod uid;

pub use config::{Options, arguments, parse_label, refuse_arguments, secret_from_env};
pub use dial::{Dialer, endpoint};
pub use identity::{Authenticate, Caller, KeyInfo, Tenant};
pub use instruments::{Counters, Instruments, Metric, Reading};
pub use layer::bearer;
pub use member::{Member, check_host};
pub use peer::{Captured, Mesh, Peer};
pub use reach::{Reach, parse_range};
pub use server::{Server, run};
pub use shared::Shared;
pub use slots::{Slot, Slots};
pub use step::step;
pub use tasks::Tasks;
pub use tls::{MeshTls, PublicTls};

/// Tells a host which sandbox a call is for, so that it need not read the request.
pub const SANDBOX_HEADER: &str = "x-berth-sandbox";

/// Beside [`SANDBOX_HEADER`]: the call is for the sandbox with this uid, and no later one of its name.
pub const SANDBOX_UID_HEADER: &str = "x-berth-sandbox-uid";

/// Tells a host that a call must not wake its sandbox, or keep it awake.
pub const PASSIVE_HEADER: &str = "x-berth-passive";

/// In a host's refusal, the metadata key which says that the call has had no effect.
pub const UNREAD: &str = "unread";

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
