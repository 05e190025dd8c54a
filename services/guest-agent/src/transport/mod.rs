//! The connection to the host. The guest serves, whichever end dials: see [`Line`].
//!
//! At most one socket is open, and a dead one is closed before the next is dialled. A socket to the
//! host cannot be saved, so while the sandbox is held a connection outlives its socket: see `Hold`
//! in guest.proto. The host reads the old socket to its end, so no byte is lost or repeated.

mod dial;

use std::{
    convert::Infallible,
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, Stream, future::BoxFuture, stream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::UnixStream,
    sync::oneshot,
    time::{Instant, sleep},
};
use tonic::transport::server::Connected;

pub use self::dial::Line;
use crate::source::Socket;

/// The directory that holds the host's socket. The agent stays in it, so that it still finds the
/// socket after the workload has renamed `/run`.
pub const HOST_DIRECTORY: &str = "/run/berth";
pub const SOCKET: &str = ".host.sock";
/// A host that hangs up at once must not make the guest spin.
const SHORTEST_LIFE: Duration = Duration::from_millis(20);
/// The host's first byte on a socket that carries on the last one's connection.
const CARRY_ON: u8 = 0;

/// While it is set, a connection outlives its socket.
#[derive(Clone, Default)]
pub struct Tether(Arc<AtomicBool>);

impl Tether {
    pub fn set(&self, on: bool) {
        self.0.store(on, Ordering::Relaxed);
    }
}

/// A socket, and the byte that has been read from it.
type Greeting = (Socket, u8);

/// Yields a connection on `line`, and another whenever the last is over.
pub fn connections(
    line: Line,
    tether: Tether,
) -> impl Stream<Item = Result<Connection, Infallible>> + use<> {
    let line = Arc::new(line);
    stream::unfold(None, move |last: Option<(oneshot::Receiver<Greeting>, Instant)>| {
        let (line, tether) = (line.clone(), tether.clone());
        async move {
            let (socket, unread) = match last {
                None => (dial::connect(&line).await, None),
                Some((successor, since)) => match successor.await {
                    Ok((socket, first)) => (socket, Some(first)),
                    Err(_) => {
                        sleep(SHORTEST_LIFE.saturating_sub(since.elapsed())).await;
                        (dial::connect(&line).await, None)
                    }
                },
            };
            let (sender, successor) = oneshot::channel();
            let link = Link::Open(socket);
            let connection = Connection { link, unread, line, tether, successor: Some(sender) };
            Some((Ok(connection), Some((successor, Instant::now()))))
        }
    })
}

/// One task must do both its reading and its writing, since they share a waker between sockets.
pub struct Connection {
    link: Link,
    /// Its first byte, if that was read to tell it from the last connection.
    unread: Option<u8>,
    line: Arc<Line>,
    tether: Tether,
    /// Takes a socket that turns out to begin the next connection.
    successor: Option<oneshot::Sender<Greeting>>,
}

enum Link {
    Open(Socket),
    Dialling(BoxFuture<'static, Greeting>),
    Over,
}

type Polled<T> = Poll<io::Result<T>>;

impl Connection {
    /// `None` once the host has begun another connection.
    fn poll_socket(&mut self, cx: &mut Context) -> Poll<Option<Pin<&mut UnixStream>>> {
        if let Link::Dialling(greeting) = &mut self.link {
            self.link = match ready!(greeting.poll_unpin(cx)) {
                (socket, CARRY_ON) => Link::Open(socket),
                other => {
                    let _ = self.successor.take().map(|successor| successor.send(other));
                    Link::Over
                }
            };
        }
        Poll::Ready(match &mut self.link {
            Link::Open(socket) => Some(Pin::new(&mut **socket)),
            _ => None,
        })
    }

    fn poll_writer(&mut self, cx: &mut Context) -> Polled<Pin<&mut UnixStream>> {
        self.poll_socket(cx).map(|socket| socket.ok_or(ErrorKind::BrokenPipe.into()))
    }
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Polled<()> {
        if buffer.remaining() == 0 {
            return Poll::Ready(Ok(()));
        } else if let Some(first) = self.unread.take() {
            buffer.put_slice(&[first]);
            return Poll::Ready(Ok(()));
        }
        let tethered = self.tether.0.load(Ordering::Relaxed);
        while let Some(socket) = ready!(self.poll_socket(cx)) {
            // After a short read, `poll_read` waits for the next event. gVisor has none for an end
            // of input that came together with the last bytes, or for what is past the 208 KiB that it
            // reads at once. So this reads until nothing is left.
            ready!(socket.poll_read_ready(cx))?;
            match socket.try_read_buf(buffer) {
                // This closes the socket, which the host is waiting for.
                Ok(0) if tethered => {
                    self.link = Link::Dialling(dial::reconnect(self.line.clone()).boxed());
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(drop)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Polled<usize> {
        ready!(self.poll_writer(cx))?.poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[IoSlice],
    ) -> Polled<usize> {
        ready!(self.poll_writer(cx))?.poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// A socket keeps nothing back.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Polled<()> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        ready!(self.poll_socket(cx)).map_or(Poll::Ready(Ok(())), |socket| socket.poll_shutdown(cx))
    }
}

#[cfg(test)]
mod tests;
