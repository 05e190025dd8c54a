//! What the standard library lacks for running a program, and for being run as one.

use std::{
    fs::File,
    io::{self, Write},
    os::{
        fd::{FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::{Child, Command},
    thread,
};

use rustix::process::{Signal, set_parent_process_death_signal};

/// Has the kernel kill the program when the thread that started it ends.
pub fn end_with_this_thread(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }
}

/// Has the program start in the cgroups of which these are the `cgroup.procs`.
pub fn start_in(command: &mut Command, cgroups: Vec<File>) -> &mut Command {
    let join = move || cgroups.iter().try_for_each(|mut cgroup| cgroup.write_all(b"0"));
    // SAFETY: the closure only writes to open files, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(join) }
}

/// Waits for it in a small thread of its own, so that it leaves no zombie.
pub fn reap(mut child: Child) -> io::Result<()> {
    thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait()).map(drop)
}

/// A copy of a descriptor that this program was started with.
pub fn inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: this reads no memory, and fails if `number` is not open.
    match unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the copy is new, so nothing else owns it.
        copy => Ok(unsafe { OwnedFd::from_raw_fd(copy) }),
    }
}
