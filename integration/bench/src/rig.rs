//! The private mesh that benchmarks run on, and the baselines' own directory in its pool.

use std::{
    cell::Cell,
    fs::{self, File},
    os::unix::{
        fs::{MetadataExt, symlink},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use berth_client::{Client, Event, Labels, Resources, Sandbox, Source, command};
use berth_dev::{DevMesh, Programs};
use berth_minio::Minio;
use berth_runtime::{Instance, Kind};
use berth_sys::btrfs;
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::{
    hosts::SECOND,
    mock::Mock,
    program::output,
    quiet,
    runsc::{Container, Runsc},
    sealed,
};

pub const HOST: &str = "host-1";
const SUBVOLUME_INODE: u64 = 256;
const MOCK_ROOTS: &str = "mock.pem";
pub const IMAGE: &str = "busybox";
const APPLETS: [&str; 9] = ["cat", "dd", "echo", "httpd", "rm", "sh", "sleep", "true", "wget"];
pub const WRITE_MARK: &str = "echo -n $0 > /mark && echo -n $0 > /workspace/mark";
/// Long enough for a host to finish the syncs that follow a removal.
const SETTLE: Duration = Duration::from_millis(2500);
pub const UPLOAD_PATIENCE: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, PartialEq)]
pub struct Setup {
    pub runtime: Kind,
    /// How many of each kind a host keeps.
    pub spares: usize,
    /// With an S3 server for its store, and a second host that is cordoned.
    pub region: bool,
    /// In a namespace with no way out, with a mock that its sandboxes may be allowed to reach.
    pub sealed: bool,
    /// Without it, sandboxes have only loopback.
    pub network: bool,
    /// Commands and file calls go into the volumes' logs.
    pub logging: bool,
    /// With an S3 server for data mounts.
    pub buckets: bool,
}

/// Its fields are dropped in order, and each needs those below it.
pub struct Rig {
    pub client: Client,
    pub admin: Client,
    runsc: Runsc,
    pub mesh: DevMesh,
    minio: Option<Minio>,
    mock: Option<Mock>,
    pub directory: TempDir,
    /// Holds the baselines' subvolumes.
    own: PathBuf,
    tenant: PathBuf,
    image: String,
    pub setup: Setup,
    names: Cell<u32>,
}

impl Rig {
    pub async fn start(parent: &Path, setup: Setup) -> Result<Self> {
        Self::start_with(parent, setup, |_| ()).await
    }

    /// `adjust` has the last word on the command `berth dev`.
    pub async fn start_with(
        parent: &Path,
        setup: Setup,
        adjust: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let Setup { runtime, spares, region, sealed, network, logging, buckets } = setup;
        let directory = std::path::absolute(parent)
            .and_then(|parent| TempDir::with_prefix_in("berth-bench-", parent))
            .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        let (mesh, log) = (directory.path().join("mesh"), directory.path().join("dev.log"));
        let said = File::create(&log)?;
        let minio =
            (region || buckets).then(|| Minio::start(directory.path().join("s3"))).transpose()?;
        let roots = directory.path().join(MOCK_ROOTS);
        let mock = sealed.then(|| Mock::new(&roots)).transpose()?;
        let objects = mesh.join("objects");
        let mesh = DevMesh::start(&Programs::beside_this_one()?, &mesh, |dev| {
            // Out of Ctrl-C's reach, since the baselines must leave its pool before it stops.
            dev.process_group(0).stderr(said).env("BERTH_WARM_SANDBOXES", spares.to_string());
            // Never the shell's store, and no uploads on a timer in the middle of a sample.
            dev.env("BERTH_OBJECT_STORE", objects).env("BERTH_DURABLE_INTERVAL", "0");
            dev.envs(
                ["BERTH_RUNTIMES", "BERTH_DEFAULT_RUNTIME"].map(|name| (name, runtime.to_string())),
            );
            dev.env("BERTH_NETWORK", network.to_string())
                .env("BERTH_LOG_CALLS", logging.to_string());
            if sealed {
                dev.env("BERTH_EGRESS_ALLOW_PRIVATE", format!("{}/32", sealed::ADDRESS));
                dev.env("SSL_CERT_FILE", roots);
            }
            if buckets {
                dev.env("BERTH_EGRESS_ALLOW_PRIVATE", "127.0.0.1/32")
                    .env("BERTH_MOUNT_LINGER", "0s");
            } else if let Some(minio) = &minio {
                dev.args(["--hosts", "2"]).envs(minio.variables());
            }
            adjust(dev);
        })
        .with_context(|| fs::read_to_string(&log).unwrap_or_default().trim().to_owned())?;

        let (client, pool) = (mesh.client()?, mesh.directory.join("hosts/host-1/pool"));
        let admin = client.with_token(&mesh.manifest.admin_token)?;
        if region {
            admin.cordon_host(SECOND).await?;
        }
        let tenant = pool.join("tenants").join(client.get_tenant("").await?.uid);
        let root = busybox(&directory.path().join(IMAGE))?;
        let image = client.import_image(IMAGE, root, Labels::new()).await?.uid;
        client.wait_image_with(IMAGE, Some(UPLOAD_PATIENCE)).await?;
        let (own, runsc) = (pool.join("baselines"), Runsc::new(directory.path().join("runsc")));
        fs::create_dir(&own)?;
        let names = Cell::new(0);
        Ok(Self {
            client,
            admin,
            runsc,
            mesh,
            minio,
            mock,
            directory,
            own,
            tenant,
            image,
            setup,
            names,
        })
    }

