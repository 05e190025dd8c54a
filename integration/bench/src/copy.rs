//! Copying 1 GiB between a local file and a workspace: by `berth cp`, and by a pipe between a local
//! `cat` and one under `runsc exec`. Sources are in the page cache, and every target is new.

use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_api::name::id_of;
use berth_client::Sandbox;
use berth_dev::Programs;

use crate::{
    files::{check_size, write_noise},
    memory,
    program::output,
    report::{Row, Target},
    rig::Rig,
    runsc::Container,
    sample::Samples,
};

const MIB: u64 = 1024;
const ROUNDS: usize = 3;
const TARGET: Option<Target> = Some(Target::SpeedAtLeast(0.7));

pub async fn inward(rig: &Rig) -> Result<Vec<Row>> {
    let (ends, mut samples) = (Ends::new(rig).await?, Samples::default());
    samples.take(ROUNDS, async || ends.berth_in().await, async || ends.pipe_in()).await?;
    Ok(vec![Row::time("Copy 1 GiB in", &samples, TARGET)?])
}

pub async fn outward(rig: &Rig) -> Result<Vec<Row>> {
    let (ends, mut samples) = (Ends::new(rig).await?, Samples::default());
    ends.berth_in().await?;
    ends.pipe_in()?;
    samples.take(ROUNDS, async || ends.berth_out().await, async || ends.pipe_out()).await?;
    Ok(vec![Row::time("Copy 1 GiB out", &samples, TARGET)?])
}

/// The most that each service has held since the mesh started, after a copy each way.
pub async fn peak_memory(rig: &Rig) -> Result<Vec<Row>> {
    let ends = Ends::new(rig).await?;
    ends.berth_in().await?;
    ends.berth_out().await?;
    memory::of_each_service(rig, "Peak memory", "VmHWM", None)
}

struct Ends<'a> {
    rig: &'a Rig,
    sandbox: Sandbox,
    container: Container,
    local: PathBuf,
    /// The sandbox's file, as `berth cp` names it.
    remote: PathBuf,
}

impl<'a> Ends<'a> {
    async fn new(rig: &'a Rig) -> Result<Self> {
        let ((sandbox, container), local) = (rig.pair().await?, rig.directory.path().join("data"));
        write_noise(&local, MIB)?;
        let remote = format!("{}:/workspace/data", id_of(&sandbox.name)).into();
        Ok(Self { rig, sandbox, container, local, remote })
    }

    async fn berth_in(&self) -> Result<Duration> {
        self.rig.exec(&self.sandbox, &["rm", "-f", "data"]).await?;
        let target = self.rig.tree("volumes", &self.sandbox.volume_uid).join("data");
        self.measure(&target, || self.berth_cp(&self.local, &self.remote))
    }

    async fn berth_out(&self) -> Result<Duration> {
        // Gives an interruption its chance, as all else here blocks.
        tokio::task::yield_now().await;
        fs::remove_file(&self.local)?;
        self.measure(&self.local, || self.berth_cp(&self.remote, &self.local))
    }

    fn pipe_in(&self) -> Result<Duration> {
        self.container.exec(&["rm", "-f", "data"])?;
        let (mut from, mut to) = (Command::new("cat"), self.container.command("exec"));
        from.arg(&self.local);
        to.args(["sh", "-c", "exec cat > data"]);
        self.measure(&self.container.workspace.join("data"), || pipe(from, to))
    }

    fn pipe_out(&self) -> Result<Duration> {
        fs::remove_file(&self.local)?;
        let (mut from, mut to) = (self.container.command("exec"), Command::new("cat"));
        from.args(["cat", "data"]);
        to.stdout(File::create(&self.local)?);
        self.measure(&self.local, || pipe(from, to))
    }

    fn measure(&self, target: &Path, copy: impl FnOnce() -> Result<()>) -> Result<Duration> {
        self.rig.flush()?;
        let start = Instant::now();
        copy()?;
        let time = start.elapsed();
        check_size(target, MIB).map(|()| time)
    }

    fn berth_cp(&self, source: &Path, target: &Path) -> Result<()> {
        let manifest = &self.rig.mesh.manifest;
        let mut berth = Command::new(Programs::beside_this_one()?.berth());
        berth.env("BERTH_ENDPOINT", manifest.url("gateway")).env("BERTH_TOKEN", &manifest.token);
        output(berth.env_remove("BERTH_PROFILE").arg("cp").args([source, target])).map(drop)
    }
}

fn pipe(mut from: Command, mut to: Command) -> Result<()> {
    let (reader, writer) = io::pipe()?;
    let (sender, receiver) =
        (from.process_group(0).stdout(writer).spawn(), to.process_group(0).stdin(reader).spawn());
    // They hold the pipe's ends open.
    drop((from, to));
    let statuses = [sender?.wait()?, receiver?.wait()?];
    ensure!(statuses.iter().all(|status| status.success()), "the pipe failed: {statuses:?}");
    Ok(())
}
