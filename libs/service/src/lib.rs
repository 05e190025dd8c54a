//! What every Berth service shares: configuration, telemetry, identity, serving and calling.

pub mod access;
mod config;
mod identity;
mod layer;
mod peer;
mod server;
mod tasks;
mod telemetry;
pub mod uid;

pub use config::{Options, parse_label, secret_from_env};
pub use identity::{Authenticate, Caller, Tenant};
pub use peer::{Mesh, Peer, endpoint};
pub use server::{Server, run};
pub use tasks::Tasks;

/// What a gRPC handler takes.
pub type Call<T> = tonic::Request<T>;
/// What a gRPC handler returns.
pub type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

pub fn reply<T>(message: T) -> Reply<T> {
    Ok(tonic::Response::new(message))
}
