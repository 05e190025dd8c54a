//! Mounts that are held by a descriptor.

use std::{io, os::fd::OwnedFd, path::Path};

use rustix::{
    fs::CWD,
    mount::{OpenTreeFlags, open_tree},
};

/// A new mount of a directory, which is attached nowhere and has no other mount below it.
pub fn detached(directory: &Path) -> io::Result<OwnedFd> {
    let detach = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(open_tree(CWD, directory, detach)?)
}
