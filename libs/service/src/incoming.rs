//! The connections of a service's port. Each handshake has a task of its own, so none holds up
//! another, and they are answered from the moment the port is bound, while the service starts.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::mpsc,
};
use tonic::transport::server::{Connected, TcpIncoming};

use crate::{
    MeshTls, PublicTls,
    tls::{Handshakes, Proof},
};

/// After a failure to accept, which means that no file is left.
const REST: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) enum Security {
    Plain,
    Public(PublicTls),
    Mutual(MeshTls),
}

pub(crate) type Incoming = Pin<Box<dyn Stream<Item = io::Result<Connection>> + Send + Sync>>;

/// Listens until the stream is dropped.
pub(crate) fn listen(address: SocketAddr, security: Security) -> io::Result<Incoming> {
    let mut port = TcpIncoming::bind(address)?.with_nodelay(Some(true));
    let (ready, mut connections) = mpsc::unbounded_channel();
    let handshakes = Arc::new(Handshakes::default());
    tokio::spawn(async move {
        loop {
            let accepted = tokio::select! {
                Some(accepted) = port.next() => accepted,
                () = ready.closed() => return,
            };
            match accepted {
                Ok(stream) => {
                    let (security, handshakes) = (security.clone(), handshakes.clone());
                    tokio::spawn(greet(stream, security, handshakes, ready.clone()));
                }
                Err(error) => {
                    tracing::warn!(%error, "a connection was not accepted");
                    tokio::time::sleep(REST).await;
                }
            }
        }
    });
    Ok(Box::pin(stream::poll_fn(move |context| connections.poll_recv(context)).map(Ok)))
}

async fn greet(
    stream: TcpStream,
    security: Security,
    handshakes: Arc<Handshakes>,
    ready: mpsc::UnboundedSender<Connection>,
) {
    let from = stream.peer_addr().ok().map(tracing::field::display);
    let connection = match &security {
        Security::Plain => Ok(Connection::new(stream, None)),
        Security::Public(tls) => {
            tls.accept(stream).await.map(|stream| Connection::new(stream, None))
        }
        Security::Mutual(tls) => {
            let accepted = handshakes.run(tls.accept(stream)).await;
            accepted.map(|(stream, proof)| Connection::new(stream, Some(proof)))
        }
    };
    match (connection, security) {
        (Ok(connection), _) => _ = ready.send(connection),
        (Err(error), Security::Mutual(_)) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!(from, %error, "a handshake was refused");
        }
        // A probe of the port, or anybody at all.
        (Err(error), _) => tracing::debug!(from, %error, "a handshake failed"),
    }
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Among the extensions of every request. `None` where callers show no certificate.
pub(crate) type Shown = Option<Arc<Proof>>;

pub(crate) struct Connection {
    io: Box<dyn Io>,
    shown: Shown,
}

impl Connection {
    fn new(io: impl Io + 'static, proof: Option<Proof>) -> Self {
        Self { io: Box::new(io), shown: proof.map(Arc::new) }
    }
}

impl Connected for Connection {
    type ConnectInfo = Shown;

    fn connect_info(&self) -> Shown {
        self.shown.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
