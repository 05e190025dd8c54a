//! A TCP connection that can be read, written and spliced from several places at once.

use std::{
    io::{self, ErrorKind},
    mem::MaybeUninit,
    ops::Deref,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{self, RecvFlags, sockopt},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};

use crate::share::Share;

/// Nothing is closed for being idle, but a peer that has vanished is found out.
const KEEPALIVE: Duration = Duration::from_secs(60);
const SMALL_BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct Socket(Arc<TcpStream>);

impl Socket {
    /// The kernel grows a socket's buffers to megabytes, of memory that the whole host shares.
    pub fn new(stream: TcpStream, share: &Share) -> io::Result<Self> {
        if share.is_crowded() {
            sockopt::set_socket_send_buffer_size(&stream, SMALL_BUFFER_BYTES)?;
            sockopt::set_socket_recv_buffer_size(&stream, SMALL_BUFFER_BYTES)?;
        }
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEPALIVE)?;
        Ok(Self(stream.into()))
    }

    /// A reset drops what is queued, and cannot be taken for the end of a download.
    pub fn reset_on_close(&self, reset: bool) {
        sockopt::set_socket_linger(&*self.0, reset.then_some(Duration::ZERO)).ok();
    }

    pub fn end_writing(&self) -> io::Result<()> {
        Ok(net::shutdown(&*self.0, net::Shutdown::Write)?)
    }

    /// Waits until much can be written, or writing would fail.
    pub async fn has_room(&self) -> io::Result<()> {
        let ask = || match poll(
            &mut [PollFd::new(&*self.0, PollFlags::OUT)],
            Some(&Timespec::default()),
        )? {
            0 => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        };
        self.0.async_io(Interest::WRITABLE, ask).await
    }

    /// Waits for bytes, or for the end, and leaves them to be read.
    pub async fn glimpse<const N: usize>(&self) -> io::Result<Vec<u8>> {
        let peek = || {
            let mut space = [MaybeUninit::uninit(); N];
            let ((seen, _), _) = net::recv(&*self.0, &mut space, RecvFlags::PEEK)?;
            Ok(seen.to_vec())
        };
        self.0.async_io(Interest::READABLE, peek).await
    }
}

impl Deref for Socket {
    type Target = TcpStream;

    fn deref(&self) -> &TcpStream {
        &self.0
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(cx))?;
            match self.0.try_read_buf(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result.map(drop)),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.poll_write_ready(cx))?;
            match self.0.try_write_vectored(data) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.end_writing())
    }
}
