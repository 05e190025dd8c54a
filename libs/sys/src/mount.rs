//! Mounts that are held by a descriptor.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::CWD,
    mount::{OpenTreeFlags, open_tree},
};

/// A new mount of a directory, which is attached nowhere and has no other mount below it.
pub fn detached(directory: &Path) -> io::Result<OwnedFd> {
    let detach = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(open_tree(CWD, directory, detach)?)
}

/// The same, through which nothing can be changed.
pub fn detached_read_only(directory: &Path) -> io::Result<OwnedFd> {
    let mount = detached(directory)?;
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (at, path, size) = (mount.as_raw_fd(), c"".as_ptr(), size_of_val(&change));
    // SAFETY: the path is a C string, and the change is as long as is said.
    match unsafe {
        libc::syscall(libc::SYS_mount_setattr, at, path, libc::AT_EMPTY_PATH, &change, size)
    } {
        0 => Ok(mount),
        _ => Err(io::Error::last_os_error()),
    }
}
