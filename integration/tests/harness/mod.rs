//! What the tests share: meshes, tenants, a small image, and waiting.

mod image;
mod mesh;
mod tenant;

use std::{fmt::Debug, time::Duration};

use berth_api::{Fault, Reason, limits::Labels};

pub use self::{
    image::busybox,
    mesh::{Mesh, programs},
    tenant::Tenant,
};

const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `condition` holds, and fails the test if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}

/// Asserts that a call failed for `reason`, with a message that mentions `cause`.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T, Fault>, reason: Reason, cause: &str) -> Fault {
    let fault = result.expect_err("the call should have been refused");
    assert_eq!(fault.reason, reason, "{fault}");
    assert!(fault.message.contains(cause), "{:?} does not mention {cause:?}", fault.message);
    fault
}

pub fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}
