//! Moving a running sandbox, by draining its host.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_client::{Labels, Sandbox};

use crate::{
    dependencies::{Dependencies, digest},
    durable::save,
    hosts::SECOND,
    report::{Row, Target},
    rig::{HOST, Rig},
    sample::Samples,
};

/// Only a move with its processes keeps /tmp.
const READ: [&str; 4] = ["cat", "/mark", "/workspace/mark", "/tmp/mark"];

/// The sandbox is a fork of a snapshot of the dependency tree, with a few small changes. The target
/// holds that snapshot, and for the baseline it is empty. Both count until a program prints there.
pub async fn drain(rig: &Rig) -> Result<Vec<Row>> {
    let (client, original) = (&rig.client, rig.sandbox().await?);
    let files = rig.tree("volumes", &original.volume_uid).join("tree");
    let (tree, expected) = (Dependencies::copy_to(&files)?, digest(&files)?);
    let parent = save(client, &original.name, &rig.name()).await?;
    client.delete_sandbox(&original.name, true).await?;

    let fork = async || -> Result<Sandbox> {
        let mut forked = client.fork_sandbox(&parent.name, &rig.name(), 1, Labels::new()).await?;
        forked.sandboxes.pop().context("the fork made no sandbox")
    };
    let drain = async |holds_parent: bool| -> Result<Duration> {
        rig.empty_second_host().await?;
        if holds_parent {
            let sibling = fork().await?;
            rig.second_volume(&sibling.volume_uid).await?;
            client.delete_sandbox(&sibling.name, true).await?;
        }
        rig.place_on(HOST).await?;
        let sandbox = fork().await?;
        ensure!(sandbox.host == HOST, "the sandbox began on {}", sandbox.host);
        let mark = rig.mark(&sandbox).await?;
        rig.exec(&sandbox, &["sh", "-c", "cat /mark > /tmp/mark"]).await?;
        rig.admin.uncordon_host(SECOND).await?;
        rustix::fs::syncfs(std::fs::File::open(rig.second_pool())?)?;
        rig.rest().await?;

        let start = Instant::now();
        rig.admin.drain_host(HOST).await?;
        let time = rig.first_output(start, &sandbox, &READ, &mark.repeat(3)).await?;
        let moved = rig.second_volume(&sandbox.volume_uid).await?.join("tree");
        ensure!(digest(&moved)? == expected, "the files moved wrong");
        client.delete_sandbox(&sandbox.name, true).await?;
        Ok(time)
    };
    let mut samples = Samples::default();
    samples.take(3, async || drain(true).await, async || drain(false).await).await?;
    let work = format!("Move {} to a host with their parent", tree.describe());
    Ok(vec![Row::time(&work, &samples, Some(Target::SpeedAtLeast(10.0)))?])
}
