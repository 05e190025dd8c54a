//! Starting, waking and forking a microVM, each until a program in it has printed.

use std::{
    cell::RefCell,
    fs,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_client::{Labels, Memory, Sandbox};

use super::{
    BALLAST_MIB,
    bare::{Bare, Recipe},
    fill,
};
use crate::{
    report::Row,
    rig::Rig,
    sample::{Samples, sized, timed},
};

/// It is in memory alone, so only a guest that was brought back has it.
const MARK: &str = "/dev/mark";

/// Against a boot, and against the load of a guest that has booted.
pub async fn create(rig: &Rig) -> Result<Vec<Row>> {
    let recipe = Recipe::like(rig, &rig.sandbox().await?)?;
    let (mut booted, image) = (recipe.boot()?, rig.place());
    let mark = mark_bare(rig, &mut booted)?;
    booted.save(&image)?;
    drop(booted);

    let berth = async || {
        rig.rest().await?;
        let start = Instant::now();
        let sandbox = rig.sandbox().await?;
        let time = rig.first_output(start, &sandbox, &["echo", "!"], "!\n").await?;
        rig.client.stop_sandbox(&sandbox.name).await?;
        Ok([time; 2])
    };
    let baseline = async || {
        rig.rest().await?;
        let boot = timed(async { recipe.boot() }).await?.0;
        rig.rest().await?;
        let start = Instant::now();
        Ok([boot, answered(start, recipe.load(&image)?, &mark)?])
    };
    let [boots, loads] = Samples::take_several(sized(15, 1), berth, baseline).await?;
    let kind = if rig.setup.spares == 0 { "Cold" } else { "Warm" };
    Ok(vec![
        Row::time(&format!("{kind} create, against a boot"), &boots, None)?,
        Row::time("The same, against a load", &loads, None)?,
    ])
}

pub async fn wake(rig: &Rig) -> Result<Vec<Row>> {
    let sandbox = rig.sandbox().await?;
    let (recipe, image) = (Recipe::like(rig, &sandbox)?, rig.place());
    let mut source = recipe.boot()?;
    let marks = [mark(rig, &sandbox).await?, mark_bare(rig, &mut source)?];
    source.save(&image)?;
    drop(source);

    let berth = async || {
        rig.client.pause_sandbox(&sandbox.name).await?;
        rig.rest().await?;
        rig.first_output(Instant::now(), &sandbox, &["cat", MARK], &marks[0]).await
    };
    let baseline = async || {
        rig.rest().await?;
        let start = Instant::now();
        answered(start, recipe.load(&image)?, &marks[1])
    };
    let mut samples = Samples::default();
    samples.take(sized(15, 1), berth, baseline).await?;
    Ok(vec![Row::time("Wake to first output", &samples, None)?])
}

/// The baseline is a pause, a full snapshot, a resume, and a load in a new process.
pub async fn fork(rig: &Rig, large: bool) -> Result<Vec<Row>> {
    let (sandbox, mib) = (rig.sandbox().await?, if large { sized(BALLAST_MIB, 8) } else { 0 });
    let recipe = Recipe::like(rig, &sandbox)?;
    let source = RefCell::new(recipe.boot()?);
    rig.exec(&sandbox, &["sh", "-c", &fill(mib)]).await?;
    let filled = source.borrow_mut().ask(&format!("{}; echo $?", fill(mib)))?;
    ensure!(filled == "0", "a bare microVM has no room for {mib} MiB");

    let berth = async || {
        let (mark, name) = (mark(rig, &sandbox).await?, rig.name());
        rig.rest().await?;
        let start = Instant::now();
        let fork =
            rig.client.fork_sandbox_with(&sandbox.name, &name, 0, Labels::new(), Memory::Required);
        let child = fork.await?.sandboxes.remove(0);
        let time = rig.first_output(start, &child, &["cat", MARK], &mark).await?;
        rig.client.delete_sandbox(&child.name, true).await?;
        Ok(time)
    };
    let baseline = async || {
        let (mark, image) = (mark_bare(rig, &mut source.borrow_mut())?, rig.place());
        rig.rest().await?;
        let start = Instant::now();
        source.borrow().save(&image)?;
        let time = answered(start, recipe.load(&image)?, &mark)?;
        Ok(fs::remove_dir_all(image).map(|()| time)?)
    };
    let mut samples = Samples::default();
    samples.take(sized(9, 1), berth, baseline).await?;
    let what = if large { format!("{mib} MiB") } else { "a small guest".into() };
    Ok(vec![Row::time(&format!("Live fork of {what}"), &samples, None)?])
}

async fn mark(rig: &Rig, sandbox: &Sandbox) -> Result<String> {
    let mark = rig.name();
    rig.exec(sandbox, &["sh", "-c", &format!("echo -n {mark} > {MARK}")]).await.map(|_| mark)
}

fn mark_bare(rig: &Rig, bare: &mut Bare) -> Result<String> {
    let mark = rig.name();
    bare.ask(&format!("echo {mark} > {MARK}")).map(|_| mark)
}

fn answered(start: Instant, mut bare: Bare, mark: &str) -> Result<Duration> {
    ensure!(bare.ask(&format!("cat {MARK}"))? == mark, "a bare microVM is stale");
    Ok(start.elapsed())
}
