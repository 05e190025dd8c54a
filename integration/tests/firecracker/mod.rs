//! What only a microVM has. `make test-firecracker` runs these, and `make test` skips them.

mod crossing;
mod deaths;
mod jail;
mod storage;

use berth_api::common::v1::Runtime;
use berth_client::Sandbox;

use crate::{harness::Tenant, runtimes::under};

/// The file that names an instance's file server.
const SERVER: &str = "helper.pid";

fn microvm() -> Sandbox {
    under(Runtime::Firecracker)
}

/// A new tenant whose sandbox `box` is a microVM.
async fn with_microvm() -> Tenant {
    let tenant = Tenant::new().await;
    tenant.try_sandbox("box", microvm()).await.unwrap();
    tenant
}
