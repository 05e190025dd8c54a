//! Reading a bucket through data mounts, beside the same drivers under bare runsc.
//!
//! Each sample has a new driver with an empty cache, which has read one byte to show that it works.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_api::mount::v1::{Source, mount::Pinning};
use berth_client::{Mount, MountDriver, Sandbox, SandboxMount};
use berth_dev::Programs;
use berth_minio::{ACCESS_KEY, Objects};
use berth_mounts::{Job, Station};
use rustix::mount::{UnmountFlags, unmount};
use tokio::time::sleep;

use crate::{
    memory,
    report::{Row, Target},
    rig::{IMAGE, Rig},
    sample::{Samples, milliseconds, sized, timed},
    statistics::Summary,
    stores::{StandIn, vast_key},
};

pub const FAR: Duration = Duration::from_millis(20);
const DRIVERS: [MountDriver; 2] = [MountDriver::Rclone, MountDriver::S3fs];
const PATIENCE: Duration = Duration::from_secs(60);
/// The first key, which is what a new mount reads.
const FIRST: &str = "0";

/// A bucket, and a script that reads it all from the current directory and says how many bytes that was.
struct Work<'a> {
    rig: &'a Rig,
    source: Source,
    script: &'static str,
    bytes: usize,
    samples: usize,
    _distance: Option<StandIn>,
}

pub async fn small(rig: &Rig, delay: Duration) -> Result<Vec<Row>> {
    let (files, objects) = (sized(10_000, 200), bucket(rig).await?);
    let file = |number| {
        (
            format!("data/{:02}/{number:04}", number / 100),
            Vec::from_iter(rand::random_iter().take(4096)),
        )
    };
    objects.put_many((0..files).map(file)).await?;
    let script = "busybox find data -type f | busybox xargs -P 8 -n 250 cat | busybox wc -c";
    let mut work = Work::new(rig, objects, delay, script, files * 4096)?;
    if !delay.is_zero() {
        // One takes minutes.
        work.samples = 1;
    }
    work.rows(
        &format!("{files} files of 4 KiB"),
        Target::SpeedAtLeast(1.5),
        Some(Target::SpeedAtLeast(3.0)),
    )
    .await
}

pub async fn large(rig: &Rig, delay: Duration) -> Result<Vec<Row>> {
    let (mib, objects) = (sized(1024, 16), bucket(rig).await?);
    let mut data = vec![0; mib << 20];
    rand::fill(&mut data[..]);
    objects.put("data/large", data).await?;
    let script = "dd if=data/large of=/dev/null bs=1M 2>&1|busybox awk '/out/{print$1*1048576}'";
    Work::new(rig, objects, delay, script, mib << 20)?
        .rows(&format!("a file of {mib} MiB"), Target::SpeedAtLeast(1.0), None)
        .await
}

pub async fn million(rig: &Rig) -> Result<Vec<Row>> {
    let (objects, name) = (sized(1_000_000, 5000), rig.name());
    let store = StandIn::vast(objects)?;
    let source = Some(Source {
        address: "s3://vast".into(),
        endpoint: store.endpoint.clone(),
        ..Default::default()
    });
    let settings = Mount { source, pinning: Pinning::Versions.into(), ..Default::default() };
    let (pinning, mount) = timed(rig.client.create_mount(&name, settings)).await?;
    ensure!(mount.pin.is_some_and(|pin| pin.objects == objects as u64), "the pin lacks objects");
    let (mounting, sandbox) = timed(attach(rig, &name)).await?;
    let script =
        format!("cd /data; busybox ls images | busybox wc -l; cat {}", vast_key(objects - 1));
    ensure!(
        rig.exec(&sandbox, &["sh", "-c", &script]).await? == format!("{}\nx", objects / 1000),
        "it shows the wrong files"
    );

    let station = Station::list(&rig.host().join("mounts"))?
        .into_iter()
        .max_by_key(|it| it.uid)
        .context("no station")?;
    let helper = fs::read_to_string(station.directory.join("helper.pid"))?;
    let once = |time: Duration| Samples { berth: vec![milliseconds(time)], baseline: Vec::new() };
    let peak = memory::read(&format!("/proc/{helper}/status"), "VmHWM")?;
    Ok(vec![
        Row::size(
            &format!("Peak memory to mount a pin of {objects} objects"),
            peak,
            Some(Target::Under(256.0)),
        )?,
        Row::size(
            "Peak memory of the service that took it",
            memory::of_service(rig, "data-mount", "VmHWM")?,
            None,
        )?,
        Row::time("Take that pin", &once(pinning), None)?,
        Row::time("Start the first sandbox that has it", &once(mounting), None)?,
    ])
}

async fn bucket(rig: &Rig) -> Result<Objects> {
    let objects = rig.minio()?.make_bucket(&format!("bucket-{}", rig.name()), true).await?;
    objects.put(FIRST, "x").await?;
    rig.client.set_secret("key", objects.secret.clone()).await?;
    Ok(objects)
}

async fn attach(rig: &Rig, mount: &str) -> Result<Sandbox> {
    let mounts =
        vec![SandboxMount { mount: mount.into(), path: "/data".into(), ..Default::default() }];
    Ok(rig
        .client
        .create_sandbox(&rig.name(), Sandbox { image: IMAGE.into(), mounts, ..Default::default() })
        .await?)
}

impl<'a> Work<'a> {
    fn new(
        rig: &'a Rig,
        objects: Objects,
        delay: Duration,
        script: &'static str,
        bytes: usize,
    ) -> Result<Self> {
        let (mut source, store) = (objects.source, rig.minio()?.address());
        let distance = (!delay.is_zero()).then(|| StandIn::distant(store, delay)).transpose()?;
        source.endpoint = distance.as_ref().map_or(source.endpoint, |it| it.endpoint.clone());
        Ok(Self { rig, source, script, bytes, samples: sized(3, 1), _distance: distance })
    }

