//! The limits that `docs/` states, each at its edge and just past it. Those that take a mesh in some
//! state, such as quotas, are with the tests of their subject. Every mesh here is [`Capped`].

mod buckets;
mod calls;
mod capped;
mod cli;
mod crews;
mod drivers;
mod effects;
mod guests;
mod hangs;
mod heads;
mod lints;
mod logs;
mod masks;
mod mcp;
mod mounts;
mod pieces;
mod postgres;
mod queues;
mod regions;
mod saves;
mod sessions;
mod settings;
mod shares;
mod sizes;
mod store;
mod tenants;
mod times;
mod trees;
mod visitors;
mod workspaces;

use berth_client::{Fault, Reason, Source};
use futures::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use tokio::sync::watch;

use self::capped::Capped;
use crate::{
    egress::{sealed::sealed_alone, site::Site},
    harness::{Mesh, eventually_empty, in_time, refused, sql},
    images::fixture::Tar,
};

/// Runs a test in a sealed world of its own, whose egress proxy is under the cap too.
fn sealed_and_capped(test: impl AsyncFnOnce(&Site) + Send) {
    sealed_alone(&[], async |site| {
        let capped = Capped::on(&site.mesh).await;
        test(site).await;
        capped.check_proxy();
    });
}

/// Asserts that `attempt` takes `most`, and refuses one more for `reason`.
async fn ends_at<T>(
    most: usize,
    reason: Reason,
    cause: &str,
    attempt: impl AsyncFn(usize) -> Result<T, Fault>,
) {
    if let Err(fault) = in_time(cause, attempt(most)).await {
        panic!("{most} is within the limit of {cause:?}: {fault}");
    }
    refused(in_time(cause, attempt(most + 1)).await.map(drop), reason, cause);
}

/// Copies the one row of `table` that fits `model`, to stand in for `count` calls. `changed` has the
/// names and values of the columns that differ, in which `n` is the copy's number. They must use
/// `n`, or Postgres works them out only once.
async fn copy_row(mesh: &Mesh, table: &str, model: &str, count: usize, changed: &str) {
    let copies = format!(
        "WITH copies AS (
             INSERT INTO {table} SELECT twin.*
             FROM (SELECT it FROM {table} AS it WHERE {model}) AS model,
                 generate_series(1, {count}) AS n,
                 jsonb_populate_record(it, jsonb_build_object({changed})) AS twin
             RETURNING 1)
         SELECT count(*) FROM copies"
    );
    assert_eq!(sql(mesh, &copies).await, count.to_string());
}

/// Asserts that `take` gets `most` places and no more, until one is dropped. Returns them all.
async fn fill<T>(most: usize, cause: &str, take: impl AsyncFn() -> Result<T, Fault>) -> Vec<T> {
    let mut held = Vec::new();
    for _ in 0..most {
        held.push(next_place(&take).await);
    }
    refused(in_time(cause, take()).await.map(drop), Reason::LimitExceeded, cause);
    held.pop();
    held.push(next_place(&take).await);
    held
}

/// A call gives its place back a moment after its caller has seen it end.
async fn next_place<T>(take: &impl AsyncFn() -> Result<T, Fault>) -> T {
    let mut place = None;
    eventually_empty("a place is free", async || match take().await {
        Ok(taken) => {
            place = Some(taken);
            Vec::new()
        }
        Err(fault) => vec![fault],
    })
    .await;
    place.unwrap()
}

/// Begins one more than `most` uploads of a tar, and holds their data back until one has been refused.
/// The others must then succeed.
async fn uploads_at_once<T>(
    most: usize,
    reason: Reason,
    cause: &str,
    upload: impl AsyncFn(usize, Source) -> Result<T, Fault>,
) {
    let (hold, gate) = watch::channel(());
    let mut uploads = FuturesUnordered::new();
    for number in 0..=most {
        let mut gate = gate.clone();
        let tar = async move {
            _ = gate.changed().await;
            Ok(Tar::new().file("file", "").finish())
        };
        uploads.push(upload(number, Source::stream(stream::once(tar).boxed())));
    }
    let first = in_time(cause, uploads.next()).await.unwrap();
    refused(first.map(drop), reason, cause);
    drop(hold);
    while let Some(result) = in_time("the others end", uploads.next()).await {
        result.map(drop).unwrap();
    }
}
