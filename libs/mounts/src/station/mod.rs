//! A station, as its agent sees it: a directory, a cgroup and a socket for orders.
//!
//! Its FUSE mount is attached only in its helper's namespace, so it goes with that process whatever
//! becomes of the agent. Helper and driver are always started and stopped together.

mod start;

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use berth_api::{Fault, Reason, limits::quote};
use berth_sys::{mount::detached, namespace, socket::ShortPath};
use rustix::{
    fs::{
        AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, fstatfs, openat2,
        statx, syncfs,
    },
    mount::{UnmountFlags, unmount},
};
use tokio::{net::UnixStream, task::spawn_blocking, time::timeout};
use uuid::Uuid;

use crate::{
    Plan, Report, Terms, driver,
    launch::{POINT, SHARED},
    plan::cgroup,
    wire::{self, Order, Request},
};

pub(crate) const MANIFEST: &str = "manifest";
const SOCKET: &str = "orders.sock";
const LOG: &str = "log";
const LOG_BYTES: u64 = 1 << 20;
const TAIL_BYTES: u64 = 4 << 10;
/// For an order, or a call to the mount. The first may wait for a large pin to be indexed.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Station {
    pub uid: Uuid,
    /// The caller may keep files of its own here.
    pub directory: PathBuf,
}

pub(crate) fn failed(cause: impl std::fmt::Display) -> Fault {
    Reason::MountFailed.because(cause)
}

/// For work that may wait on a driver. Stopping the station ends any that is left waiting.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let silent =
        |_| io::Error::new(io::ErrorKind::TimedOut, format!("it gave no answer in {PATIENCE:?}"));
    timeout(PATIENCE, spawn_blocking(work)).await.map_err(silent)??
}

/// Opens a path in a mount for reading. What a driver says is not trusted, so no link is followed.
pub(crate) fn open_in(mount: &OwnedFd, path: &str) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let path = if path.is_empty() { "." } else { path };
    Ok(openat2(
        mount,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
    )?
    .into())
}

/// A start that a crash cut off leaves a bare mount point, which would pass for an empty bucket.
fn mounted_at(point: &Path) -> io::Result<OwnedFd> {
    let found = statx(CWD, point, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    match found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        true => detached(point),
        false => Err(io::Error::other("nothing is mounted")),
    }
}

impl Station {
    /// `parent` holds a directory for each of a host's stations.
    pub fn new(parent: &Path, uid: Uuid) -> Self {
        Self { uid, directory: parent.join(uid.to_string()) }
    }

