//! The limit on processes, and the knowledge of which command each one descends from.
//!
//! The two jobs take two hierarchies, since gVisor does not charge a fork to a cgroup's parents:
//! one `pids` cgroup for the whole workload, and a `job` cgroup for each command. The agent is in
//! neither. gVisor never frees a cgroup, so empty ones are used again.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read},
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
const JOBS: &str = "/sys/fs/cgroup/job";
/// How often a kill looks for new members before it lets other calls run.
const ROUNDS: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Cgroups {
    pub limit: u32,
    workload: File,
    workload_members: File,
    jobs: File,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    made: u32,
    empty: Vec<u32>,
}

impl Cgroups {
    pub fn create(limit: u32) -> io::Result<Self> {
        fs::create_dir(WORKLOAD)?;
        let workload = File::open(WORKLOAD)?;
        fs::write(format!("{WORKLOAD}/pids.max"), limit.to_string())?;
        // gVisor 20240729 counts exactly, but checks `pids.max` on only one fork in seven. This
        // limit holds, for each user apart and with zombies included. The agent's capabilities
        // exempt it.
        let each = Some(limit.into());
        setrlimit(Resource::Nproc, Rlimit { current: each, maximum: each })?;
        let workload_members = open(&workload, "cgroup.procs", OFlags::WRONLY)?;
        let jobs = File::open(JOBS)?;
        Ok(Self { limit, workload, workload_members, jobs, pool: Mutex::default() })
    }

    /// Joining a cgroup is never refused, so whoever starts a command must ask first.
    pub fn is_full(&self) -> io::Result<bool> {
        let current = read(&self.workload, "pids.current")?;
        Ok(current.trim().parse::<u32>().map_err(io::Error::other)? >= self.limit)
    }

    /// The file through which every command joins the workload.
    pub fn workload_members(&self) -> BorrowedFd<'_> {
        self.workload_members.as_fd()
    }

    /// An empty tree, and the file through which its first process joins it.
    pub fn new_tree(self: &Arc<Self>) -> io::Result<(Tree, File)> {
        let mut pool = lock(&self.pool);
        let job = match pool.empty.pop() {
            Some(job) => job,
            None => {
                mkdirat(&self.jobs, pool.made.to_string(), Mode::RWXU)?;
                pool.made += 1;
                pool.made - 1
            }
        };
        drop(pool);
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
        let members: Vec<_> = read(&self.cgroups.jobs, &members_file(number))?
            .lines()
            .filter_map(|line| Pid::from_raw(line.parse().ok()?))
            .collect();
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

fn read(directory: &File, name: &str) -> io::Result<String> {
    // Reading through `Take` skips the two calls that ask a file for its size.
    io::read_to_string(open(directory, name, OFlags::RDONLY)?.take(u64::MAX))
}
