//! Mount namespaces that last as long as one thread and the programs that it starts.

use std::{io, path::Path, thread};

use rustix::{
    mount::{self, MountPropagationFlags, UnmountFlags},
    process,
    thread::UnshareFlags,
};

/// Runs `work` on a new thread with its own mount table, and waits for it. What it mounts is seen
/// only by the programs that it starts, and goes when they do.
pub fn with_private_mounts<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let isolated = || {
        // SAFETY: the table of descriptors stays shared, so every other thread's remain valid.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS) }?;
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        work()
    };
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, isolated).map(|t| t.join()))?
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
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
