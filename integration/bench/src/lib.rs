//! `berth bench`: times Berth through its gateway, beside the same work done without it.
//!
//! Both sides of a row run on one private mesh's pool, turn by turn, and each checks what it made.
//! Setting up, checking and cleaning up are never timed. What Berth does in the background after a
//! timed call is left to disturb the next sample, unless the call uses up a spare. Then both sides
//! begin each sample with the spares refilled and the machine quiet.

mod copy;
mod dependencies;
mod diff;
mod direct;
mod docker;
mod durable;
mod egress;
mod files;
mod fleet;
mod fork;
mod history;
mod hosts;
mod live;
mod memory;
mod microvms;
mod mitmproxy;
mod mock;
mod mounts;
mod moving;
mod neighbour;
mod pause;
mod placement;
mod program;
mod python;
mod quiet;
mod regions;
mod report;
mod repository;
mod restic;
mod rig;
mod runs;
mod runsc;
mod sample;
mod sandbox;
mod scale;
mod scoped;
mod sealed;
mod server;
mod statistics;
mod stores;
mod telemetry;
mod toolbox;

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use berth_runtime::Kind;
use futures::{FutureExt, future::LocalBoxFuture};

pub use self::report::Report;
use self::{
    report::{Machine, Row},
    rig::{Rig, Setup},
};

type Benchmark = fn(&Rig) -> LocalBoxFuture<Result<Vec<Row>>>;
type Check = fn() -> Result<()>;

/// With as many spares as by default, or none.
const WARM: Setup = Setup {
    runtime: Kind::Gvisor,
    spares: 4,
    region: false,
    sealed: false,
    network: true,
    logging: true,
    buckets: false,
};
const COLD: Setup = Setup { spares: 0, ..WARM };
const REGION: Setup = Setup { region: true, ..COLD };
const BUCKETS: Setup = Setup { buckets: true, ..COLD };
const SEALED: Setup = Setup { sealed: true, ..COLD };
/// One spare, since two meshes' worth of idle ones would keep the machine from ever being quiet.
const PAIRED: Setup = Setup { spares: 1, ..COLD };
const SEALED_WARM: Setup = Setup { sealed: true, ..PAIRED };
const WARM_MICROVMS: Setup = Setup { runtime: Kind::Firecracker, ..WARM };
const MICROVMS: Setup = Setup { spares: 0, ..WARM_MICROVMS };

