//! What the tests share: meshes, tenants, a small image, and waiting.

mod image;
mod mesh;
mod tenant;

use std::{fmt::Debug, path::Path, time::Duration};

use berth_api::{Fault, Reason, limits::Labels};
use berth_client::Items;
use futures::TryStreamExt;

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

/// The names in a directory, sorted. One that does not exist has none.
pub fn names(directory: &Path) -> Vec<String> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// All that a list call gives.
pub async fn all<T>(items: Items<T>) -> Vec<T> {
    items.try_collect().await.unwrap()
}

pub fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}