    pub fn minio(&self) -> Result<&Minio> {
        self.minio.as_ref().context("this mesh has no S3 server")
    }

    pub fn mock(&self) -> Result<&Mock> {
        self.mock.as_ref().context("this mesh is not sealed")
    }

    /// The certificate that the mock's is signed with.
    pub fn mock_roots(&self) -> PathBuf {
        self.directory.path().join(MOCK_ROOTS)
    }

    /// The directory that its image was made of.
    pub fn image_root(&self) -> PathBuf {
        self.directory.path().join(IMAGE)
    }

    /// Makes a policy of all of a file but its name, and returns that.
    pub async fn policy(&self, rules: &str) -> Result<String> {
        Ok(self.client.apply_policy(format!("name: {}\n{rules}", self.name())).await?.name)
    }

    /// Runs statements in the mesh's database.
    pub fn sql(&self, statements: &str) -> Result<()> {
        let mut psql = Command::new("psql");
        output(psql.arg(self.mesh.manifest.database_url()).args(["-Xqc", statements])).map(drop)
    }

    /// Like dropping it, but says whether all was taken down.
    pub fn stop(mut self) -> Result<()> {
        self.runsc.delete_all()?;
        self.mesh.stop()?;
        self.minio = None;
        Ok(self.directory.close()?)
    }

    /// A name that nothing has had yet.
    pub fn name(&self) -> String {
        format!("n{}", self.names.replace(self.names.get() + 1))
    }

    /// The path for a new subvolume or directory of a baseline's.
    pub fn place(&self) -> PathBuf {
        self.own.join(self.name())
    }

    /// Where the host keeps all its state.
    pub fn host(&self) -> PathBuf {
        self.mesh.directory.join("hosts").join(HOST)
    }

    /// Where the host keeps one of the tenant's subvolumes.
    pub fn tree(&self, area: &str, uid: &str) -> PathBuf {
        self.tenant.join(area).join(uid)
    }

    /// The latest instance of a sandbox that runs.
    pub fn instance_of(&self, sandbox: &Sandbox) -> Result<Instance> {
        let own = Instance::all(&self.host())?.into_iter().filter(|instance| {
            let record = fs::read_to_string(instance.directory.join("run.v1.json"));
            record.is_ok_and(|record| record.contains(&sandbox.uid))
        });
        own.max_by_key(|instance| instance.uid).context("the sandbox has no instance")
    }

    /// Makes a baseline's subvolume with one ioctl: empty, or as a snapshot of `source`.
    pub fn subvolume(&self, source: Option<&Path>, read_only: bool) -> Result<PathBuf> {
        let (name, source) = (self.name(), source.map(File::open).transpose()?);
        btrfs::create(&File::open(&self.own)?, name.as_ref(), source.as_ref(), None, read_only)?;
        Ok(self.own.join(name))
    }

    /// Starts a sandbox with the default limits.
    pub async fn sandbox(&self) -> Result<Sandbox> {
        self.sandbox_with(Resources::default()).await
    }

    pub async fn sandbox_with(&self, limits: Resources) -> Result<Sandbox> {
        let sandbox =
            Sandbox { image: IMAGE.into(), resources: Some(limits), ..Default::default() };
        Ok(self.client.create_sandbox(&self.name(), sandbox).await?)
    }

    /// Prepares a bare container with the image and the limits of `like`, which only sleeps.
    pub fn container(&self, like: &Sandbox) -> Result<Container> {
        self.container_of(like, &["sleep", "86400"])
    }

    pub fn container_of(&self, like: &Sandbox, program: &[&str]) -> Result<Container> {
        self.container_with(&self.image, like, program, self.subvolume(None, false)?)
    }