/// Neighbours with the same set-up share a mesh, unless it is a region, whose hosts they change,
/// or sealed.
const BENCHMARKS: &[(&str, Setup, Benchmark)] = &[
    ("create", COLD, |rig| sandbox::create_cold(rig).boxed_local()),
    ("docker-create", COLD, |rig| docker::create(rig).boxed_local()),
    ("logging", COLD, |rig| runs::logging(rig).boxed_local()),
    ("events", COLD, |rig| runs::million(rig).boxed_local()),
    ("replicate", COLD, |rig| regions::replicate(rig).boxed_local()),
    ("telemetry", COLD, |rig| telemetry::exec_rate(rig).boxed_local()),
    ("scale", COLD, |rig| scale::hundred_thousand(rig).boxed_local()),
    ("paused-memory", COLD, |rig| pause::thousand(rig).boxed_local()),
    ("many-snapshots", PAIRED, |rig| history::snapshots(rig).boxed_local()),
    ("many-generations", PAIRED, |rig| history::generations(rig).boxed_local()),
    ("fork-small", WARM, |rig| fork::small(rig).boxed_local()),
    ("fork-large", WARM, |rig| fork::large(rig).boxed_local()),
    ("fork-dirty", WARM, |rig| fork::dirty(rig).boxed_local()),
    ("create-warm", WARM, |rig| sandbox::create_warm(rig).boxed_local()),
    ("docker-create-warm", WARM, |rig| docker::create(rig).boxed_local()),
    ("docker-fork", WARM, |rig| docker::fork(rig).boxed_local()),
    ("exec", WARM, |rig| sandbox::exec(rig).boxed_local()),
    ("neighbour", WARM, |rig| neighbour::exec(rig).boxed_local()),
    ("repository", WARM, |rig| repository::work(rig).boxed_local()),
    ("snapshot", WARM, |rig| sandbox::snapshot(rig).boxed_local()),
    ("sandbox-memory", WARM, |rig| memory::sandboxes(rig).boxed_local()),
    ("copy-in", WARM, |rig| copy::inward(rig).boxed_local()),
    ("copy-out", WARM, |rig| copy::outward(rig).boxed_local()),
    ("copy-memory", WARM, |rig| copy::peak_memory(rig).boxed_local()),
    ("roll-back", WARM, |rig| sandbox::roll_back(rig).boxed_local()),
    ("wake", WARM, |rig| pause::wake(rig).boxed_local()),
    ("live-small", WARM, |rig| live::small(rig).boxed_local()),
    ("live-eight", WARM, |rig| live::eight(rig).boxed_local()),
    ("live-large", WARM, |rig| live::large(rig).boxed_local()),
    ("fork-many", WARM, |rig| fork::many(rig).boxed_local()),
    ("python-exec", WARM, |rig| python::sdk::exec(rig).boxed_local()),
    ("python-copy", WARM, |rig| python::sdk::copy(rig).boxed_local()),
    ("python-graph", WARM, |rig| python::graph::step(rig).boxed_local()),
    // Last on its mesh, so that it sees whatever the others made the services keep.
    ("service-memory", WARM, |rig| memory::services(rig).boxed_local()),
    ("download", SEALED, |rig| egress::download(rig).boxed_local()),
    ("inject", SEALED, |rig| egress::inject(rig).boxed_local()),
    ("create-network", SEALED, |rig| sandbox::create_networked(rig).boxed_local()),
    ("create-network-warm", SEALED_WARM, |rig| sandbox::create_networked(rig).boxed_local()),
    ("scoped-build", SEALED, |rig| scoped::build(rig).boxed_local()),
    ("proxy-memory", SEALED, |rig| egress::idle_memory(rig, false).boxed_local()),
    ("proxy-memory-opened", SEALED, |rig| egress::idle_memory(rig, true).boxed_local()),
    ("pin-memory", BUCKETS, |rig| mounts::million(rig).boxed_local()),
    ("mount-small", BUCKETS, |rig| mounts::small(rig, Duration::ZERO).boxed_local()),
    ("mount-large", BUCKETS, |rig| mounts::large(rig, Duration::ZERO).boxed_local()),
    ("mount-small-far", BUCKETS, |rig| mounts::small(rig, mounts::FAR).boxed_local()),
    ("mount-large-far", BUCKETS, |rig| mounts::large(rig, mounts::FAR).boxed_local()),
    ("upload", REGION, |rig| durable::upload(rig).boxed_local()),
    ("restore", REGION, |rig| durable::restore(rig).boxed_local()),
    ("upload-changed", REGION, |rig| durable::upload_changed(rig).boxed_local()),
    ("diff", REGION, |rig| diff::five_files(rig).boxed_local()),
    ("merge", REGION, |rig| runs::merge(rig).boxed_local()),
    ("session", REGION, |rig| runs::begin(rig).boxed_local()),
    ("move", REGION, |rig| moving::drain(rig).boxed_local()),
    ("placement", REGION, |rig| placement::thousand(rig).boxed_local()),
    ("durable-memory", REGION, |rig| memory::transfers(rig).boxed_local()),
    ("create", MICROVMS, |rig| microvms::times::create(rig).boxed_local()),
    ("checkpoint", MICROVMS, |rig| microvms::counts::checkpoint(rig).boxed_local()),
    ("fork-memory", MICROVMS, |rig| microvms::counts::fork_memory(rig).boxed_local()),
    ("round-trips", MICROVMS, |rig| microvms::counts::round_trips(rig).boxed_local()),
    ("create-warm", WARM_MICROVMS, |rig| microvms::times::create(rig).boxed_local()),
    ("wake", WARM_MICROVMS, |rig| microvms::times::wake(rig).boxed_local()),
    ("live-small", WARM_MICROVMS, |rig| microvms::times::fork(rig, false).boxed_local()),
    ("live-large", WARM_MICROVMS, |rig| microvms::times::fork(rig, true).boxed_local()),
];
/// They take many minutes, so they run only when they are named.
const SLOW: [&str; 5] =
    ["many-snapshots", "paused-memory", "durable-memory", "mount-small", "mount-small-far"];
