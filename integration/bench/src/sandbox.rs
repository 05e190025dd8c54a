//! Creating a sandbox, running a program in it, and taking its snapshot.

use std::{
    fs,
    io::Read,
    path::PathBuf,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use berth_client::{Event, Labels, command};
use futures::TryStreamExt;

use crate::{
    report::{Row, Target},
    rig::{Rig, output},
    sample::{Samples, timed},
};

const ECHO: [&str; 2] = ["echo", "!"];

/// The baseline is `runsc create`, `start` and `exec`, on a bundle that is ready.
pub async fn create(rig: &Rig) -> Result<Vec<Row>> {
    let like = rig.sandbox().await?;
    let berth = async || {
        let start = Instant::now();
        let sandbox = rig.sandbox().await?;
        let mut echo = rig.client.exec(&sandbox.name, command(ECHO)).await?;
        let first = echo.try_next().await?;
        let time = start.elapsed();
        let heard = matches!(&first, Some(Event::Output(output)) if output.data.starts_with(b"!"));
        ensure!(heard && echo.outcome().await?.exit.code == 0, "echo gave {first:?}");
        rig.flush().map(|()| time)
    };
    let baseline = async || {
        let container = rig.container(&like)?;
        rig.flush()?;
        let (start, mut first) = (Instant::now(), [0]);
        container.start()?;
        let mut echo = container.command("exec").args(ECHO).stdout(Stdio::piped()).spawn()?;
        let read = echo.stdout.as_mut().context("echo has no output")?.read_exact(&mut first);
        let time = start.elapsed();
        ensure!(echo.wait()?.success() && read.is_ok() && first == *b"!", "echo gave {first:?}");
        rig.flush().map(|()| time)
    };
    // In batches, so that only a few sandboxes are ever alive and none is removed between samples.
    let mut samples = Samples::default();
    for batch in 0..3 {
        if batch > 0 {
            rig.clear().await?;
        }
        samples.take(7, &berth, &baseline).await?;
    }
    Ok(vec![Row::time("Create to first output", &samples, Some(Target::RatioAtMost(1.2)))?])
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
    let change = |mark: &str| format!("echo -n {mark} > /mark && echo -n {mark} > /workspace/mark");
    let check = |trees: [PathBuf; 2], mark: &str| {
        trees.iter().try_for_each(|tree| {
            ensure!(fs::read_to_string(tree.join("mark"))? == mark, "{} is stale", tree.display());
            Ok(())
        })
    };
    let berth = async || {
        let mark = rig.name();
        rig.exec(&sandbox, &["sh", "-c", &change(&mark)]).await?;
        let capture = rig.client.create_snapshot(&sandbox.name, &mark, Labels::new());
        let (time, snapshot) = timed(capture).await?;
        let saved = ["saved-roots", "saved-volumes"].map(|area| rig.tree(area, &snapshot.uid));
        check(saved, &mark).map(|()| time)
    };
    let baseline = async || {
        let (mark, saved) = (rig.name(), [rig.place(), rig.place()]);
        container.exec(&["sh", "-c", &change(&mark)])?;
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
