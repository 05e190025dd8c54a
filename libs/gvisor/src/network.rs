//! Running runsc in a guest's network namespace, whose interface its own stack then takes over.
//! That stack is not part of saved memory, so memory that was saved with no network loads with one.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd},
    process::Command,
};

use berth_runtime::Instance;
use berth_sys::namespace;
use rustix::mount::{MountFlags, mount};

use crate::runsc::{self, Failure};

/// As runsc finds it, when it is started by [`finish_in`].
pub(crate) const NAMESPACE: &str = "/proc/self/ns/net";

/// Runs a command that sets up the network of an instance that has been created.
pub(crate) fn finish_beside(instance: &Instance, command: &mut Command) -> Result<(), Failure> {
    if !instance.has_network() {
        return runsc::finish(command);
    }
    let pid = instance.pid().ok_or_else(|| io::Error::other("the sandbox's runtime has ended"))?;
    let guest = File::open(format!("/proc/{}/ns/net", pid.as_raw_pid()))?;
    namespace::with_private_mounts(|| finish_in(guest.as_fd(), command))?
}

/// The calling thread must have a mount namespace of its own.
pub(crate) fn finish_in(
    guest: BorrowedFd<'_>,
    command: &mut Command,
) -> io::Result<Result<(), Failure>> {
    namespace::in_network(guest, || {
        // Older releases take a file here as the sign of the host's own namespace, and refuse to
        // run. Recent kernels have that file in every namespace.
        mount("tmpfs", "/proc/sys/net/core", "tmpfs", MountFlags::RDONLY, c"")?;
        Ok(runsc::finish(command))
    })
}