/// They need something that the machine may lack, which must not end a whole run.
const NEEDS: [(&str, Check); 7] = [
    ("docker-create", docker::check),
    ("docker-create-warm", docker::check),
    ("docker-fork", docker::check),
    ("inject", mitmproxy::check),
    ("python-exec", python::sdk::check),
    ("python-copy", python::sdk::check),
    ("python-graph", python::graph::check),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    BTreeSet::from_iter(BENCHMARKS.iter().map(|(name, ..)| *name)).into_iter()
}

/// Runs `only` some benchmarks, or all but the slow ones, on meshes in directories under `parent`.
/// `progress` hears of each step. However this ends, also when `interrupted` does, nothing is left.
pub async fn run(
    runtime: Kind,
    only: &[String],
    parent: &Path,
    progress: impl Fn(&str),
    interrupted: impl Future,
) -> Result<Report> {
    let wanted = |name| match only {
        [] => !SLOW.contains(&name),
        _ => only.iter().any(|only| only == name),
    };
    let mut chosen =
        Vec::from_iter(BENCHMARKS.iter().filter(|(_, setup, _)| setup.runtime == runtime));
    let known = Vec::from_iter(chosen.iter().map(|(name, ..)| *name));
    ensure!(
        only.iter().all(|name| known.contains(&name.as_str())),
        "the benchmarks for {runtime} are: {}",
        known.join(", ")
    );
    chosen.retain(|(name, ..)| wanted(*name));

    let mut report = Report {
        machine: Machine::describe(runtime)?,
        rows: Vec::new(),
        skipped: Vec::new(),
        cut_short: None,
    };
    for (needy, check) in NEEDS {
        if chosen.iter().any(|(name, ..)| *name == needy)
            && let Err(missing) = check()
        {
            ensure!(only.is_empty(), missing);
            report.skipped.push(format!("{needy} was skipped: {missing}"));
            chosen.retain(|(name, ..)| *name != needy);
        }
    }
    report.skipped.iter().for_each(|note| progress(note));
    report.machine.warnings().for_each(&progress);

    let measure = async {
        let shared = |one: &Setup, next: &Setup| one == next && !one.region && !one.sealed;
        for group in chosen.chunk_by(|(_, one, _), (_, next, _)| shared(one, next)) {
            if let &[&(name, setup @ Setup { sealed: true, .. }, benchmark)] = group {
                progress(name);
                let parent = parent.to_owned();
                let rows = sealed::run(async move || {
                    let rig = Rig::start(&parent, setup).await?;
                    let rows = benchmark(&rig).await.with_context(|| format!("{name} failed"))?;
                    rig.stop().map(|()| rows)
                });
                report.rows.extend(rows.await?.into_iter().map(|row| row.of(name)));
                continue;
            }
            progress("starting a mesh");
            let rig = Rig::start(parent, group[0].1).await?;
            for (name, _, benchmark) in group {
                progress(name);
                rig.clear().await?;
                let rows = benchmark(&rig).await.with_context(|| format!("{name} failed"))?;
                report.rows.extend(rows.into_iter().map(|row| row.of(name)));
            }
            rig.stop()?;
        }
        anyhow::Ok(())
    };
    let ended = tokio::select! {
        biased;
        _ = interrupted => Err(anyhow!("interrupted")),
        measured = measure => measured,
    };
    match ended {
        Err(error) if report.rows.is_empty() => Err(error),
        ended => Ok(Report { cut_short: ended.err(), ..report }),
    }
}
