//! A stream of bytes that outlasts its socket, so that a save breaks no call. `Hold` in
//! `guest.proto` has the guest's side.
//!
//! The host stops writing and shuts its half. The guest reads all that was sent and then closes, and
//! the host reads all up to that. So no byte is in a socket when it goes.

use std::{
    io::{self, IoSlice},
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use rustix::net::{Shutdown, shutdown};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::UnixStream,
    sync::oneshot,
};

/// No HTTP/2 connection begins with this.
const CARRY_ON: u8 = 0;

pub struct Wire {
    socket: Mutex<Socket>,
    /// One task both reads and writes.
    user: AtomicWaker,
}

enum Socket {
    Open(UnixStream),
    /// Being read to its end, of which the sender tells.
    Parting(UnixStream, oneshot::Sender<()>),
    Away,
    Lost,
}

impl Wire {
    pub fn new(socket: UnixStream) -> Arc<Self> {
        Arc::new(Self { socket: Mutex::new(Socket::Open(socket)), user: AtomicWaker::new() })
    }

    /// Returns once the guest has closed its socket.
    pub async fn part(&self) -> io::Result<()> {
        let (sender, closed) = oneshot::channel();
        {
            let mut socket = self.socket.lock();
            if let Socket::Open(open) = mem::replace(&mut *socket, Socket::Lost) {
                shutdown(&open, Shutdown::Write)?;
                *socket = Socket::Parting(open, sender);
            } else {
                return Ok(());
            }
        }
        self.user.wake();
        closed.await.map_err(io::Error::other)
    }

    /// Carries on over the `dialled` socket. With none, or if bytes may be missing, the stream ends.
    pub async fn rejoin(&self, dialled: impl Future<Output = Option<UnixStream>>) {
        let mut next = Socket::Lost;
        if matches!(*self.socket.lock(), Socket::Away)
            && let Some(mut socket) = dialled.await
            && socket.write_u8(CARRY_ON).await.is_ok()
        {
            next = Socket::Open(socket);
        }
        *self.socket.lock() = next;
        self.user.wake();
    }

    /// Ends the stream if it has been parted. Its user would otherwise wait for ever.
    pub fn give_up(&self) {
        let mut socket = self.socket.lock();
        if matches!(*socket, Socket::Parting(..) | Socket::Away) {
            *socket = Socket::Lost;
            self.user.wake();
        }
    }
}

/// The end that HTTP/2 holds.
pub struct Link(pub Arc<Wire>);

type Polled<T> = Poll<io::Result<T>>;

impl Link {
    fn writing<T>(
        &self,
        cx: &mut Context,
        write: impl FnOnce(Pin<&mut UnixStream>, &mut Context) -> Polled<T>,
    ) -> Polled<T> {
        self.0.user.register(cx.waker());
        match &mut *self.0.socket.lock() {
            Socket::Open(socket) => write(Pin::new(socket), cx),
            Socket::Parting(..) | Socket::Away => Poll::Pending,
            Socket::Lost => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        }
    }
}

impl AsyncRead for Link {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Polled<()> {
        self.0.user.register(cx.waker());
        let mut socket = self.0.socket.lock();
        match &mut *socket {
            Socket::Open(open) => Pin::new(open).poll_read(cx, buffer),
            Socket::Parting(parting, _) => {
                let room = buffer.remaining();
                ready!(Pin::new(parting).poll_read(cx, buffer))?;
                if room == 0 || buffer.remaining() < room {
                    return Poll::Ready(Ok(()));
                }
                if let Socket::Parting(_, closed) = mem::replace(&mut *socket, Socket::Away) {
                    closed.send(()).ok();
                }
                Poll::Pending
            }
            Socket::Away => Poll::Pending,
            Socket::Lost => Poll::Ready(Ok(())),
        }
    }
}

impl AsyncWrite for Link {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Polled<usize> {
        self.writing(cx, |socket, cx| socket.poll_write(cx, data))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[IoSlice],
    ) -> Polled<usize> {
        self.writing(cx, |socket, cx| socket.poll_write_vectored(cx, data))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// A socket buffers nothing of its own.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Polled<()> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        self.writing(cx, AsyncWrite::poll_shutdown)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        *self.0.socket.lock() = Socket::Lost;
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn every_byte_crosses_a_change_of_socket_once() {
        let ((first, mut old), (second, mut new)) =
            (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        let wire = Wire::new(first);
        let mut link = Link(wire.clone());
        link.write_all(b"ab").await.unwrap();
        let host = tokio::spawn(async move {
            let mut read = [0; 4];
            link.read_exact(&mut read).await.unwrap();
            link.write_all(b"cd").await.unwrap();
            read
        });
        let mut heard = Vec::new();
        let guest = async {
            old.read_to_end(&mut heard).await.unwrap();
            old.write_all(b"12").await.unwrap();
            drop(old);
        };
        tokio::join!(wire.part(), guest).0.unwrap();
        wire.rejoin(async { Some(second) }).await;
        new.write_all(b"34").await.unwrap();
        assert_eq!(&host.await.unwrap(), b"1234");
        new.read_to_end(&mut heard).await.unwrap();
        assert_eq!(heard, b"ab\0cd");
    }

    #[tokio::test]
    async fn a_guest_that_never_closed_gets_no_second_socket() {
        let (socket, _kept) = UnixStream::pair().unwrap();
        let wire = Wire::new(socket);
        let mut link = Link(wire.clone());
        assert!(futures::FutureExt::now_or_never(wire.part()).is_none());
        wire.rejoin(std::future::pending()).await;
        assert_eq!(link.write(b"a").await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
