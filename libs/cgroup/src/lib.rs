//! Control groups, of either version, each directly below the root. Functions block.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

const ROOT: &str = "/sys/fs/cgroup";
/// Of version 1. Version 2 freezes without one.
const CONTROLLERS: [&str; 4] = ["cpu", "memory", "pids", "freezer"];
/// Counts CPU time under version 1. It may be mounted with `cpu`, apart from it, or not at all.
const ACCOUNT: &str = "cpuacct";
const PATIENCE: Duration = Duration::from_secs(30);
const CPU_PERIOD_MICROSECONDS: u64 = 100_000;

/// The controllers that sandboxes need and this machine lacks.
pub fn missing_controllers() -> Vec<&'static str> {
    match fs::read_to_string(Path::new(ROOT).join("cgroup.controllers")) {
        Ok(have) => ["cpu", "memory", "pids"]
            .into_iter()
            .filter(|needed| !have.split_whitespace().any(|name| name == *needed))
            .collect(),
        Err(_) => CONTROLLERS
            .into_iter()
            .filter(|needed| !Path::new(ROOT).join(needed).join("tasks").exists())
            .collect(),
    }
}

#[derive(Clone)]
pub struct Cgroup {
    pub name: String,
    /// Version 2, as against version 1 with a hierarchy for each controller.
    unified: bool,
}

pub struct Limits {
    pub cpus: f64,
    pub memory_bytes: u64,
    pub tasks: u64,
}

/// Thaws its cgroup when dropped.
#[must_use]
pub struct Frozen(Cgroup);

impl Drop for Frozen {
    fn drop(&mut self) {
        // This fails only if the cgroup is gone.
        self.0.set_frozen(false).ok();
    }
}

impl Cgroup {
    pub fn new(name: String) -> Self {
        Self { name, unified: Path::new(ROOT).join("cgroup.controllers").exists() }
    }

    /// Makes it if need be, sets its limits, and moves this process into it.
    pub fn enter(&self, limits: &Limits) -> io::Result<()> {
        self.limit(limits)?;
        self.doors()?.into_iter().try_for_each(|mut door| door.write_all(b"0"))
    }

    /// The files to which a process writes `0` in order to join it.
    pub fn doors(&self) -> io::Result<Vec<File>> {
        let controllers = &CONTROLLERS[..if self.unified { 1 } else { CONTROLLERS.len() }];
        let open =
            |controller| File::options().write(true).open(self.file(controller, "cgroup.procs"));
        controllers.iter().copied().chain(self.account()).map(open).collect()
    }

    /// Makes it if need be, and sets its limits.
    pub fn limit(&self, limits: &Limits) -> io::Result<()> {
        let quota = (limits.cpus * CPU_PERIOD_MICROSECONDS as f64) as u64;
        let [memory_file, cpu_file] = if self.unified {
            fs::write(Path::new(ROOT).join("cgroup.subtree_control"), "+cpu +memory +pids")?;
            ["memory.max", "cpu.max"]
        } else {
            ["memory.limit_in_bytes", "cpu.cfs_quota_us"]
        };
        let settings = [
            ("freezer", None),
            ("memory", Some((memory_file, limits.memory_bytes))),
            ("cpu", Some((cpu_file, quota))),
            ("pids", Some(("pids.max", limits.tasks))),
        ];
        for (controller, limit) in settings {
            fs::create_dir_all(self.file(controller, ""))?;
            if let Some((file, value)) = limit {
                fs::write(self.file(controller, file), value.to_string())?;
            }
        }
        self.account().map_or(Ok(()), |account| fs::create_dir_all(self.file(account, "")))
    }

