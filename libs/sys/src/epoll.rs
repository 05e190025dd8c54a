//! Changing an entry of an `epoll` instance that a library owns.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
};

/// Makes the entry for `source` report only a hang-up or an error, once, and with a token of zero.
pub fn mute(epoll: RawFd, source: BorrowedFd<'_>) -> io::Result<()> {
    let mut event = libc::epoll_event { events: libc::EPOLLONESHOT as u32, u64: 0 };
    // SAFETY: the kernel only reads the event, and refuses an `epoll` that does not watch `source`.
    match unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_MOD, source.as_raw_fd(), &mut event) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
