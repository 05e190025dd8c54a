//! Two small seccomp filters. Neither confines anything, so neither checks the architecture, and both
//! leave a process free to gain privileges.

use std::io;

use libc::sock_filter;
use rustix::{io::Errno, thread::UnshareFlags};

use crate::{errno, namespace};

/// Offsets in `seccomp_data`, of the low half of each argument.
const CALL: u32 = 0;
const FIRST: u32 = 16;
const SECOND: u32 = 24;

/// Makes `kill` of process 1 with a signal that it cannot block succeed and do nothing, in this
/// process and all that it starts. Linux does this by itself, and gVisor does not. Allocates nothing.
pub(crate) fn shield_process_one() -> Result<(), Errno> {
    install(&mut [
        load(CALL),
        skip(libc::SYS_kill as u32, 0, 7),
        load(FIRST),
        skip(1, 0, 5),
        load(SECOND),
        skip(libc::SIGKILL as u32, 4, 0),
        skip(libc::SIGSTOP as u32, 3, 0),
        // The C library unblocks these two in the threads that it starts.
        skip(32, 2, 0),
        skip(33, 1, 0),
        answer(libc::SECCOMP_RET_ALLOW),
        answer(libc::SECCOMP_RET_ERRNO),
    ])
}

/// Runs `work` on a new thread, and waits for it. To that thread and all that it starts, the kernel seems
/// to have no private memory barriers. It keeps the global ones.
pub fn without_private_barriers<T: Send>(
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    namespace::apart(UnshareFlags::empty(), || {
        install(&mut [
            load(CALL),
            skip(libc::SYS_membarrier as u32, 0, 2),
            load(FIRST),
            skip(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED as u32, 1, 0),
            answer(libc::SECCOMP_RET_ALLOW),
            answer(libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32),
        ])?;
        work()
    })
}

fn load(offset: u32) -> sock_filter {
    sock_filter {
        code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16,
        jt: 0,
        jf: 0,
        k: offset,
    }
}

/// Skips `equal` steps if what was loaded is `value`, and otherwise `other`.
fn skip(value: u32, equal: u8, other: u8) -> sock_filter {
    sock_filter { code: (libc::BPF_JMP | libc::BPF_JEQ) as u16, jt: equal, jf: other, k: value }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: action }
}

fn install(steps: &mut [sock_filter]) -> Result<(), Errno> {
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program points to as many instructions as it says, and the kernel copies them.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
        0 => Ok(()),
        _ => Err(errno()),
    }
}

#[cfg(test)]
mod tests {
    use rustix::thread::{MembarrierCommand, membarrier};

    use super::*;

    #[test]
    fn only_private_barriers_are_refused_and_only_there() {
        let register = || membarrier(MembarrierCommand::RegisterPrivateExpedited);
        let both = || Ok((register(), membarrier(MembarrierCommand::RegisterGlobalExpedited)));
        assert_eq!(without_private_barriers(both).unwrap(), (Err(Errno::INVAL), Ok(())));
        assert_eq!(register(), Ok(()));
    }
}
