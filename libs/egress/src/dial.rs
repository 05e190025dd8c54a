//! The way out. A name is resolved here, as the host resolves it, and the address that is dialled is
//! one that was checked. No message names an address behind a name, which could map the host's network.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_network::Fence;
use berth_rules::Host;
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::{Mutex, RwLock};
use rustls::{ClientConfig, RootCertStore, client::Resumption, pki_types::ServerName};
use tokio::{
    net::TcpStream,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{
    channel::Bounds, leaf::CRYPTO, refusal::Refusal, sandbox::Sandbox, share::PATIENCE,
    socket::Socket,
};

const RECENT: Duration = Duration::from_secs(5);
const RECENT_NAMES: usize = 256;
/// Of each family.
const TRIED_ADDRESSES: usize = 2;
/// Before the next address is tried beside the last, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Outside {
    fence: RwLock<Arc<Fence>>,
    tls: ClientConfig,
}

impl Outside {
    pub fn new(roots: RootCertStore) -> io::Result<Self> {
        let mut tls = ClientConfig::builder_with_provider(CRYPTO.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        // One tenant must not take up a session that another began.
        tls.resumption = Resumption::disabled();
        Ok(Self { fence: RwLock::default(), tls })
    }

    pub fn confine(&self, bounds: &Bounds) -> io::Result<()> {
        let fence = Fence::parse(&bounds.allow_private, &bounds.block, &bounds.mesh)?;
        *self.fence.write() = fence.into();
        Ok(())
    }

    /// Verifies that the other end is `name`.
    pub async fn secure(
        &self,
        socket: Socket,
        name: &str,
        protocols: Vec<Vec<u8>>,
    ) -> Result<TlsStream<Socket>, Refusal> {
        let failed = |error: io::Error| match error.get_ref().and_then(|it| it.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(why)) => {
                Refusal::unsafe_upstream(format!("the certificate of {name} is not trusted: {why}"))
            }
            _ => Refusal::failed(format!("TLS with {name} failed: {error}")),
        };
        let mut config = self.tls.clone();
        config.alpn_protocols = protocols;
        let handshake = async {
            let server = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
            timeout(PATIENCE, TlsConnector::from(Arc::new(config)).connect(server, socket)).await?
        };
        handshake.await.map_err(failed)
    }
}

/// One sandbox's latest lookups, so that a burst of connections needs only a few.
#[derive(Default)]
pub struct Recent(Mutex<HashMap<String, (Instant, Vec<IpAddr>)>>);

impl Recent {
    fn get(&self, name: &str) -> Option<Vec<IpAddr>> {
        self.0.lock().get(name).filter(|(time, _)| time.elapsed() < RECENT).map(|it| it.1.clone())
    }

    fn put(&self, name: &str, addresses: Vec<IpAddr>) {
        let mut names = self.0.lock();
        if names.len() >= RECENT_NAMES {
            names.clear();
        }
        names.insert(name.into(), (Instant::now(), addresses));
    }
}

impl Sandbox {
    /// The caller has asked the policy.
    pub async fn dial(&self, host: &Host, port: u16) -> Result<Socket, Refusal> {
        let addresses = match host {
            Host::Address(address) => vec![*address],
            Host::Name(name) => within_patience(self.resolve(name))
                .await
                .map_err(|error| Refusal::failed(format!("cannot resolve {name}: {error}")))?,
        };
        let fence = self.outside.fence.read().clone();
        let (mut families, mut why) = ([Vec::new(), Vec::new()], "is unknown");
        for address in addresses {
            let to = SocketAddr::new(address.to_canonical(), port);
            let family = &mut families[usize::from(to.is_ipv6())];
            if family.len() < TRIED_ADDRESSES {
                match fence.check(to) {
                    Ok(()) => family.push(to),
                    Err(cause) => why = cause,
                }
            }
        }
        let turns =
            (0..TRIED_ADDRESSES).flat_map(|n| families.iter().filter_map(move |it| it.get(n)));
        let permitted = Vec::from_iter(turns.copied());
        if permitted.is_empty() {
            return Err(Refusal::denied(format!("the address of {host}:{port} {why}")));
        }
        let connect = async {
            let _permit = self.share.dials.acquire().await;
            Socket::new(race(permitted).await?, &self.share)
        };
        let failed = |error| Refusal::failed(format!("cannot reach {host}:{port}: {error}"));
        within_patience(connect).await.map_err(failed)
    }

    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        if let Some(addresses) = self.recent.get(name) {
            return Ok(addresses);
        }
        let permit = self.share.lookups.clone().acquire_owned().await;
        if let Some(addresses) = self.recent.get(name) {
            return Ok(addresses);
        }
        let question = (name.to_owned(), 0);
        // The thread has the permit, since it cannot be cancelled.
        let found = spawn_blocking(move || (question.to_socket_addrs(), permit)).await?;
        let addresses = Vec::from_iter(found.0?.map(|address| address.ip()));
        self.recent.put(name, addresses.clone());
        Ok(addresses)
    }
}

pub async fn within_patience<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(PATIENCE, work).await?
}

async fn race(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let (mut waiting, mut trying) = (addresses.into_iter(), FuturesUnordered::new());
    let mut first_error = None;
    loop {
        trying.extend(waiting.next().map(TcpStream::connect));
        tokio::select! {
            outcome = trying.next() => match outcome {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => drop(first_error.get_or_insert(error)),
                None => return Err(first_error.unwrap_or(ErrorKind::NotFound.into())),
            },
            () = sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}
