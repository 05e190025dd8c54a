//! What the tests share: meshes, tenants, a small image, and waiting.

mod bucket;
mod database;
mod disk;
mod hosts;
mod image;
mod instance;
mod leaks;
mod mesh;
mod pretender;
mod setting;
mod shell;
mod tenant;

use std::{
    fmt::Debug,
    path::Path,
    time::{Duration, Instant},
};

use berth_api::{Fault, Reason, limits::Labels};
use berth_client::Items;
use futures::TryStreamExt;

pub use self::{
    bucket::{captured, noise, objects_in},
    database::{sql, sql_at},
    disk::{SmallDisk, with_full_pool},
    hosts::{FAST_TIMER, HOSTS, NO_TIMER, SHORT_LEASE, Setting, other_host, went_back},
    image::busybox,
    instance::{Instance, processes_whose},
    leaks::Leaks,
    mesh::{Mesh, peak_memory_of, programs},
    pretender::Pretender,
    setting::{EMULATED, RUNTIME, image_files, in_microvms, patience},
    shell::Shell,
    tenant::Tenant,
};

/// Waits until `condition` holds, and fails the test if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            setting::rest().await;
        }
    };
    in_time(what, wait).await;
}

/// Waits until `find` finds nothing, and fails the test with what it last found if it never does.
pub async fn eventually_none<T: Debug>(what: &str, mut find: impl FnMut() -> Vec<T>) {
    eventually_empty(what, async || find()).await;
}

/// The same, for a search that has to wait.
pub async fn eventually_empty<T: Debug>(what: &str, mut find: impl AsyncFnMut() -> Vec<T>) {
    let start = Instant::now();
    while let found @ [_, ..] = find().await.as_slice() {
        assert!(start.elapsed() < patience(), "{what}: {found:#?}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Fails the test if `work` never ends.
pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(patience(), work)
        .await
        .unwrap_or_else(|_| panic!("never happened: {what}"))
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

pub fn seconds(seconds: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds, nanos: 0 })
}
