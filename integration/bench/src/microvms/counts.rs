//! Bytes and requests, which are the same on any machine, an emulated one included.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use berth_client::{Labels, Memory, Sandbox};
use walkdir::WalkDir;

use super::{BALLAST, BALLAST_MIB, fill};
use crate::{
    memory::{IDLE, of_instances},
    program::output,
    report::{Row, Target, Unit},
    rig::Rig,
    sample::Samples,
    toolbox::Toolbox,
};

const PYTHON: &str = "/usr/bin/python3";
const WHEELS: &str = "/usr/share/python-wheels";

/// By how much the pool grows. The change is 131 runs of 40 KiB, spread evenly.
pub async fn checkpoint(rig: &Rig) -> Result<Vec<Row>> {
    let change = format!(
        "for run in $(busybox seq 0 130); do
            dd if=/dev/urandom of={BALLAST} bs=40K count=1 seek=$((run * 100)) conv=notrunc status=none
        done"
    );
    let used = async || {
        rig.rest().await?;
        let space = rustix::fs::statvfs(rig.host().join("pool"))?;
        anyhow::Ok(((space.f_blocks - space.f_bfree) * space.f_frsize) as f64 / f64::from(1 << 20))
    };
    let sandbox = rig.sandbox().await?;
    let save = async |script: &str| {
        rig.exec(&sandbox, &["sh", "-ec", script]).await?;
        let before = used().await?;
        let saved =
            rig.client.create_memory_snapshot(&sandbox.name, &rig.name(), Labels::new()).await?;
        anyhow::Ok((used().await? - before, saved))
    };
    let (first, _) = save(&fill(BALLAST_MIB)).await?;
    let (second, saved) = save(&change).await?;

    let (child, sum) = (fork(rig, &saved.name, 1).await?.remove(0), ["busybox", "crc32", BALLAST]);
    ensure!(
        rig.exec(&child, &sum).await? == rig.exec(&sandbox, &sum).await?,
        "the second is not whole"
    );
    let (samples, target) =
        (Samples { berth: vec![second], baseline: vec![first] }, Target::RatioAtMost(0.05));
    Ok(vec![Row::new(
        "A second checkpoint, against the first",
        Unit::Mebibytes,
        &samples,
        Some(target),
    )?])
}

/// Their source has stopped. Each has read all of its ballast, since a page counts once it is touched.
pub async fn fork_memory(rig: &Rig) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (what, mib) in [("an empty guest", 0), ("512 MiB", BALLAST_MIB)] {
        let source = rig.sandbox().await?;
        rig.exec(&source, &["sh", "-c", &fill(mib)]).await?;
        let saved =
            rig.client.create_memory_snapshot(&source.name, &rig.name(), Labels::new()).await?;
        rig.client.stop_sandbox(&source.name).await?;

        let mut instances = Vec::new();
        let mut with_more = async |count| {
            for child in fork(rig, &saved.name, count).await? {
                rig.exec(&child, &["dd", &format!("if={BALLAST}"), "of=/dev/null", "bs=64K"])
                    .await?;
                instances.push(rig.instance_of(&child)?);
            }
            tokio::time::sleep(IDLE).await;
            anyhow::Ok(vec![of_instances(&instances)?.iter().sum()])
        };
        let samples = Samples { baseline: with_more(1).await?, berth: with_more(7).await? };
        let work = format!("Eight idle forks of {what}, against one");
        rows.push(Row::new(&work, Unit::Mebibytes, &samples, Some(Target::RatioAtMost(2.0)))?);
        rig.clear().await?;
    }
    Ok(rows)
}

/// pip installs itself in the workspace, and git is then given those files.
pub async fn round_trips(rig: &Rig) -> Result<Vec<Row>> {
    let sandbox =
        rig.client.create_sandbox(&rig.name(), python_and_git(rig)?.import().await?).await?;
    let count = async |script: &str| {
        let instance = rig.instance_of(&sandbox)?;
        let before = berth_firecracker::round_trips(&instance)?;
        rig.exec(&sandbox, &["sh", "-ec", &format!("PATH=/usr/bin:/bin; {script}")]).await?;
        anyhow::Ok(berth_firecracker::round_trips(&instance)? - before)
    };
    let install = format!(
        "python3 $(echo {WHEELS}/pip-*)/pip install -q --no-index --no-compile --prefix env {WHEELS}/pip-*"
    );
    let mut counts = vec![("pip install", count(&install).await?)];
    let entries = WalkDir::new(rig.tree("volumes", &sandbox.volume_uid)).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file()).count();
    ensure!(files > 100, "pip installed {files} files");

    count("git init -q; git add .; git -c user.name=bench -c user.email=bench@berth.test commit -qm all").await?;
    rig.client.stop_sandbox(&sandbox.name).await?;
    rig.client.start_sandbox(&sandbox.name).await?;
    for work in ["git status after a start", "git status again"] {
        counts.push((work, count(r#"changes=$(git status --short); test -z "$changes""#).await?));
    }
    let row = |(work, count): (&str, u64)| {
        let samples = Samples { berth: vec![count as f64 / files as f64], baseline: vec![] };
        Row::new(&format!("{work}, for each of {files} files"), Unit::RoundTrips, &samples, None)
    };
    counts.into_iter().map(row).collect()
}

async fn fork(rig: &Rig, source: &str, count: u32) -> Result<Vec<Sandbox>> {
    Ok(rig
        .client
        .fork_sandbox_with(source, &rig.name(), count, Labels::new(), Memory::Required)
        .await?
        .sandboxes)
}

fn python_and_git(rig: &Rig) -> Result<Toolbox<'_>> {
    let tools = Toolbox::new(rig)?;
    [PYTHON, "/usr/bin/git"].into_iter().try_for_each(|program| tools.program(program))?;
    let library =
        output(std::process::Command::new(PYTHON).args(["-c", "import os; print(os.__file__)"]))?;
    let library = Path::new(&library).parent().context("Python has no library")?;
    for entry in WalkDir::new(library).into_iter().chain(WalkDir::new(WHEELS)) {
        let path = entry?.into_path().display().to_string();
        if path.contains("/lib-dynload/") {
            tools.program(&path)?;
        } else if fs::metadata(&path).is_ok_and(|it| it.is_file()) && !path.contains("/config-") {
            tools.file(&path)?;
        }
    }
    Ok(tools)
}
