//! Waking a paused sandbox, and what paused ones cost their host.

use std::{cell::RefCell, collections::HashSet, fs, time::Instant};

use anyhow::{Result, ensure};
use berth_api::scheduler::v1::sandbox::State;
use berth_client::{Labels, Resources, command};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use crate::{
    memory::{self, IDLE},
    report::{Row, Target},
    rig::{HOST, Rig},
    sample::Samples,
    server::{ASK, Servers},
};

const PAUSED: usize = 1000;
/// Enough to keep a few cores busy while others wait for the disk.
const AT_ONCE: usize = 4;

/// The baseline is `runsc restore` and `runsc exec`, on a bundle that is ready. Both images are in
/// the page cache.
pub async fn wake(rig: &Rig) -> Result<Vec<Row>> {
    let Servers { sandbox, container } = Servers::start(rig, 0).await?;
    let berth = async || {
        let mark = rig.mark(&sandbox).await?;
        let paused = rig.client.pause_sandbox(&sandbox.name).await?;
        ensure!(paused.state() == State::Paused, "the sandbox is {:?}", paused.state());
        rig.rest().await?;
        rig.first_output(Instant::now(), &sandbox, &ASK, &mark).await
    };
    let current = RefCell::new(container);
    let baseline = async || {
        let (old, image) = (current.borrow().clone(), rig.place());
        let mark = rig.mark_container(&old)?;
        old.checkpoint(&image, &[])?;
        let new = rig.successor(&old, old.root.clone(), old.workspace.clone())?;
        rig.rest().await?;
        let start = Instant::now();
        new.restore(&image)?;
        let time = new.first_output(start, &ASK, &mark)?;
        current.replace(new);
        Ok(time)
    };
    let mut samples = Samples::default();
    samples.take(15, berth, baseline).await?;
    Ok(vec![Row::time("Wake to first output", &samples, Some(Target::RatioAtMost(1.0)))?])
}

/// Needs a host with no spares, where every instance is one of these sandboxes'.
pub async fn thousand(rig: &Rig) -> Result<Vec<Row>> {
    let (client, cgroups) = (&rig.client, RefCell::new(HashSet::new()));
    sleep(IDLE).await;
    let before = memory::of_service(rig, HOST, "VmRSS")?;
    let make = async |_| {
        let small = Resources { memory_bytes: 256 << 20, ..Default::default() };
        let sandbox = rig.sandbox_with(small).await?;
        let process = client.start_process(&sandbox.name, command(["sleep", "86400"])).await?;
        let instances = berth_runtime::Instance::all(&rig.host())?;
        cgroups.borrow_mut().extend(instances.iter().map(memory::cgroup));
        client.pause_sandbox(&sandbox.name).await?;
        anyhow::Ok((sandbox, process))
    };
    let made: Vec<_> =
        stream::iter(0..PAUSED).map(make).buffer_unordered(AT_ONCE).try_collect().await?;
    sleep(IDLE).await;
    let growth = memory::of_service(rig, HOST, "VmRSS")? - before;

    let all: Vec<_> = client.list_sandboxes(Labels::new()).try_collect().await?;
    let paused = all.iter().filter(|sandbox| sandbox.state() == State::Paused).count();
    ensure!(paused == PAUSED, "{paused} sandboxes are paused");
    hold_no_process(&cgroups.into_inner())?;
    let (oldest, process) = &made[0];
    client.resume_sandbox(&oldest.name).await?;
    let process = client.process(&oldest.name, &process.id).get().await?;
    ensure!(process.exit.is_none(), "a paused sandbox lost its process: {:?}", process.exit);

    let work = format!("Host agent's growth for {PAUSED} paused sandboxes");
    Ok(vec![Row::size(&work, growth, Some(Target::Under(50.0)))?])
}

/// Asks the kernel about every process, and takes no host's word for it.
fn hold_no_process(cgroups: &HashSet<String>) -> Result<()> {
    ensure!(cgroups.len() >= PAUSED, "only {} sandboxes were seen to run", cgroups.len());
    for process in fs::read_dir("/proc")? {
        let process = process?.path();
        let own = fs::read_to_string(process.join("cgroup")).unwrap_or_default();
        let held = own.split(['/', '\n']).find(|&name| cgroups.contains(name));
        // One that has ended stays listed until its parent reaps it, and has no mappings.
        let alive = || fs::read(process.join("maps")).is_ok_and(|maps| !maps.is_empty());
        ensure!(held.is_none() || !alive(), "{} is still in {held:?}", process.display());
    }
    Ok(())
}
