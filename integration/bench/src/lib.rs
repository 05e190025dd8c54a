//! `berth bench`: times Berth through its gateway, beside the same work done without it.
//!
//! Both sides of a row run on one private mesh's pool, turn by turn, and each checks what it made.
//! Setting up, checking and cleaning up are never timed. What Berth does in the background after a
//! timed call is part of its cost, and is left to disturb the next sample.

mod copy;
mod fork;
mod memory;
mod report;
mod rig;
mod runsc;
mod sample;
mod sandbox;
mod statistics;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures::{FutureExt, future::LocalBoxFuture};

pub use self::report::Report;
use self::{
    report::{Machine, Row},
    rig::Rig,
};

type Benchmark = fn(&Rig) -> LocalBoxFuture<Result<Vec<Row>>>;

const BENCHMARKS: [(&str, Benchmark); 12] = [
    ("fork-small", |rig| fork::small(rig).boxed_local()),
    ("fork-large", |rig| fork::large(rig).boxed_local()),
    ("fork-dirty", |rig| fork::dirty(rig).boxed_local()),
    ("create", |rig| sandbox::create(rig).boxed_local()),
    ("exec", |rig| sandbox::exec(rig).boxed_local()),
    ("snapshot", |rig| sandbox::snapshot(rig).boxed_local()),
    ("sandbox-memory", |rig| memory::sandboxes(rig).boxed_local()),
    ("copy-in", |rig| copy::inward(rig).boxed_local()),
    ("copy-out", |rig| copy::outward(rig).boxed_local()),
    ("copy-memory", |rig| copy::peak_memory(rig).boxed_local()),
    ("fork-many", |rig| fork::many(rig).boxed_local()),
    // Last, so that it sees whatever the others made the services keep.
    ("service-memory", |rig| memory::services(rig).boxed_local()),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    BENCHMARKS.iter().map(|(name, _)| *name)
}

/// Runs one benchmark or all, on a mesh in a temporary directory under `parent`. `progress` hears
/// of each step. However this ends, also when `interrupted` does, nothing is left.
pub async fn run(
    only: Option<&str>,
    parent: &Path,
    progress: impl Fn(&str),
    interrupted: impl Future,
) -> Result<Report> {
    let chosen = BENCHMARKS.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
    let chosen: Vec<_> = chosen.collect();
    ensure!(!chosen.is_empty(), "the benchmarks are: {}", Vec::from_iter(names()).join(", "));
    let mut report = Report { machine: Machine::describe()?, rows: Vec::new() };
    report.machine.warning().into_iter().for_each(&progress);

    let measure = async {
        progress("starting a mesh");
        let rig = Rig::start(parent).await?;
        for (name, benchmark) in chosen {
            progress(name);
            rig.clear().await?;
            let rows = benchmark(&rig).await.with_context(|| format!("{name} failed"))?;
            report.rows.extend(rows.into_iter().map(|row| row.of(name)));
        }
        rig.stop()
    };
    tokio::select! {
        biased;
        _ = interrupted => bail!("interrupted"),
        measured = measure => measured?,
    }
    Ok(report)
}