    fn account(&self) -> Option<&'static str> {
        (!self.unified && Path::new(ROOT).join(ACCOUNT).join("tasks").exists()).then_some(ACCOUNT)
    }

    pub fn freeze(&self) -> io::Result<Frozen> {
        let frozen = Frozen(self.clone());
        let (file, line) =
            if self.unified { ("cgroup.events", "frozen 1") } else { ("freezer.state", "FROZEN") };
        wait("freeze", || {
            // Asked anew each time: version 1 misses a task that was busy when it was first asked.
            let state =
                self.set_frozen(true).and_then(|()| fs::read_to_string(self.file("freezer", file)));
            Ok(gone_is_none(state)?.is_none_or(|state| state.lines().any(|text| text == line)))
        })?;
        Ok(frozen)
    }

    pub fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        let (file, value) = match (self.unified, frozen) {
            (true, true) => ("cgroup.freeze", "1"),
            (true, false) => ("cgroup.freeze", "0"),
            (false, true) => ("freezer.state", "FROZEN"),
            (false, false) => ("freezer.state", "THAWED"),
        };
        fs::write(self.file("freezer", file), value)
    }

    pub fn saw_oom_kill(&self) -> bool {
        let file = if self.unified { "memory.events" } else { "memory.oom_control" };
        let events = fs::read_to_string(self.file("memory", file)).unwrap_or_default();
        events.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }

    /// The CPU time that it has used. Zero if it is gone.
    pub fn cpu_time(&self) -> Duration {
        match self.unified {
            true => Duration::from_micros(self.figure("cpu", "cpu.stat", "usage_usec ")),
            false => Duration::from_nanos(self.figure(ACCOUNT, "cpuacct.usage", "")),
        }
    }

    /// Its memory, without the cache of files that it has not lately used.
    pub fn memory_bytes(&self) -> u64 {
        let all = if self.unified { "memory.current" } else { "memory.usage_in_bytes" };
        let idle = self.figure("memory", "memory.stat", "inactive_file ");
        self.figure("memory", all, "").saturating_sub(idle)
    }

    fn figure(&self, controller: &str, file: &str, prefix: &str) -> u64 {
        let text = fs::read_to_string(self.file(controller, file)).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix(prefix)?.parse().ok()).unwrap_or(0)
    }

    pub fn members(&self) -> io::Result<Vec<Pid>> {
        let listed = gone_is_none(fs::read_to_string(self.file("freezer", "cgroup.procs")))?;
        Ok(listed
            .unwrap_or_default()
            .lines()
            .filter_map(|pid| Pid::from_raw(pid.parse().ok()?))
            .collect())
    }

    /// Returns once no process is left in it. A frozen one runs none of its own code again.
    pub fn kill(&self) -> io::Result<()> {
        wait("empty", || {
            let members = self.members()?;
            members.chunks(256).try_for_each(|some| self.signal(some))?;
            // Under version 1 a frozen process dies only once it is thawed, so that comes after
            // every one has its signal. This fails only if the cgroup is gone.
            self.set_frozen(false).ok();
            Ok(members.is_empty())
        })
    }

    /// A number may be reused at any time, and a descriptor may not: so each is opened first and
    /// signalled only if it is still a member.
    fn signal(&self, pids: &[Pid]) -> io::Result<()> {
        let open = |&pid| Some((pid, pidfd_open(pid, PidfdFlags::empty()).ok()?));
        let opened: Vec<_> = pids.iter().filter_map(open).collect();
        let members = self.members()?;
        for (_, process) in opened.iter().filter(|(pid, _)| members.contains(pid)) {
            pidfd_send_signal(process, Signal::KILL).ok();
        }
        Ok(())
    }

    pub fn remove(&self) -> io::Result<()> {
        let hierarchies = match self.unified {
            true => vec![PathBuf::from(ROOT)],
            false => {
                fs::read_dir(ROOT)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?
            }
        };
        // systemd leaves read-only directories for controllers that it cannot mount, and removing what is
        // not in those gives EROFS.
        hierarchies.iter().map(|it| it.join(&self.name)).filter(|it| it.exists()).try_for_each(
            |own| {
                wait("go", || match gone_is_none(fs::remove_dir(&own)) {
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(false),
                    removed => removed.map(|_| true),
                })
            },
        )
    }

    fn file(&self, controller: &str, file: &str) -> PathBuf {
        let hierarchy = if self.unified { "" } else { controller };
        [ROOT, hierarchy, &self.name, file].iter().collect()
    }
}

/// A cgroup's files give ENODEV when it is removed while they are open.
fn gone_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use rustix::io::Errno;
    match result {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NODEV)) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// Version 1 signals none of these changes, so this polls, quickly at first.
pub fn wait(goal: &str, mut done: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let start = Instant::now();
    while !done()? {
        if start.elapsed() > PATIENCE {
            let problem = format!("the cgroup did not {goal} in {PATIENCE:?}");
            return Err(io::Error::new(io::ErrorKind::TimedOut, problem));
        }
        thread::sleep(
            (start.elapsed() / 4).clamp(Duration::from_micros(50), Duration::from_millis(20)),
        );
    }
    Ok(())
}
