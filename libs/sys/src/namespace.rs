//! Namespaces that are entered by one thread, and by the programs that it starts.

use std::{
    fs::File,
    io,
    os::fd::{BorrowedFd, OwnedFd},
    path::Path,
    thread,
};

use rustix::{
    mount::{self, MountPropagationFlags, UnmountFlags},
    process,
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space},
};

/// Runs `work` on a new thread with its own mount table, and waits for it. What it mounts is seen
/// only by the programs that it starts, and goes when they do.
pub fn with_private_mounts<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    apart(UnshareFlags::NEWNS, || {
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        work()
    })
}

/// Runs `work` on a new thread in another process's mount namespace, and waits for it.
pub fn within<T: Send>(
    namespace: BorrowedFd<'_>,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    apart(UnshareFlags::empty(), || {
        move_into_link_name_space(namespace, Some(LinkNameSpaceType::Mount))?;
        work()
    })
}

/// Makes a network namespace, which lasts for as long as it is open, mounted or in use.
pub fn new_network() -> io::Result<OwnedFd> {
    apart(UnshareFlags::NEWNET, || Ok(File::open("/proc/thread-self/ns/net")?.into()))
}

/// Runs `work` on a new thread in a network namespace, and waits for it. The sockets that it makes
/// stay in that namespace.
pub fn in_network<T: Send>(
    namespace: BorrowedFd<'_>,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    apart(UnshareFlags::empty(), || {
        move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))?;
        work()
    })
}

/// Runs `work` on a new thread that has its own root and directory, and its own `namespaces`.
pub(crate) fn apart<T: Send>(
    namespaces: UnshareFlags,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let isolated = || {
        // SAFETY: the table of descriptors stays shared, so every other thread's remain valid.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | namespaces) }?;
        work()
    };
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, isolated).map(|t| t.join()))?
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Gives this process, which must have no other thread, its own mounts, IPC objects and host name.
pub fn withdraw() -> io::Result<()> {
    let namespaces = UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }?;
    Ok(mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

/// Runs `work` on a new thread for which `root` is `/` and nothing else is mounted, so that no
/// path or symlink leads out of it. Files that are already open stay usable. Threads that `work`
/// starts are confined too.
pub fn confined_to<T: Send>(root: &Path, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    with_private_mounts(|| {
        mount::mount_bind(root, root)?;
        enter_root(root)?;
        Ok(work())
    })
}

/// Makes the mount at `root` the root of this mount namespace, and drops the old one.
pub fn enter_root(root: &Path) -> io::Result<()> {
    process::chdir(root)?;
    process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(process::chdir("/")?)
}
