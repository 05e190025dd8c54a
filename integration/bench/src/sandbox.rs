//! Creating a sandbox, running a program in it, taking its snapshot, and rolling it back.

use std::{
    cell::RefCell,
    fs,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_client::{Labels, Sandbox};

use crate::{
    program::output,
    report::{Row, Target},
    rig::{IMAGE, Rig, Setup},
    sample::{Samples, sized, timed},
};

pub const ECHO: [&str; 2] = ["echo", "!"];

/// On a host that keeps no spares.
pub async fn create_cold(rig: &Rig) -> Result<Vec<Row>> {
    let target = Some(Target::RatioAtMost(1.2));
    Ok(vec![Row::time("Cold create to first output", &create(rig).await?, target)?])
}

pub async fn create_warm(rig: &Rig) -> Result<Vec<Row>> {
    let target = Some(Target::RatioAtMost(0.15));
    Ok(vec![Row::time("Warm create to first output", &create(rig).await?, target)?])
}

/// The sandbox is then stopped, since idle ones use CPU too.
pub async fn create_to_output(rig: &Rig) -> Result<Duration> {
    rig.rest().await?;
    let start = Instant::now();
    let sandbox = rig.sandbox().await?;
    let time = rig.first_output(start, &sandbox, &ECHO, "!\n").await?;
    rig.client.stop_sandbox(&sandbox.name).await?;
    Ok(time)
}

/// The baseline is `runsc create`, `start` and `exec`, on a bundle that is ready.
async fn create(rig: &Rig) -> Result<Samples> {
    let like = rig.sandbox().await?;
    let berth = async || create_to_output(rig).await;
    let baseline = async || {
        let container = rig.container(&like)?;
        rig.rest().await?;
        let start = Instant::now();
        container.start()?;
        let time = container.first_output(start, &ECHO, "!\n")?;
        container.kill().map(|()| time)
    };
    let mut samples = Samples::default();
    samples.take(15, berth, baseline).await?;
    Ok(samples)
}

/// The baseline is a second mesh, whose host gives its sandboxes only loopback. A policy adds the
/// wait for its grant.
pub async fn create_networked(rig: &Rig) -> Result<Vec<Row>> {
    let bare = Rig::start(rig.directory.path(), Setup { network: false, ..rig.setup }).await?;
    let policy = rig.policy("egress: [{ preset: pypi }]").await?;
    let create = async |on: &Rig, policy: &str| {
        let settings = Sandbox { image: IMAGE.into(), policy: policy.into(), ..Default::default() };
        let start = Instant::now();
        let sandbox = on.client.create_sandbox(&on.name(), settings).await?;
        let time = on.first_output(start, &sandbox, &ECHO, "!\n").await?;
        let networked = on.exec(&sandbox, &["cat", "/proc/net/dev"]).await?.contains("eth0");
        ensure!(networked == on.setup.network, "a sandbox has the wrong network");
        on.client.stop_sandbox(&sandbox.name).await?;
        on.rest().await.map(|()| time)
    };
    rig.rest().await?;
    bare.rest().await?;
    let berth = async || Ok([create(rig, "").await?, create(rig, &policy).await?]);
    let baseline = async || Ok([create(&bare, "").await?; 2]);
    let [plain, bound] = Samples::take_several(sized(15, 1), berth, baseline).await?;
    bare.stop()?;
    let kind = if rig.setup.spares == 0 { "Cold" } else { "Warm" };
    Ok(vec![
        Row::time(
            &format!("{kind} create with a network"),
            &plain,
            Some(Target::RatioAtMost(1.1)),
        )?,
        Row::time("The same, with a policy", &bound, None)?,
    ])
}

/// The baseline is `runsc exec`.
pub async fn exec(rig: &Rig) -> Result<Vec<Row>> {
    let (sandbox, container) = rig.pair().await?;
    let berth = async || Ok(timed(rig.exec(&sandbox, &["true"])).await?.0);
    let baseline = async || Ok(timed(async { container.exec(&["true"]) }).await?.0);
    let mut samples = Samples::default();
    samples.take(100, berth, baseline).await?;
    Ok(vec![Row::time("Exec true", &samples, Some(Target::RatioAtMost(0.5)))?])
}

/// The baseline is `runsc pause`, `btrfs subvolume snapshot` twice, and `runsc resume`. Before each
/// sample the guest changes a file in its root and one in its workspace.
pub async fn snapshot(rig: &Rig) -> Result<Vec<Row>> {
    let (sandbox, container) = rig.pair().await?;
    let check = |trees: [PathBuf; 2], mark: &str| {
        trees.iter().try_for_each(|tree| {
            ensure!(fs::read_to_string(tree.join("mark"))? == mark, "{} is stale", tree.display());
            Ok(())
        })
    };
    let berth = async || {
        let mark = rig.mark(&sandbox).await?;
        let capture = rig.client.create_snapshot(&sandbox.name, &mark, Labels::new());
        let (time, snapshot) = timed(capture).await?;
        let saved = ["saved-roots", "saved-volumes"].map(|area| rig.tree(area, &snapshot.uid));
        // Its upload would otherwise run during the baseline's turn.
        rig.client.wait_snapshot_durable(&snapshot.name).await?;
        check(saved, &mark).map(|()| time)
    };
    let baseline = async || {
        let (mark, saved) = (rig.mark_container(&container)?, [rig.place(), rig.place()]);
        let start = Instant::now();
        output(&mut container.command("pause"))?;
        for (tree, copy) in [&container.root, &container.workspace].into_iter().zip(&saved) {
            output(Command::new("btrfs").args(["subvolume", "snapshot", "-r"]).args([tree, copy]))?;
        }
        output(&mut container.command("resume"))?;
        let time = start.elapsed();
        check(saved, &mark).map(|()| time)
    };
    let mut samples = Samples::default();
    samples.take(40, berth, baseline).await?;
    let target = Some(Target::RatioAtMost(0.6));
    Ok(vec![Row::time("Snapshot a running sandbox's files", &samples, target)?])
}

/// Until a program has printed from the old files. The baseline is `runsc kill`, `btrfs subvolume
/// snapshot` twice, `runsc run` and `runsc exec`, and never waits for the old container to go.
pub async fn roll_back(rig: &Rig) -> Result<Vec<Row>> {
    const READ: [&str; 3] = ["cat", "/mark", "/workspace/mark"];
    let (sandbox, container) = rig.pair().await?;
    let marks = [rig.mark(&sandbox).await?, rig.mark_container(&container)?];
    let snapshot = rig.client.create_snapshot(&sandbox.name, &rig.name(), Labels::new()).await?;
    let root = rig.subvolume(Some(&container.root), true)?;
    let workspace = rig.subvolume(Some(&container.workspace), true)?;

    let berth = async || {
        rig.mark(&sandbox).await?;
        rig.rest().await?;
        let start = Instant::now();
        rig.client.restore_sandbox(&sandbox.name, &snapshot.name).await?;
        rig.first_output(start, &sandbox, &READ, &marks[0].repeat(2)).await
    };
    let current = RefCell::new(container);
    let baseline = async || {
        let new = rig.successor(&current.borrow(), rig.place(), rig.place())?;
        let old = current.replace(new.clone());
        rig.mark_container(&old)?;
        rig.rest().await?;
        let start = Instant::now();
        old.kill()?;
        new.take_files(&root, &workspace)?;
        new.run()?;
        new.first_output(start, &READ, &marks[1].repeat(2))
    };
    let mut samples = Samples::default();
    samples.take(15, berth, baseline).await?;
    let target = Some(Target::RatioAtMost(0.5));
    Ok(vec![Row::time("Roll back files, to first output", &samples, target)?])
}
