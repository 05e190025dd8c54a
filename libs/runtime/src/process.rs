//! The processes that an instance cannot do without, by descriptors that cannot come to mean others.

use std::{io, os::fd::OwnedFd, time::Duration};

use futures::future::select_all;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use tokio::net::unix::pipe;

/// It has ended once any of them has.
pub struct Process(Vec<OwnedFd>);

impl Process {
    /// The first runs the guest.
    pub fn open(pids: &[Pid]) -> io::Result<Self> {
        let open = |&pid| pidfd_open(pid, PidfdFlags::empty());
        Ok(Self(pids.iter().map(open).collect::<Result<_, _>>()?))
    }

    /// Stops it, or lets it go on. Unlike a frozen process, one that is stopped can be seen to die.
    pub fn suspend(&self, suspended: bool) {
        // This fails only if it has ended.
        pidfd_send_signal(&self.0[0], if suspended { Signal::STOP } else { Signal::CONT }).ok();
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        let time = Timespec::try_from(time).ok();
        let mut all = Vec::from_iter(self.0.iter().map(|it| PollFd::new(it, PollFlags::IN)));
        retry_on_intr(|| poll(&mut all, time.as_ref())).is_ok_and(|ready| ready > 0)
    }

    pub async fn ended(&self) -> io::Result<()> {
        // A pidfd becomes readable when its process ends, and waiting for that is all this does.
        let end = async |process: &OwnedFd| {
            pipe::Receiver::from_owned_fd_unchecked(process.try_clone()?)?.readable().await
        };
        select_all(Vec::from_iter(self.0.iter().map(|process| Box::pin(end(process))))).await.0
    }
}
