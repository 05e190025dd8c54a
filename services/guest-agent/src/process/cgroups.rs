//! The limit on processes, their CPU time, and the knowledge of which command each descends from.
//!
//! The three jobs take three hierarchies, since gVisor does not charge a fork to a cgroup's parents:
//! a `pids` and a `cpuacct` cgroup for the whole workload, and a `job` cgroup for each command. The
//! agent is in none of them. gVisor never frees a cgroup, so empty ones are used again.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, Mutex},
    time::Duration,
};

use rustix::{
    fs::{Mode, OFlags, mkdirat, openat},
    process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit},
};

use crate::task::lock;

const WORKLOAD: &str = "/sys/fs/cgroup/pids/workload";
const ACCOUNT: &str = "/sys/fs/cgroup/cpuacct/workload";
const JOBS: &str = "/sys/fs/cgroup/job";
/// How often a kill looks for new members before it lets other calls run.
const ROUNDS: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Cgroups {
    limit: u32,
    workload: File,
    account: File,
    workload_members: [File; 2],
    jobs: File,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    made: u32,
    empty: Vec<u32>,
}

impl Pool {
    fn take(&mut self, jobs: &File) -> io::Result<u32> {
        if let Some(job) = self.empty.pop() {
            return Ok(job);
        }
        mkdirat(jobs, self.made.to_string(), Mode::RWXU)?;
        self.made += 1;
        Ok(self.made - 1)
    }
}

impl Cgroups {
    /// Nothing may start until the limit has been set.
    pub fn create() -> io::Result<Self> {
        let make = |path| fs::create_dir(path).and_then(|()| File::open(path));
        let (workload, account, jobs) = (make(WORKLOAD)?, make(ACCOUNT)?, File::open(JOBS)?);
        let members = |cgroup| open(cgroup, "cgroup.procs", OFlags::WRONLY);
        let workload_members = [members(&workload)?, members(&account)?];
        let mut pool = Pool::default();
        let first = pool.take(&jobs)?;
        pool.empty.push(first);
        Ok(Self { limit: 0, workload, account, workload_members, jobs, pool: Mutex::new(pool) })
    }

    pub fn limit(&self) -> u32 {
        self.limit
    }

    pub fn set_limit(&mut self, limit: u32) -> io::Result<()> {
        open(&self.workload, "pids.max", OFlags::WRONLY)?
            .write_all(limit.to_string().as_bytes())?;
        // gVisor 20240729 counts exactly, but checks `pids.max` on only one fork in seven. This
        // limit holds, for each user apart and with zombies included. The agent's capabilities
        // exempt it.
        let each = Some(limit.into());
        setrlimit(Resource::Nproc, Rlimit { current: each, maximum: each })?;
        self.limit = limit;
        Ok(())
    }

    /// Joining a cgroup is never refused, so whoever starts a command must ask first.
    pub fn is_full(&self) -> io::Result<bool> {
        let current = read(&self.workload, "pids.current")?;
        Ok(current.trim().parse::<u32>().map_err(io::Error::other)? >= self.limit)
    }

    /// The files through which every command joins the workload.
    pub fn workload_members(&self) -> [BorrowedFd<'_>; 2] {
        self.workload_members.each_ref().map(AsFd::as_fd)
    }

    /// Every thread of the workload, in order.
    pub fn threads(&self) -> io::Result<Vec<Pid>> {
        read_ids(&self.workload, "tasks")
    }

    /// What the workload has used, in steps of 10 ms. Threads that have ended still count.
    pub fn cpu_time(&self) -> io::Result<Duration> {
        let nanoseconds = read(&self.account, "cpuacct.usage")?.trim().parse();
        nanoseconds.map(Duration::from_nanos).map_err(io::Error::other)
    }

    /// An empty tree, and the file through which its first process joins it.
    pub fn new_tree(self: &Arc<Self>) -> io::Result<(Tree, File)> {
        let job = lock(&self.pool).take(&self.jobs)?;
        let tree = Tree { cgroups: self.clone(), job: Mutex::new(Some(job)) };
        Ok((tree, open(&self.jobs, &members_file(job), OFlags::WRONLY)?))
    }
}

/// A command and all that it started, wherever they have gone since. Drop it only when it is empty,
/// or its first process failed to run.
pub struct Tree {
    cgroups: Arc<Cgroups>,
    /// `None` once it has been seen empty: nothing can join it then.
    job: Mutex<Option<u32>>,
}

impl Tree {
    pub fn members(&self) -> io::Result<Vec<Pid>> {
        let mut job = lock(&self.job);
        let Some(number) = *job else { return Ok(Vec::new()) };
        let members = read_ids(&self.cgroups.jobs, &members_file(number))?;
        if members.is_empty() {
            lock(&self.cgroups.pool).empty.extend(job.take());
        }
        Ok(members)
    }

    pub fn is_empty(&self) -> bool {
        self.members().is_ok_and(|members| members.is_empty())
    }

    /// Returns once all its members are gone.
    pub async fn kill(&self) -> io::Result<()> {
        let mut pause = Duration::from_millis(1);
        while self.kill_members()? {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(())
    }

    /// Signals members until no new one appears. False if there were none. The reaper shares this
    /// thread, so the dead keep their places meanwhile and a fork bomb cannot refill them.
    fn kill_members(&self) -> io::Result<bool> {
        let mut killed = HashSet::new();
        for _ in 0..ROUNDS {
            let mut members = self.members()?;
            members.retain(|&pid| killed.insert(pid));
            if members.is_empty() {
                break;
            }
            signal_all(&members, Signal::KILL);
        }
        Ok(!killed.is_empty())
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        lock(&self.cgroups.pool).empty.extend(lock(&self.job).take());
    }
}

/// Those that have ended meanwhile need no signal.
pub fn signal_all(processes: &[Pid], signal: Signal) {
    for &pid in processes {
        let _ = kill_process(pid, signal);
    }
}

fn members_file(job: u32) -> String {
    format!("{job}/cgroup.procs")
}

fn open(directory: &File, name: &str, access: OFlags) -> io::Result<File> {
    Ok(openat(directory, name, access | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn read_ids(directory: &File, name: &str) -> io::Result<Vec<Pid>> {
    Ok(read(directory, name)?
        .lines()
        .filter_map(|line| Pid::from_raw(line.parse().ok()?))
        .collect())
}

fn read(directory: &File, name: &str) -> io::Result<String> {
    // Reading through `Take` skips the two calls that ask a file for its size.
    io::read_to_string(open(directory, name, OFlags::RDONLY)?.take(u64::MAX))
}
