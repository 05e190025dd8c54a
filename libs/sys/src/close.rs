//! The error that closing a file can give, which the standard library drops.

use std::os::fd::{IntoRawFd, OwnedFd};

use rustix::io::{Errno, Result};

pub fn checked(file: OwnedFd) -> Result<()> {
    // SAFETY: the descriptor was owned, and is not used again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
