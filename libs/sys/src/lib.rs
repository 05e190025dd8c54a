//! System calls behind safe functions. No other crate has any `unsafe`.

#![allow(unsafe_code)]

pub mod bare_root;
pub mod beneath;
pub mod btrfs;
pub mod close;
pub mod command;
pub mod epoll;
pub mod filter;
pub mod fuse;
pub mod heap;
pub mod interface;
pub mod loop_device;
pub mod mount;
pub mod namespace;
pub mod port;
pub mod present;
pub mod privileges;
pub mod read;
pub mod socket;
pub mod spawn;
pub mod trace;
pub mod vsock;

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use rustix::io::Errno;

/// Why this thread's last call to the C library failed. Allocates nothing.
fn errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// # Safety
///
/// `argument` must be what the kernel expects for `request`, and all that it points to must live
/// until this returns.
unsafe fn ioctl<T>(fd: impl AsFd, request: libc::Ioctl, argument: *mut T) -> io::Result<u32> {
    // SAFETY: the descriptor is open, and the caller vouches for the argument.
    let result = unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), request, argument) };
    u32::try_from(result).map_err(|_| io::Error::last_os_error())
}
