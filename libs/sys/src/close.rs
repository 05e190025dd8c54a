//! The error that closing a file can give, which the standard library drops.

use std::os::fd::{IntoRawFd, OwnedFd};

use rustix::io::Result;

use crate::errno;

pub fn checked(file: OwnedFd) -> Result<()> {
    // SAFETY: the descriptor was owned, and is not used again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(errno()),
    }
}