    /// Its workspace is `mount`, which is not cached, since it may change underneath.
    pub fn container_on(&self, like: &Sandbox, mount: PathBuf) -> Result<Container> {
        self.container_with(&self.image, like, &["sleep", "86400"], mount)?.uncached()
    }

    /// `image` is a uid.
    pub fn container_with(
        &self,
        image: &str,
        like: &Sandbox,
        program: &[&str],
        workspace: PathBuf,
    ) -> Result<Container> {
        let root = self.subvolume(Some(&self.tree("images", image)), false)?;
        fs::create_dir_all(root.join("workspace"))?;
        let limits = like.resources.context("the sandbox has no limits")?.into();
        let program = program.iter().map(|&word| word.into()).collect();
        self.runsc.prepare(&self.name(), root, workspace, limits, program)
    }

    /// Prepares a container like `old`, on files that need not exist yet.
    pub fn successor(
        &self,
        old: &Container,
        root: PathBuf,
        workspace: PathBuf,
    ) -> Result<Container> {
        self.runsc.prepare(&self.name(), root, workspace, old.limits, old.program.clone())
    }

    /// A sandbox and a bare container like it, both running.
    pub async fn pair(&self) -> Result<(Sandbox, Container)> {
        let sandbox = self.sandbox().await?;
        let container = self.container(&sandbox)?;
        container.start()?;
        self.rest().await?;
        Ok((sandbox, container))
    }

    /// Runs a program that must succeed, and returns its output.
    pub async fn exec(&self, sandbox: &Sandbox, program: &[&str]) -> Result<String> {
        let outcome = self.client.run(&sandbox.name, command(program.iter().copied())).await?;
        let said = String::from_utf8_lossy(&outcome.stderr);
        ensure!(outcome.exit.code == 0, "{program:?} failed in a sandbox: {said}");
        Ok(String::from_utf8(outcome.stdout)?)
    }

    /// Runs a program that must print `expected`. Gives the time from `start` to its first byte.
    pub async fn first_output(
        &self,
        start: Instant,
        sandbox: &Sandbox,
        program: &[&str],
        expected: &str,
    ) -> Result<Duration> {
        let mut exec = self.client.exec(&sandbox.name, command(program.iter().copied())).await?;
        let first = exec.try_next().await?;
        let time = start.elapsed();
        let Some(Event::Output(first)) = first else { bail!("{program:?} gave {first:?}") };
        let rest = exec.outcome().await?;
        let said = [&first.data[..], &rest.stdout].concat();
        let right = rest.exit.code == 0 && said == expected.as_bytes();
        ensure!(right, "{program:?} gave \"{}\" in a sandbox", said.escape_ascii());
        Ok(time)
    }

    /// Has the guest write a new name to `/mark` and `/workspace/mark`, and returns it.
    pub async fn mark(&self, sandbox: &Sandbox) -> Result<String> {
        let mark = self.name();
        self.exec(sandbox, &["sh", "-c", WRITE_MARK, &mark]).await.map(|_| mark)
    }

    pub fn mark_container(&self, container: &Container) -> Result<String> {
        let mark = self.name();
        container.exec(&["sh", "-c", WRITE_MARK, &mark]).map(|_| mark)
    }

    /// Waits until snapshots are uploaded, the host's spares are refilled, the pool is flushed and
    /// the machine is quiet.
    pub async fn rest(&self) -> Result<()> {
        let mut snapshots = self.client.list_snapshots(Labels::new());
        while let Some(snapshot) = snapshots.try_next().await? {
            if !snapshot.automatic {
                self.client.wait_snapshot_with(&snapshot.name, true, Some(UPLOAD_PATIENCE)).await?;
            }
        }
        self.calm().await
    }

    /// The same, but for the uploads.
    pub async fn calm(&self) -> Result<()> {
        quiet::refilled(&self.host(), self.setup.spares).await?;
        self.flush()?;
        quiet::machine().await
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
            let entry = entry?;
            match entry.metadata()?.ino() {
                SUBVOLUME_INODE => btrfs::destroy(&File::open(&self.own)?, &entry.file_name())?,
                _ => fs::remove_dir_all(entry.path())?,
            }
        }
        self.flush()?;
        tokio::time::sleep(SETTLE).await;
        output(Command::new("btrfs").args(["subvolume", "sync"]).arg(&self.own))?;
        self.rest().await
    }
}

pub fn busybox(root: &Path) -> Result<Source> {
    let bin = root.join("bin");
    fs::create_dir_all(&bin)?;
    fs::copy("/bin/busybox", bin.join("busybox")).context("busybox-static is not installed")?;
    APPLETS.iter().try_for_each(|applet| symlink("busybox", bin.join(applet)))?;
    Ok(Source::directory(root))
}
