//! What process 1 needs in order to start programs, and to outlive them.
//!
//! A child shares its parent's memory until it runs its program, which spares gVisor a whole
//! address space. So between the two it allocates nothing, takes no lock and runs no signal
//! handler.

use std::{
    convert::Infallible,
    ffi::{CStr, CString, c_char, c_int, c_void},
    io,
    mem::MaybeUninit,
    os::fd::{BorrowedFd, FromRawFd, OwnedFd},
    ptr,
    sync::atomic::AtomicI32,
};

use rustix::{
    io::Errno,
    process::{self, Gid, Signal, Uid},
    stdio, thread,
};

use crate::{errno, filter::shield_process_one};

const STACK_BYTES: usize = 64 << 10;

/// A program to run in a session of its own.
pub struct Launch<'a> {
    /// The paths to try, in order.
    pub programs: &'a [CString],
    pub argv: &'a [CString],
    pub env: &'a [CString],
    pub directory: &'a CStr,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: &'a [Gid],
    /// Its input, output and errors. None of them may be descriptor 0, 1 or 2.
    pub stdio: [BorrowedFd<'a>; 3],
    /// Makes its input its controlling terminal.
    pub terminal: bool,
    /// The `cgroup.procs` of each cgroup that it joins.
    pub cgroups: &'a [BorrowedFd<'a>],
}

/// The step at which a launch failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Setup(Errno),
    Directory(Errno),
    Program(Errno),
}

struct Child<'a> {
    launch: &'a Launch<'a>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    failure: Option<Failure>,
}

/// Returns once the program runs. The kernel stores the child's id in `pid` before the child can
/// end, so another thread that reaps it always knows it. A child that failed must be reaped too.
pub fn spawn(launch: &Launch<'_>, pid: &AtomicI32) -> Result<(), Failure> {
    extern "C" fn enter(child: *mut c_void) -> c_int {
        // SAFETY: this is the `Child` below, whose thread is suspended for as long as this runs.
        let child = unsafe { &mut *child.cast::<Child<'_>>() };
        let Err(failure) = child.run();
        child.failure = Some(failure);
        127
    }

    let list = |all: &[CString]| all.iter().map(|s| s.as_ptr()).chain([ptr::null()]).collect();
    let mut child = Child { launch, argv: list(launch.argv), env: list(launch.env), failure: None };
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    let top = stack.as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
    let mask = set_signal_mask(!0);
    // SAFETY: CLONE_VFORK suspends this thread until the child has left this memory, so the stack
    // and `child` outlive their use, and this thread's `errno` is the child's alone. The child
    // keeps to the rule in the module's header.
    let cloned = unsafe { libc::clone(enter, top, flags, (&raw mut child).cast(), pid.as_ptr()) };
    let failure = if cloned < 0 { Some(Failure::Setup(errno())) } else { child.failure };
    set_signal_mask(mask);
    failure.map_or(Ok(()), Err)
}

impl Child<'_> {
    fn run(&self) -> Result<Infallible, Failure> {
        self.set_up().map_err(Failure::Setup)?;
        process::chdir(self.launch.directory).map_err(Failure::Directory)?;
        set_signal_mask(0);
        let mut cause = Errno::NOENT;
        for program in self.launch.programs {
            // SAFETY: all are C strings, and both lists end with a null pointer.
            unsafe { libc::execve(program.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) };
            match errno() {
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS => cause = Errno::ACCESS,
                other => return Err(Failure::Program(other)),
            }
        }
        Err(Failure::Program(cause))
    }

    /// The C library's `setuid` and its kin would change every thread of the parent.
    fn set_up(&self) -> Result<(), Errno> {
        let &Launch { uid, gid, groups, stdio: [input, output, errors], .. } = self.launch;
        for cgroup in self.launch.cgroups {
            rustix::io::write(cgroup, b"0")?;
        }
        process::setsid()?;
        if self.launch.terminal {
            process::ioctl_tiocsctty(input)?;
        }
        stdio::dup2_stdin(input)?;
        stdio::dup2_stdout(output)?;
        stdio::dup2_stderr(errors)?;
        // Only root may signal process 1, and under gVisor a filter slows every later `clone`.
        if uid.is_root() {
            shield_process_one()?;
        }
        thread::set_thread_groups(groups)?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)
    }
}

/// Blocks every signal in this thread and those that it starts, and returns a descriptor from which
/// to read each SIGCHLD. Call it before any other thread exists.
pub fn take_over_signals() -> io::Result<OwnedFd> {
    set_signal_mask(!0);
    // Rust ignores the first and handles the others, and a child must inherit neither.
    for signal in [libc::SIGPIPE, libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: the default action runs none of this program's code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initializes the set, and a new descriptor has no other owner.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        match libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}

/// Any of Linux's signals, the real-time ones too. It is for sending to other processes.
pub fn signal(number: i32) -> Option<Signal> {
    // SAFETY: the number is a signal. This process's C library reserves some, but only for itself.
    (1..=64).contains(&number).then(|| unsafe { Signal::from_raw_unchecked(number) })
}

/// Returns the mask that it replaced. The C library's own call would leave two signals out.
fn set_signal_mask(mask: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: the kernel's signal set is these eight bytes.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            &mask,
            &mut old,
            size_of::<u64>(),
        )
    };
    old
}
