//! Opening a path in a tree that is somebody else's.

use std::os::fd::{AsFd, OwnedFd};

use rustix::{
    fs::{self, Mode, OFlags, ResolveFlags},
    io::{Errno, Result},
};

/// The longest path that one system call takes.
const STEP_BYTES: usize = 4095;

/// Opens a path of any length, which follows no symlink and leaves neither `root` nor its mount. An
/// empty one is `root` itself.
pub fn open(root: impl AsFd, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let step = |from: &Option<OwnedFd>, path: &[u8], flags| {
        let from = from.as_ref().map_or(root.as_fd(), AsFd::as_fd);
        fs::openat2(from, path, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), resolve)
    };
    let (mut from, mut rest) = (None, if path.is_empty() { b"." } else { path });
    while rest.len() > STEP_BYTES {
        let cut = rest[..STEP_BYTES].iter().rposition(|&byte| byte == b'/');
        let cut = cut.ok_or(Errno::NAMETOOLONG)?;
        from = Some(step(&from, &rest[..cut], OFlags::PATH | OFlags::DIRECTORY)?);
        rest = &rest[cut + 1..];
    }
    step(&from, rest, flags)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use rustix::io::{FdFlags, fcntl_getfd};

    use super::*;

    #[test]
    fn no_program_inherits_what_is_opened() {
        for flags in [OFlags::PATH, OFlags::DIRECTORY] {
            let opened = open(File::open("/").unwrap(), b"", flags).unwrap();
            assert!(fcntl_getfd(opened).unwrap().contains(FdFlags::CLOEXEC));
        }
    }
}