    async fn rows(&self, what: &str, cold: Target, warm: Option<Target>) -> Result<Vec<Row>> {
        let (mut live, mut pinned) =
            (DRIVERS.map(|_| Samples::default()), [Vec::new(), Vec::new()]);
        for _ in 0..self.samples {
            for (driver, samples) in DRIVERS.into_iter().zip(&mut live) {
                samples.berth.extend(
                    self.through_berth(Mount { driver: driver.into(), ..Default::default() }, 1)
                        .await?,
                );
                samples.baseline.push(self.bare(driver).await?);
            }
            let times = self
                .through_berth(Mount { pinning: Pinning::Versions.into(), ..Default::default() }, 2)
                .await?;
            pinned.iter_mut().zip(times).for_each(|(samples, time)| samples.push(time));
        }
        let median =
            |samples: &&Vec<f64>| Summary::of(samples).map_or(f64::MAX, |summary| summary.median);
        let sides = live.iter().flat_map(|samples| [&samples.berth, &samples.baseline]);
        let fastest =
            sides.min_by(|a, b| median(a).total_cmp(&median(b))).context("no driver ran")?;

        let of_driver = |(driver, samples)| {
            Row::time(
                &format!("Read {what}, live with {driver}"),
                samples,
                Some(Target::SpeedAtLeast(0.8)),
            )
        };
        let of_pin = |(berth, (how, target))| {
            Row::time(
                &format!("The same, pinned, {how}"),
                &Samples { berth, baseline: fastest.clone() },
                target,
            )
        };
        let pins = pinned.into_iter().zip([("cold", Some(cold)), ("from a second sandbox", warm)]);
        DRIVERS.into_iter().zip(&live).map(of_driver).chain(pins.map(of_pin)).collect()
    }

    /// The milliseconds that each of some `sandboxes` takes, one after another, on one new mount.
    async fn through_berth(&self, settings: Mount, sandboxes: usize) -> Result<Vec<f64>> {
        let (rig, name, mut times) = (self.rig, self.rig.name(), Vec::new());
        rig.client
            .create_mount(
                &name,
                Mount { source: Some(self.source.clone()), secret: "key".into(), ..settings },
            )
            .await?;
        for _ in 0..sandboxes {
            let sandbox = attach(rig, &name).await?;
            rig.rest().await?;
            let (time, said) =
                timed(rig.exec(&sandbox, &["sh", "-c", &format!("cd /data; {}", self.script)]))
                    .await?;
            times.push(self.checked(time, &said)?);
        }
        rig.clear().await.map(|()| times)
    }

    async fn bare(&self, driver: MountDriver) -> Result<f64> {
        let (rig, like) = (self.rig, self.rig.sandbox().await?);
        let mounted = Bare::start(rig, driver, &self.source).await?;
        let container = rig.container_on(&like, mounted.point.clone())?;
        rig.client.delete_sandbox(&like.name, true).await?;
        container.start()?;
        rig.rest().await?;
        let start = Instant::now();
        let said = container.exec(&["sh", "-c", self.script])?;
        let time = self.checked(start.elapsed(), &said)?;
        drop(mounted);
        rig.clear().await.map(|()| time)
    }

    fn checked(&self, time: Duration, said: &str) -> Result<f64> {
        ensure!(
            said.trim() == self.bytes.to_string(),
            "{} bytes were read, of {}",
            said.trim(),
            self.bytes
        );
        Ok(milliseconds(time))
    }
}

/// A driver with a host's options, which has the key and dials the store itself.
struct Bare {
    point: PathBuf,
    process: Child,
}

impl Bare {
    async fn start(rig: &Rig, kind: MountDriver, source: &Source) -> Result<Self> {
        let (point, cache) = (rig.directory.path().join(rig.name()), rig.subvolume(None, false)?);
        fs::create_dir(&point)?;
        let job = Job {
            endpoint: source.endpoint.clone(),
            bucket: source.address.trim_start_matches("s3://").into(),
            point: point.to_string_lossy().into(),
            cache: cache.to_string_lossy().into(),
            cache_bytes: 10 << 30,
            cache_seconds: 60,
            ..Job::default()
        };
        let programs = berth_mounts::Programs::find(
            Programs::beside_this_one()?.mount_helper(),
            &[kind],
            None,
        );
        let found = programs.of(kind).zip(berth_mounts::driver(kind));
        let (program, driver) = found
            .with_context(|| format!("{kind}, which `make setup` installs, is not on the PATH"))?;
        let (mut command, key) = (Command::new(program), rig.minio()?.secret_key());
        command.args(driver.invocation(&job).arguments).env_clear().env("PATH", "/usr/bin:/bin");
        command.arg(if kind == MountDriver::Rclone { "--allow-other" } else { "-oallow_other" });
        command
            .envs([("RCLONE_S3_ACCESS_KEY_ID", ACCESS_KEY), ("RCLONE_S3_SECRET_ACCESS_KEY", key)]);
        command.envs([("AWSACCESSKEYID", ACCESS_KEY), ("AWSSECRETACCESSKEY", key)]);
        let (unmounted, start) = (fs::metadata(&point)?.dev(), Instant::now());
        let process = command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let bare = Self { point, process };
        while fs::metadata(&bare.point)?.dev() == unmounted {
            ensure!(start.elapsed() < PATIENCE, "{kind} did not mount");
            sleep(Duration::from_millis(20)).await;
        }
        File::open(bare.point.join(FIRST))?.read_exact(&mut [0])?;
        Ok(bare)
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        unmount(&self.point, UnmountFlags::DETACH).ok();
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
