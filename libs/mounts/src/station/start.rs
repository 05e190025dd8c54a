//! Starting a station, which is done only once a real read through its mount has succeeded.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixListener, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use berth_api::{Fault, common::v1::MountDriver};
use berth_bucket::Location;
use berth_sys::{command::reap, fuse::new_mount, namespace, socket::ShortPath};
use rustix::{
    fs::{AtFlags, CWD, Dir, StatxFlags, statx},
    mount::{MoveMountFlags, move_mount},
};

use super::{LOG, SOCKET, Station, blocking, failed, open_in};
use crate::{
    Job, Plan, Programs, Terms,
    launch::{CACHE, POINT},
    wire::Order,
};

/// Each driver has a network of its own, so all can have the same port.
const PORT: u16 = 9000;
/// What the kernel reads ahead in a pin. Its default would make eight calls of each block.
const READ_AHEAD_KIB: &str = "2048";

impl Station {
    /// Stops it first if it runs. `cache` is a directory of its own with room for `cache_bytes`,
    /// and `pin` the digest of its manifest if it has one. If this fails, it is stopped.
    pub async fn start(
        &self,
        programs: &Programs,
        terms: Terms,
        pin: &str,
        cache: PathBuf,
        cache_bytes: u64,
    ) -> Result<(), Fault> {
        let (grant, station) = (&terms.grant, self.clone());
        let kind = grant.choice.clone().unwrap_or_default().driver();
        let program =
            programs.of(kind).ok_or_else(|| failed(format!("its host does not have {kind}")))?;
        let plan = Plan::new(
            self.uid,
            grant,
            program.into(),
            cache,
            pin.into(),
            self.job(&terms, cache_bytes)?,
        );
        let prepared = plan.clone();
        let prepare = move || {
            station.stop()?;
            station.shared()?;
            File::create(station.directory.join(LOG))?;
            prepared.save(&station.directory)
        };
        blocking(prepare).await.map_err(failed)?;
        let started = match self.has_helper() {
            true => self.start_fuse(&programs.helper, &plan, terms).await,
            false => self.start_kernel(&programs.helper).await,
        };
        if started.is_err() {
            let station = self.clone();
            blocking(move || station.stop()).await.map_err(failed)?;
        }
        started
    }

    fn job(&self, terms: &Terms, cache_bytes: u64) -> Result<Job, Fault> {
        let grant = &terms.grant;
        let cache_seconds = grant.cache_ttl.map_or(0, |ttl| ttl.seconds.unsigned_abs());
        let job = Job {
            writable: grant.writable,
            cache: CACHE.into(),
            cache_bytes,
            cache_seconds,
            ..Job::default()
        };
        if let Some(system) = grant.file_system.clone() {
            let (prefix, point) =
                (system.path.trim_matches('/').into(), self.point().to_string_lossy().into());
            return Ok(Job {
                bucket: system.id,
                prefix,
                access_point: system.access_point,
                point,
                ..job
            });
        }
        let Location { bucket, prefix, .. } =
            Location::parse(&grant.source.clone().unwrap_or_default())?;
        let endpoint = format!("http://{}:{PORT}", Ipv4Addr::LOCALHOST);
        Ok(Job {
            endpoint,
            bucket,
            prefix: prefix.trim_end_matches('/').into(),
            point: POINT.into(),
            ..job
        })
    }

    async fn start_kernel(&self, launcher: &Path) -> Result<(), Fault> {
        let (station, launcher) = (self.clone(), launcher.to_owned());
        let mounted = blocking(move || {
            fs::create_dir_all(station.point())?;
            let path = env::var_os("PATH").unwrap_or_default();
            let status = station.command(&launcher, "driver")?.env("PATH", path).status()?;
            status.success().then_some(()).ok_or_else(|| io::Error::other(status.to_string()))?;
            read_something(&station.mount()?, None)
        });
        mounted.await.map_err(|error| self.blame(error))
    }

    async fn start_fuse(&self, launcher: &Path, plan: &Plan, terms: Terms) -> Result<(), Fault> {
        let made = new_mount("berth-data", plan.job.writable);
        let (device, mount) =
            made.map_err(|error| failed(format!("cannot mount with /dev/fuse: {error}")))?;
        let (served, for_driver) = match plan.driver() {
            MountDriver::Pin => {
                read_further_ahead(&mount);
                (device.into(), None)
            }
            _ => {
                let (network, listener) = blocking(private_listener).await.map_err(failed)?;
                (listener, Some((network, device)))
            }
        };
        self.start_helper(launcher, served).map_err(failed)?;
        self.serve(terms).await?;
        let sample = self.ask(Order::Check(())).await?.sample;

        let (station, launcher) = (self.clone(), launcher.to_owned());
        let mounted = blocking(move || {
            let attach =
                || Ok(move_mount(&mount, "", CWD, POINT, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?);
            namespace::within(station.helper_namespace()?.as_fd(), attach)?;
            if let Some((network, device)) = for_driver {
                let mut command = station.command(&launcher, "driver")?;
                reap(namespace::in_network(network.as_fd(), || command.stdin(device).spawn())?)?;
            }
            read_something(&station.mount()?, sample)
        });
        mounted.await.map_err(|error| self.blame(error))
    }

    fn start_helper(&self, launcher: &Path, served: OwnedFd) -> io::Result<()> {
        let path = ShortPath::new(&self.directory, SOCKET)?;
        let _ = fs::remove_file(&path);
        let orders = OwnedFd::from(UnixListener::bind(&path)?);
        let child = self.command(launcher, "helper")?.stdin(served).stdout(orders).spawn()?;
        let pid = child.id().to_string();
        reap(child)?;
        fs::write(self.directory.join("helper.pid"), pid)
    }

    fn command(&self, launcher: &Path, role: &str) -> io::Result<Command> {
        let log = File::options().append(true).open(self.directory.join(LOG))?;
        let mut command = Command::new(launcher);
        command.arg(role).arg(&self.directory).env_clear().process_group(0);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }
}

/// A network with no way out, and the one socket that listens in it.
fn private_listener() -> io::Result<(OwnedFd, OwnedFd)> {
    let network = berth_network::loopback_only()?;
    let listener =
        namespace::in_network(network.as_fd(), || TcpListener::bind((Ipv4Addr::LOCALHOST, PORT)))?;
    Ok((network, listener.into()))
}

/// It only makes reads faster, and /sys may be read-only.
fn read_further_ahead(mount: &OwnedFd) {
    if let Ok(found) =
        statx(mount, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::empty())
    {
        let setting =
            format!("/sys/class/bdi/{}:{}/read_ahead_kb", found.stx_dev_major, found.stx_dev_minor);
        let _ = fs::write(setting, READ_AHEAD_KIB);
    }
}

/// Reads the start of `sample`. If there is none, or no path names it, lists instead.
fn read_something(mount: &OwnedFd, sample: Option<String>) -> io::Result<()> {
    match sample
        .and_then(|key| open_in(mount, &key).ok())
        .filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
    {
        Some(mut file) => file.read(&mut [0]).map(drop),
        None => Ok(Dir::new(open_in(mount, "")?)?.take(3).try_for_each(|entry| entry.map(drop))?),
    }
}
