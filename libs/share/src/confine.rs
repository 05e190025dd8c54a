//! All that the server keeps: an empty root, a user of its own, the power over files whose owners are
//! the guest's, and the system calls below.

use std::io;

use berth_sys::privileges;
use libc::*;
use rustix::{
    fs::Mode,
    mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags},
    process,
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

#[rustfmt::skip]
const CALLS: &[c_long] = &[
    // The guest's operations.
    SYS_openat2, SYS_openat, SYS_close, SYS_fcntl, SYS_fstat, SYS_newfstatat, SYS_fstatfs, SYS_lseek,
    SYS_getdents64, SYS_pread64, SYS_pwrite64, SYS_ftruncate, SYS_fallocate, SYS_fsync, SYS_fdatasync,
    SYS_mkdirat, SYS_mknodat, SYS_symlinkat, SYS_readlinkat, SYS_linkat, SYS_unlinkat, SYS_renameat2,
    SYS_fchmod, SYS_fchmodat, SYS_fchownat, SYS_utimensat,
    SYS_fgetxattr, SYS_flistxattr, SYS_fsetxattr, SYS_fremovexattr,
    // Sockets that it has been given.
    SYS_accept4, SYS_read, SYS_write, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_shutdown,
    // Memory and threads.
    SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_mprotect, SYS_madvise, SYS_getrandom, SYS_futex,
    SYS_clone, SYS_rseq, SYS_set_robust_list, SYS_sched_yield, SYS_sched_getaffinity, SYS_gettid,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    SYS_exit, SYS_exit_group,
];

/// The process must have no other thread yet.
pub fn confine(user: u32) -> io::Result<()> {
    privileges::raise_descriptor_limit()?;
    process::umask(Mode::empty());
    let setup = mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_create(&setup)?;
    let empty = mount::fsmount(&setup, FsMountFlags::empty(), MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    process::fchdir(&empty)?;
    process::chroot(".")?;
    privileges::give_up_all_but_files(user)?;
    restrict_calls().map_err(io::Error::other)
}

fn restrict_calls() -> Result<(), seccompiler::Error> {
    let allowed = CALLS.iter().map(|&call| (call, Vec::new())).collect();
    // The C library has an older call to fall back on for each newer one.
    let otherwise = SeccompAction::Errno(ENOSYS as u32);
    let machine = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(allowed, otherwise, SeccompAction::Allow, machine)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
