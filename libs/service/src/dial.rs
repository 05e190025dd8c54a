//! Reaching whichever replica of a process answers. A caller keeps one connection, and each time
//! that breaks it begins with another replica. Callers begin at random, which spreads the load.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use berth_api::limits;
use http::{HeaderMap, HeaderValue, Uri, header::AUTHORIZATION};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::{net::TcpStream, time::timeout};
use tonic::transport::{Channel, Endpoint};

use crate::{Member, MeshTls, Peer, incoming::Io};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Where there is another to try.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// An endpoint with the mesh's HTTP/2 settings.
pub fn endpoint(url: Uri) -> Endpoint {
    Endpoint::from(url)
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_frame_size(limits::FRAME_BYTES)
}

/// How a process shows that it belongs to the mesh.
#[derive(Clone)]
pub enum Dialer {
    Token(HeaderValue),
    Tls(MeshTls),
}

impl Dialer {
    pub fn with_token(token: &SecretString) -> anyhow::Result<Self> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
        authorization.set_sensitive(true);
        Ok(Self::Token(authorization))
    }

    /// With TLS, only `member` is accepted at those addresses.
    pub fn dial(&self, member: Member, replicas: &[Uri]) -> Peer {
        self.dial_with_window(member, replicas, limits::CONNECTION_WINDOW)
    }

    pub(crate) fn dial_with_window(&self, member: Member, replicas: &[Uri], window: u32) -> Peer {
        let next = AtomicUsize::new(rand::random_range(0..replicas.len()));
        let target = Target { dialer: self.clone(), member, replicas: replicas.into(), next };
        let target = Arc::new(target);
        let current = Mutex::new((self.clone(), target.channel(window)));
        Peer::new(Link { target, window, current })
    }
}

/// The way to one process, and the connection that new calls take.
pub(crate) struct Link {
    target: Arc<Target>,
    window: u32,
    current: Mutex<(Dialer, Channel)>,
}

impl Link {
    pub(crate) fn member(&self) -> &Member {
        &self.target.member
    }

    /// Replaces whatever token a forwarded call came with.
    pub(crate) fn sign(&self, headers: &mut HeaderMap) {
        match &self.target.dialer {
            Dialer::Token(token) => headers.insert(AUTHORIZATION, token.clone()),
            Dialer::Tls(_) => headers.remove(AUTHORIZATION),
        };
    }

    /// A connection that is left behind ends with its last call.
    pub(crate) fn channel(&self) -> Channel {
        let mut current = self.current.lock();
        let (dialer, channel) = &mut *current;
        if let Dialer::Tls(tls) = dialer
            && tls.take_change()
        {
            *channel = self.target.channel(self.window);
        }
        channel.clone()
    }
}

struct Target {
    dialer: Dialer,
    member: Member,
    replicas: Box<[Uri]>,
    next: AtomicUsize,
}

impl Target {
    /// Connects on first use, and again when the connection breaks.
    fn channel(self: &Arc<Self>, window: u32) -> Channel {
        let mut url = self.replicas[0].clone();
        if let (Dialer::Tls(_), Some(authority)) = (&self.dialer, url.authority()) {
            // tonic would shake hands itself for `https`.
            url = format!("http://{authority}").parse().expect("it was a URL before");
        }
        let target = self.clone();
        endpoint(url)
            .initial_connection_window_size(window)
            .http2_keep_alive_interval(PING_INTERVAL)
            .connect_timeout((CONNECT_TIMEOUT + HANDSHAKE_TIMEOUT) * self.replicas.len() as u32)
            .connect_with_connector_lazy(tower::service_fn(move |_| target.clone().connect_any()))
    }

    async fn connect_any(self: Arc<Self>) -> io::Result<TokioIo<Box<dyn Io>>> {
        let mut connected = Err(io::ErrorKind::NotConnected.into());
        for _ in 0..self.replicas.len() {
            let number = self.next.fetch_add(1, Ordering::Relaxed) % self.replicas.len();
            connected = self.connect(&self.replicas[number]).await;
            if connected.is_ok() {
                break;
            }
        }
        connected.map(TokioIo::new)
    }

    async fn connect(&self, url: &Uri) -> io::Result<Box<dyn Io>> {
        let secure = url.scheme_str() == Some("https");
        if secure && matches!(self.dialer, Dialer::Token(_)) {
            return Err(io::Error::other("an https address needs BERTH_TLS_DIR"));
        }
        let port = url.port_u16().unwrap_or(if secure { 443 } else { 80 });
        let address = format!("{}:{port}", url.host().unwrap_or_default());
        let patience = if self.replicas.len() == 1 { CONNECT_TIMEOUT } else { REPLICA_TIMEOUT };
        let stream = timeout(patience, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        let Dialer::Tls(tls) = &self.dialer else { return Ok(Box::new(stream)) };
        Ok(Box::new(timeout(HANDSHAKE_TIMEOUT, tls.connect(&self.member, stream)).await??))
    }
}
