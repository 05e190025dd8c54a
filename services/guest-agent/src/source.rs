//! Descriptors that Tokio polls, made safe to close in a sandbox that may be saved.
//!
//! Before release 20260330, gVisor can save an entry that has been removed from an `epoll`, and
//! report it after the restore. Tokio's token is a pointer, to memory that it has freed by then. So
//! each entry is first given the token zero, which Tokio takes for a mere wake-up. Every descriptor
//! of the agent's that Tokio polls must be a [`Source`].

use std::{
    fs, io,
    ops::{Deref, DerefMut},
    os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd},
    sync::OnceLock,
};

use berth_sys::epoll;
use rustix::net::{SocketFlags, accept_with};
use tokio::net::{TcpStream, UnixStream, unix::pipe};

static EPOLL: OnceLock<RawFd> = OnceLock::new();

pub type Receiver = Source<pipe::Receiver>;
pub type Sender = Source<pipe::Sender>;
pub type Socket = Source<UnixStream>;
pub type Tcp = Source<TcpStream>;

pub struct Source<T: AsFd>(T);

/// Call it once the runtime exists, and before any source does.
pub fn find_runtime() -> io::Result<()> {
    let found = epolls()?.next().ok_or_else(|| io::Error::other("the runtime has no epoll"))?;
    EPOLL.get_or_init(|| found);
    Ok(())
}

fn epolls() -> io::Result<impl Iterator<Item = RawFd>> {
    Ok(fs::read_dir("/proc/self/fd")?.filter_map(|entry| {
        let entry = entry.ok()?;
        let is_epoll = fs::read_link(entry.path()).ok()?.as_os_str() == "anon_inode:[eventpoll]";
        entry.file_name().to_str()?.parse().ok().filter(|_| is_epoll)
    }))
}

impl Receiver {
    /// `fd` is anything that can be polled, and must never block.
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        pipe::Receiver::from_owned_fd_unchecked(fd).map(Self)
    }

    /// For a listener. Not Tokio's own `accept`, which polls the socket before it is a source.
    pub async fn accept(&self) -> io::Result<OwnedFd> {
        loop {
            self.readable().await?;
            match self.try_io(|| Ok(accept_with(self, SocketFlags::CLOEXEC)?)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                accepted => return accepted,
            }
        }
    }
}

impl Sender {
    /// `fd` is anything that can be polled, and must never block.
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        pipe::Sender::from_owned_fd_unchecked(fd).map(Self)
    }
}

impl Socket {
    pub fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket).map(Self)
    }
}

impl Tcp {
    /// `socket` must never block.
    pub fn new(socket: std::net::TcpStream) -> io::Result<Self> {
        TcpStream::from_std(socket).map(Self)
    }
}

impl<T: AsFd> Drop for Source<T> {
    fn drop(&mut self) {
        if let Some(&runtime) = EPOLL.get() {
            let _ = epoll::mute(runtime, self.as_fd());
        }
    }
}

impl<T: AsFd> AsFd for Source<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<T: AsFd> Deref for Source<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> DerefMut for Source<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listener_gives_sockets_that_are_not_polled_yet() {
        use std::os::unix::net::{UnixListener, UnixStream};

        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        listener.set_nonblocking(true).unwrap();
        let listener = Receiver::new(listener.into()).unwrap();
        for _ in 0..2 {
            let dial = async { UnixStream::connect(&path).unwrap() };
            let (accepted, _dialled) = tokio::join!(listener.accept(), dial);
            let accepted = accepted.unwrap();
            assert!(epolls().unwrap().all(|it| epoll::mute(it, accepted.as_fd()).is_err()));
        }
    }

    /// Tokio does not promise this. If it ever follows a token of zero, this crashes.
    #[tokio::test]
    async fn tokio_ignores_an_event_from_a_muted_entry() {
        let [(muted, first), (heard, second)] = [(); 2].map(|()| {
            let (reader, writer) = io::pipe().unwrap();
            (Receiver::new(reader.into()).unwrap(), writer)
        });
        assert!(epolls().unwrap().any(|runtime| epoll::mute(runtime, muted.as_fd()).is_ok()));
        drop((first, second));
        heard.readable().await.unwrap();
        assert!(futures::FutureExt::now_or_never(muted.readable()).is_none());
    }
}
