//! A process, by a descriptor that cannot come to mean another.

use std::{io, os::fd::OwnedFd, time::Duration};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use tokio::net::unix::pipe;

pub struct Process(OwnedFd);

impl Process {
    pub(crate) fn open(pid: Pid) -> io::Result<Self> {
        Ok(Self(pidfd_open(pid, PidfdFlags::empty())?))
    }

    /// Stops it, or lets it go on. Unlike a frozen process, one that is stopped can be seen to die.
    pub fn suspend(&self, suspended: bool) {
        // This fails only if it has ended.
        pidfd_send_signal(&self.0, if suspended { Signal::STOP } else { Signal::CONT }).ok();
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    pub(crate) fn ends_within(&self, time: Duration) -> bool {
        let time = Timespec::try_from(time).ok();
        retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], time.as_ref())) == Ok(1)
    }

    pub async fn ended(&self) -> io::Result<()> {
        // A pidfd becomes readable when its process ends, and waiting for that is all this does.
        pipe::Receiver::from_owned_fd_unchecked(self.0.try_clone()?)?.readable().await
    }
}
