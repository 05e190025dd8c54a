//! The private mesh that benchmarks run on, and the baselines' own directory in its pool.

use std::{
    cell::Cell,
    fs::{self, File},
    io::Write,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use berth_client::{Client, Labels, Sandbox, Source, command};
use berth_dev::{DevMesh, Programs};
use berth_sys::btrfs;
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::runsc::{Container, Runsc};

const IMAGE: &str = "busybox";
const APPLETS: [&str; 6] = ["cat", "echo", "rm", "sh", "sleep", "true"];
/// Long enough for a host to finish the syncs that follow a removal.
const SETTLE: Duration = Duration::from_millis(2500);

/// Its fields are dropped in order, and each needs those below it.
pub struct Rig {
    pub client: Client,
    runsc: Runsc,
    pub mesh: DevMesh,
    pub directory: TempDir,
    /// Holds the baselines' subvolumes.
    own: PathBuf,
    tenant: PathBuf,
    image: String,
    names: Cell<u32>,
}

impl Rig {
    pub async fn start(parent: &Path) -> Result<Self> {
        let directory = std::path::absolute(parent)
            .and_then(|parent| TempDir::with_prefix_in("berth-bench-", parent))
            .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        let (mesh, log) = (directory.path().join("mesh"), directory.path().join("dev.log"));
        let said = File::create(&log)?;
        let mesh = DevMesh::start(&Programs::beside_this_one()?, &mesh, |dev| {
            // Out of Ctrl-C's reach, since the baselines must leave its pool before it stops.
            dev.process_group(0).stderr(said);
        })
        .with_context(|| fs::read_to_string(&log).unwrap_or_default().trim().to_owned())?;

        let (client, pool) = (mesh.client()?, mesh.directory.join("hosts/host-1/pool"));
        let tenant = pool.join("tenants").join(client.get_tenant("").await?.uid);
        let root = busybox(&directory.path().join("image"))?;
        let image = client.import_image(IMAGE, root, Labels::new()).await?.uid;
        let (own, runsc) = (pool.join("baselines"), Runsc::new(directory.path().join("runsc")));
        fs::create_dir(&own)?;
        Ok(Self { client, runsc, mesh, directory, own, tenant, image, names: Cell::new(0) })
    }

    /// Like dropping it, but says whether all was taken down.
    pub fn stop(mut self) -> Result<()> {
        self.runsc.delete_all()?;
        self.mesh.stop()?;
        Ok(self.directory.close()?)
    }

    /// A name that nothing has had yet.
    pub fn name(&self) -> String {
        format!("n{}", self.names.replace(self.names.get() + 1))
    }

    /// The path for a new subvolume of a baseline's.
    pub fn place(&self) -> PathBuf {
        self.own.join(self.name())
    }

    /// Where the host keeps one of the tenant's subvolumes.
    pub fn tree(&self, area: &str, uid: &str) -> PathBuf {
        self.tenant.join(area).join(uid)
    }

    /// Makes a baseline's subvolume with one ioctl: empty, or as a snapshot of `source`.
    pub fn subvolume(&self, source: Option<&Path>, read_only: bool) -> Result<PathBuf> {
        let (name, source) = (self.name(), source.map(File::open).transpose()?);
        btrfs::create(&File::open(&self.own)?, name.as_ref(), source.as_ref(), None, read_only)?;
        Ok(self.own.join(name))
    }

    /// Starts a sandbox with the default limits.
    pub async fn sandbox(&self) -> Result<Sandbox> {
        let sandbox = Sandbox { image: IMAGE.into(), ..Default::default() };
        Ok(self.client.create_sandbox(&self.name(), sandbox).await?)
    }

    /// Prepares a bare container with the image and the limits of `like`.
    pub fn container(&self, like: &Sandbox) -> Result<Container> {
        let root = self.subvolume(Some(&self.tree("images", &self.image)), false)?;
        let limits = like.resources.context("the sandbox has no limits")?;
        self.runsc.prepare(&self.name(), root, self.subvolume(None, false)?, limits)
    }

    /// A sandbox and a bare container like it, both running.
    pub async fn pair(&self) -> Result<(Sandbox, Container)> {
        let sandbox = self.sandbox().await?;
        let container = self.container(&sandbox)?;
        container.start()?;
        Ok((sandbox, container))
    }

    /// Runs a program that must succeed, and returns its output.
    pub async fn exec(&self, sandbox: &Sandbox, program: &[&str]) -> Result<String> {
        let outcome = self.client.run(&sandbox.name, command(program.iter().copied())).await?;
        let said = String::from_utf8_lossy(&outcome.stderr);
        ensure!(outcome.exit.code == 0, "{program:?} failed in a sandbox: {said}");
        Ok(String::from_utf8(outcome.stdout)?)
    }

    /// Writes out all that set-up left in memory, which a timed call would otherwise pay for.
    pub fn flush(&self) -> Result<()> {
        btrfs::sync(&File::open(&self.own)?)?;
        Ok(rustix::fs::syncfs(File::open(self.directory.path())?)?)
    }

    /// Removes all that either side has made, and waits until the pool is quiet again.
    pub async fn clear(&self) -> Result<()> {
        let (client, all) = (&self.client, Labels::new);
        self.runsc.delete_all()?;
        for sandbox in client.list_sandboxes(all()).try_collect::<Vec<_>>().await? {
            client.delete_sandbox(&sandbox.name, true).await?;
        }
        for volume in client.list_volumes(all()).try_collect::<Vec<_>>().await? {
            client.delete_volume(&volume.name).await?;
        }
        for snapshot in client.list_snapshots(all()).try_collect::<Vec<_>>().await? {
            if !snapshot.automatic {
                client.delete_snapshot(&snapshot.name).await?;
            }
        }
        for entry in fs::read_dir(&self.own)? {
            btrfs::destroy(&File::open(&self.own)?, &entry?.file_name())?;
        }
        self.flush()?;
        tokio::time::sleep(SETTLE).await;
        output(Command::new("btrfs").args(["subvolume", "sync"]).arg(&self.own))?;
        self.flush()
    }
}

fn busybox(root: &Path) -> Result<Source> {
    let bin = root.join("bin");
    fs::create_dir_all(&bin)?;
    fs::copy("/bin/busybox", bin.join("busybox")).context("busybox-static is not installed")?;
    APPLETS.iter().try_for_each(|applet| symlink("busybox", bin.join(applet)))?;
    Ok(Source::directory(root))
}

/// Runs a program of this machine that must succeed, and returns its output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.process_group(0).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{:?} failed: {}", command.get_program(), said.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// Writes a file that does not compress, and leaves it unflushed.
pub fn write_noise(path: &Path, mib: u64) -> Result<()> {
    let (mut file, mut block) = (File::create(path)?, vec![0_u8; 1 << 20]);
    rand::fill(&mut block[..]);
    Ok((0..mib).try_for_each(|_| file.write_all(&block))?)
}

pub fn check_size(path: &Path, mib: u64) -> Result<()> {
    let size = fs::metadata(path).with_context(|| path.display().to_string())?.len();
    ensure!(size == mib << 20, "{} has {size} bytes, not {mib} MiB", path.display());
    Ok(())
}
