//! Forking a running server, until the children answer.
//!
//! The baseline is `runsc pause`, `checkpoint --leave-running`, `btrfs subvolume snapshot` twice and
//! `runsc resume`, then `runsc restore` and the same question. Its image is in the pool and is never
//! flushed. Before each sample the guest changes a file in its root and one in its workspace.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_client::{Labels, Memory, Sandbox};

use crate::{
    program::output,
    report::{Row, Target},
    rig::Rig,
    runsc::Container,
    sample::Samples,
    server::{ASK, Servers},
};

pub async fn small(rig: &Rig) -> Result<Vec<Row>> {
    one(rig, "a small server", 0, 11, 0.5).await
}

pub async fn large(rig: &Rig) -> Result<Vec<Row>> {
    one(rig, "512 MiB", 512, 5, 0.9).await
}

async fn one(rig: &Rig, what: &str, mib: u64, rounds: usize, most: f64) -> Result<Vec<Row>> {
    let Servers { sandbox, container } = Servers::start(rig, mib).await?;
    let berth = async || Ok([fork(rig, &sandbox, 1).await?, frozen(rig, &sandbox, mib).await?]);
    let baseline = async || by_hand(rig, &container, mib, 1, 1).await;
    let [forks, freezes] = Samples::take_several(rounds, berth, baseline).await?;
    Ok(vec![
        Row::time(&format!("Live fork of {what}"), &forks, Some(Target::RatioAtMost(most)))?,
        Row::time(&format!("Frozen to save {what}"), &freezes, None)?,
    ])
}

/// The second row's baseline saves once and restores eight times, as a careful hand would.
pub async fn eight(rig: &Rig) -> Result<Vec<Row>> {
    let Servers { sandbox, container } = Servers::start(rig, 0).await?;
    let berth = async || Ok([fork(rig, &sandbox, 8).await?; 2]);
    let baseline = async || {
        let [in_turn, _] = by_hand(rig, &container, 0, 8, 1).await?;
        let [from_one_image, _] = by_hand(rig, &container, 0, 1, 8).await?;
        Ok([in_turn, from_one_image])
    };
    let [in_turn, from_one_image] = Samples::take_several(3, berth, baseline).await?;
    Ok(vec![
        Row::time("Eight live forks", &in_turn, Some(Target::RatioAtMost(0.6)))?,
        Row::time("The same, against one checkpoint", &from_one_image, None)?,
    ])
}

async fn fork(rig: &Rig, source: &Sandbox, count: u32) -> Result<Duration> {
    let (client, name, mark) = (&rig.client, rig.name(), rig.mark(source).await?);
    rig.rest().await?;
    let start = Instant::now();
    let fork =
        client.fork_sandbox_with(&source.name, &name, count, Labels::new(), Memory::Required);
    let children = fork.await?.sandboxes;
    for child in &children {
        ensure!(rig.exec(child, &ASK).await? == mark, "{} is stale", child.name);
    }
    let time = start.elapsed();
    ensure!(children.len() == count as usize, "the fork made {} children", children.len());
    for child in children {
        client.stop_sandbox(&child.name).await?;
    }
    Ok(time)
}

/// By the host's own clock, which only a snapshot reports.
async fn frozen(rig: &Rig, source: &Sandbox, mib: u64) -> Result<Duration> {
    let mark = rig.mark(source).await?;
    rig.rest().await?;
    let snapshot = rig.client.create_memory_snapshot(&source.name, &mark, Labels::new()).await?;
    rig.client.delete_snapshot(&snapshot.name).await?;
    let memory = snapshot.memory.context("the snapshot has no memory")?;
    ensure!(memory.size_bytes >= mib << 20, "only {} bytes were saved", memory.size_bytes);
    Ok(memory.frozen.context("the snapshot has no frozen time")?.try_into()?)
}

/// Follows the recipe `saves` times in turn, with `restores` children from each image. Gives the
/// whole time, and how long the source was frozen.
async fn by_hand(
    rig: &Rig,
    source: &Container,
    mib: u64,
    saves: usize,
    restores: usize,
) -> Result<[Duration; 2]> {
    let mark = rig.mark_container(source)?;
    let mut plan = Vec::new();
    for _ in 0..saves {
        let children = (0..restores).map(|_| rig.successor(source, rig.place(), rig.place()));
        plan.push((rig.place(), children.collect::<Result<Vec<_>>>()?));
    }
    rig.rest().await?;

    let (start, mut frozen) = (Instant::now(), Duration::ZERO);
    for (image, children) in &plan {
        // Each of these two commands spends its time on starting, and acts at its end.
        output(&mut source.command("pause"))?;
        let paused = Instant::now();
        source.checkpoint(image, &["--leave-running"])?;
        children.iter().try_for_each(|child| child.take_files(&source.root, &source.workspace))?;
        output(&mut source.command("resume"))?;
        frozen += paused.elapsed();
        for child in children {
            child.restore(image)?;
            ensure!(child.exec(&ASK)? == mark, "{} is stale", child.id);
        }
    }
    let time = start.elapsed();

    for (image, children) in plan {
        children.iter().try_for_each(Container::kill)?;
        let sizes = fs::read_dir(&image)?.map(|file| Ok(file?.metadata()?.len()));
        let saved = sizes.sum::<Result<u64>>()?;
        ensure!(saved >= mib << 20, "only {saved} bytes were saved");
        fs::remove_dir_all(image)?;
    }
    Ok([time, frozen])
}
