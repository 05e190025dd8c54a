//! As much of `ptrace` as it takes to stop a thread and let it go again.
//!
//! A tracer is a thread, not a process: every call about one tracee must come from the same thread.

use std::{ffi::c_long, io, mem::MaybeUninit, ptr};

use rustix::process::Pid;

/// Why a tracee has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It was interrupted.
    Interrupt,
    /// Job control has stopped its process.
    Job,
    /// It is about to take this signal, which is lost unless it is handed back.
    Signal(i32),
}

impl Stop {
    fn signal(self) -> usize {
        match self {
            Self::Signal(signal) => signal as usize,
            Self::Interrupt | Self::Job => 0,
        }
    }
}

/// Becomes the tracer of `thread`, which runs on and is sent no signal.
pub fn seize(thread: Pid) -> io::Result<()> {
    request(libc::PTRACE_SEIZE.into(), thread, 0)
}

/// Makes a tracee stop before it runs more of its program. One that is stopped will stop again.
pub fn interrupt(thread: Pid) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT.into(), thread, 0)
}

/// Ends a tracee's stop.
pub fn resume(thread: Pid, stop: Stop) -> io::Result<()> {
    request(libc::PTRACE_CONT.into(), thread, stop.signal())
}

/// Ends a tracee's stop, and its tracing. If job control has stopped it, it stays so.
pub fn detach(thread: Pid, stop: Stop) -> io::Result<()> {
    request(libc::PTRACE_DETACH.into(), thread, stop.signal())
}

/// `None` unless `thread` is the caller's tracee and has stopped.
pub fn stop(thread: Pid) -> Option<Stop> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    let (none, pid) = (ptr::null_mut::<u8>(), thread.as_raw_pid());
    // SAFETY: the kernel writes at most one `siginfo_t`, for which all zeroes are valid too.
    let (result, info) = unsafe {
        (libc::ptrace(libc::PTRACE_GETSIGINFO, pid, none, info.as_mut_ptr()), info.assume_init())
    };
    (result == 0).then_some(match (info.si_code >> 8, info.si_signo) {
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupt,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Job,
        (_, signal) => Stop::Signal(signal),
    })
}

fn request(request: c_long, thread: Pid, number: usize) -> io::Result<()> {
    let pid = c_long::from(thread.as_raw_pid());
    // SAFETY: none of this module's requests that come here takes an address.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, pid, 0_usize, number) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
