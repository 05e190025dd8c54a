//! The connection to the host. The guest dials and then serves, so that it listens on nothing.
//!
//! At most one socket is open, and a dead one is closed before the next is dialled.

use std::{
    convert::Infallible,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, stream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::UnixStream,
    sync::oneshot,
    time::{Instant, sleep},
};
use tonic::transport::server::Connected;

/// The directory that holds the host's socket. The agent stays in it, so that it still finds the
/// socket after the workload has renamed `/run`.
pub const HOST_DIRECTORY: &str = "/run/berth";
const SOCKET: &str = ".host.sock";
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Yields a connection, and another whenever the last has been dropped.
pub fn connections() -> io::Result<impl Stream<Item = Result<Connection, Infallible>>> {
    std::env::set_current_dir(HOST_DIRECTORY)?;
    Ok(stream::unfold(None, |last: Option<(oneshot::Receiver<_>, Instant)>| async {
        if let Some((dropped, since)) = last {
            let _ = dropped.await;
            // A host that hangs up at once must not make this spin.
            sleep((LONGEST_PAUSE / 10).saturating_sub(since.elapsed())).await;
        }
        let (alive, dropped) = oneshot::channel();
        let connection = Connection { socket: dial().await, _alive: alive };
        Some((Ok(connection), Some((dropped, Instant::now()))))
    }))
}

async fn dial() -> UnixStream {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Ok(socket) = UnixStream::connect(SOCKET).await {
            return socket;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

pub struct Connection {
    socket: UnixStream,
    _alive: oneshot::Sender<Infallible>,
}

impl Connection {
    fn socket(self: Pin<&mut Self>) -> Pin<&mut UnixStream> {
        Pin::new(&mut self.get_mut().socket)
    }
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

type Polled<T> = Poll<io::Result<T>>;

impl AsyncRead for Connection {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Polled<()> {
        self.socket().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Polled<usize> {
        self.socket().poll_write(cx, data)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[IoSlice],
    ) -> Polled<usize> {
        self.socket().poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        self.socket().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        self.socket().poll_shutdown(cx)
    }
}
