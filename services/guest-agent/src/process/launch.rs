//! Turning a command into a running program, or into the reason why it cannot be one.

use std::{
    ffi::{CString, OsStr},
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    sync::{Arc, Mutex, atomic::Ordering},
};

use berth_api::{Fault, Reason, limits, process::v1::Command};
use berth_sys::spawn::{self, Failure, Launch};
use rustix::{
    io::Errno,
    process::{Gid, Pid, Uid, WaitStatus},
};
use tokio::sync::oneshot;

use super::{
    cgroups::{Cgroups, Tree},
    environment::{self, Environment},
    reaper::Reaper,
    stdio::{self, Ends},
};
use crate::{files, hostname::Hostname, task::lock, user::User};

const ARGV_BYTES: usize = 1 << 20;

pub struct Launcher {
    image_user: String,
    environment: Environment,
    hostname: Arc<Mutex<Hostname>>,
    pub(super) cgroups: Arc<Cgroups>,
    pub(super) reaper: Arc<Reaper>,
    /// Opened once, since the workload can remove it.
    null: Arc<OwnedFd>,
}

pub struct Child {
    pub pid: Pid,
    pub status: oneshot::Receiver<WaitStatus>,
    pub tree: Tree,
    pub ends: Ends,
}

impl Launcher {
    pub fn new(
        image_user: String,
        environment: Environment,
        hostname: Arc<Mutex<Hostname>>,
        cgroups: Cgroups,
        reaper: Arc<Reaper>,
    ) -> io::Result<Self> {
        let null = Arc::new(File::options().read(true).write(true).open("/dev/null")?.into());
        Ok(Self { image_user, environment, hostname, cgroups: Arc::new(cgroups), reaper, null })
    }

    /// Blocks until the program has been loaded.
    pub fn launch(&self, command: &Command) -> Result<Child, Fault> {
        let program = check(command)?;
        let argv = c_strings("argv", command.argv.iter().map(|argument| argument.to_vec()))?;
        let directory = files::resolve("cwd", &command.cwd)?;
        let user =
            User::find(if command.user.is_empty() { &self.image_user } else { &command.user })?;
        let terminal = command.terminal.is_some();
        let hostname = lock(&self.hostname).get().to_owned();
        let env = self.environment.for_command(&command.env, &hostname, &user.home, terminal);
        let programs = c_strings("env", environment::candidates(program, &env["PATH"]))?;
        let env = c_strings("env", env.iter().map(|(name, value)| format!("{name}={value}")))?;

        if self.cgroups.is_full().map_err(setup_fault)? {
            return Err(Reason::LimitExceeded.because(format!(
                "the sandbox is at its limit of {} processes and threads: kill some",
                self.cgroups.limit()
            )));
        }
        let (ends, stdio) = match command.terminal {
            Some(size) => stdio::terminal(size, &user),
            None => stdio::pipes((!command.stdin).then_some(&self.null), &user),
        }
        .map_err(setup_fault)?;
        let (tree, tree_members) = self.cgroups.new_tree().map_err(setup_fault)?;
        let [counted, timed] = self.cgroups.workload_members();
        let launch = Launch {
            programs: &programs,
            argv: &argv,
            env: &env,
            directory: &c_string("cwd", directory.as_os_str().as_bytes())?,
            uid: Uid::from_raw(user.uid),
            gid: Gid::from_raw(user.gid),
            groups: &user.groups.iter().map(|&gid| Gid::from_raw(gid)).collect::<Vec<_>>(),
            stdio: stdio.each_ref().map(AsFd::as_fd),
            terminal,
            cgroups: &[counted, timed, tree_members.as_fd()],
        };
        let (pid, status) = self.reaper.expect();
        spawn::spawn(&launch, &pid).map_err(|failure| match failure {
            Failure::Setup(errno) => setup_fault(errno.into()),
            Failure::Directory(errno) => Reason::BadDirectory
                .because(format!("cannot enter {}: {errno}", files::show(&directory))),
            Failure::Program(errno) => program_fault(program, &programs, &directory, errno),
        })?;
        let pid = Pid::from_raw(pid.load(Ordering::SeqCst));
        let pid = pid.ok_or_else(|| Reason::Internal.because("the kernel gave no process id"))?;
        Ok(Child { pid, status, tree, ends })
    }
}

/// Returns the program's name.
fn check(command: &Command) -> Result<&[u8], Fault> {
    limits::check_env(&command.env)?;
    limits::check_labels(&command.labels)?;
    if command.argv.iter().map(|argument| argument.len() + 1).sum::<usize>() > ARGV_BYTES {
        return Err(Fault::invalid("argv", format!("more than {ARGV_BYTES} bytes in all")));
    }
    if command.wake_signal != 0 && spawn::signal(command.wake_signal).is_none() {
        return Err(Fault::invalid("wake_signal", "must be from 1 to 64, or 0 for none"));
    }
    match command.argv.first() {
        Some(program) if !program.is_empty() => Ok(program),
        _ => Err(Fault::invalid("argv", "a program is required")),
    }
}

fn c_string(field: &str, text: impl Into<Vec<u8>>) -> Result<CString, Fault> {
    CString::new(text).map_err(|_| Fault::invalid(field, "must have no NUL"))
}

fn c_strings(
    field: &str,
    all: impl IntoIterator<Item: Into<Vec<u8>>>,
) -> Result<Vec<CString>, Fault> {
    all.into_iter().map(|text| c_string(field, text)).collect()
}

fn setup_fault(error: io::Error) -> Fault {
    let reason = match Errno::from_io_error(&error) {
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => Reason::LimitExceeded,
        _ => Reason::Internal,
    };
    reason.because(format!("cannot start a process: {error}"))
}

/// The error alone does not tell a missing program from a missing interpreter, or one that may not
/// be run from a directory of PATH that may not be searched.
fn program_fault(name: &[u8], tried: &[CString], directory: &Path, errno: Errno) -> Fault {
    let mut paths = tried.iter().map(|path| directory.join(OsStr::from_bytes(path.as_bytes())));
    let looked_up = !name.contains(&b'/');
    let name = files::show(Path::new(OsStr::from_bytes(name)));
    let unusable = |why| Reason::ProgramNotExecutable.because(format!("cannot run {name}: {why}"));
    match errno {
        Errno::TOOBIG => Fault::invalid("argv", "an argument or variable is too long"),
        _ if !paths.any(|path| path.exists()) => {
            let place = if looked_up { " in PATH" } else { "" };
            Reason::ProgramNotFound.because(format!("there is no program {name}{place}"))
        }
        Errno::NOENT => unusable("its interpreter is missing".to_owned()),
        _ => unusable(errno.to_string()),
    }
}