    pub fn list(parent: &Path) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(parent) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        Ok(names
            .iter()
            .filter_map(|name| Some(Self::new(parent, name.to_str()?.parse().ok()?)))
            .collect())
    }

    /// The directory that its helper can read.
    pub(crate) fn shared(&self) -> io::Result<PathBuf> {
        let shared = self.directory.join(&SHARED[1..]);
        fs::create_dir_all(&shared).map(|()| shared)
    }

    /// Where a pin's manifest must be before it starts.
    pub fn manifest(&self) -> io::Result<PathBuf> {
        Ok(self.shared()?.join(MANIFEST))
    }

    /// How it was last started.
    pub fn plan(&self) -> io::Result<Plan> {
        Plan::load(&self.directory)
    }

    /// For a driver that has the kernel mount, where it does. Such a one has no helper.
    fn point(&self) -> PathBuf {
        self.directory.join(&POINT[1..])
    }

    fn has_helper(&self) -> bool {
        self.plan().is_ok_and(|plan| driver(plan.driver()).is_none_or(|it| it.is_fuse()))
    }

    /// A new mount of it, which is attached nowhere. It blocks.
    pub fn mount(&self) -> io::Result<OwnedFd> {
        if self.has_helper() {
            return namespace::within(self.helper_namespace()?.as_fd(), || {
                mounted_at(Path::new(POINT))
            });
        }
        mounted_at(&self.point())
    }

    fn helper_namespace(&self) -> io::Result<File> {
        let pid = fs::read_to_string(self.directory.join("helper.pid"))?;
        let namespace = File::open(format!("/proc/{pid}/ns/mnt"))?;
        // Only now is it known that the number has not been given to another process.
        let members = cgroup(self.uid).members()?;
        let ours = members.iter().any(|member| member.as_raw_nonzero().to_string() == pid);
        ours.then_some(namespace).ok_or_else(|| io::Error::other("its helper has ended"))
    }

    /// Whether its driver answers. If not, the station must be started again.
    pub async fn ping(&self) -> Result<(), Fault> {
        let station = self.clone();
        let pinged = blocking(move || {
            let log = File::options().write(true).open(station.directory.join(LOG))?;
            if log.metadata()?.blocks() * 512 > LOG_BYTES {
                log.set_len(0)?;
            }
            Ok(fstatfs(station.mount()?).map(drop)?)
        });
        pinged.await.map_err(|error| self.blame(error))
    }

    pub async fn first_missing(&self, paths: Vec<String>) -> Option<String> {
        let station = self.clone();
        let look = move || {
            let mount = station.mount()?;
            let is_missing = |path: &String| {
                open_in(&mount, path).is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
            };
            Ok(paths.into_iter().find(is_missing))
        };
        blocking(look).await.ok()?
    }

    /// Gives it new terms, or the same ones again.
    pub async fn serve(&self, terms: Terms) -> Result<Report, Fault> {
        if !terms.grant.refusal.is_empty() && !self.has_helper() {
            let station = self.clone();
            blocking(move || station.stop()).await.map_err(failed)?;
        }
        self.ask(Order::Serve(terms.into())).await
    }

    pub async fn report(&self) -> Result<Report, Fault> {
        self.ask(Order::Report(())).await
    }

    /// Reports once the files that have been closed are in the bucket, or cannot be put there.
    pub async fn settle(&self) -> Result<Report, Fault> {
        if !self.has_helper() {
            let station = self.clone();
            blocking(move || Ok(syncfs(open_in(&station.mount()?, "")?)?)).await.map_err(failed)?;
        }
        self.ask(Order::Settle(())).await
    }

    async fn ask(&self, order: Order) -> Result<Report, Fault> {
        if !self.has_helper() {
            return Ok(Report::default());
        }
        let asked = async {
            let path = ShortPath::new(&self.directory, SOCKET)?;
            let mut stream = UnixStream::connect(&path).await?;
            wire::send(&mut stream, &Request { order: Some(order) }).await?;
            let report: Report = wire::receive(&mut stream).await?;
            if report.given {
                Ok(report)
            } else {
                Err(io::Error::from(io::ErrorKind::ConnectionReset))
            }
        };
        let report = timeout(PATIENCE, asked).await.unwrap_or_else(|late| Err(late.into()));
        report.map_err(|error| self.blame(error))?.checked()
    }

    /// Says why a station does not answer, as well as that is known.
    fn blame(&self, error: io::Error) -> Fault {
        let mut tail = vec![0; TAIL_BYTES as usize];
        let read = File::open(self.directory.join(LOG)).and_then(|log| {
            log.read_at(&mut tail, log.metadata()?.len().saturating_sub(TAIL_BYTES))
        });
        let log = String::from_utf8_lossy(&tail[..read.unwrap_or(0)]);
        match log.lines().map(str::trim).rfind(|line| !line.is_empty()) {
            _ if cgroup(self.uid).saw_oom_kill() => failed("its driver ran out of memory"),
            Some(last) => {
                failed(format!("its driver failed ({error}), and last said {}", quote(last)))
            }
            None => failed(format!("its driver failed: {error}")),
        }
    }

    /// Ends its processes. Every mount of it fails from then on. It blocks.
    pub fn stop(&self) -> io::Result<()> {
        while unmount(self.point(), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
        cgroup(self.uid).kill()?;
        cgroup(self.uid).remove()
    }

    /// Stops it, and removes all but its cache. It blocks.
    pub fn remove(&self) -> io::Result<()> {
        self.stop()?;
        let gone = |removed: io::Result<()>| match removed {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        };
        // By itself first, so that a bucket that is still mounted there is never emptied.
        gone(fs::remove_dir(self.point()))?;
        gone(fs::remove_dir_all(&self.directory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_directory_is_taken_for_an_empty_one() {
        assert!(Station::list(Path::new("/proc/self/missing")).unwrap().is_empty());
        assert!(Station::list(Path::new("/dev/null")).is_err());
    }
}
