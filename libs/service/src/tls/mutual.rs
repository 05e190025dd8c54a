//! Mutual TLS between the processes of the mesh.
//!
//! A connection outlasts the certificate that it was made with. So a port checks its caller's again
//! as calls begin, and a caller whose files have changed makes a new connection for its next call.
//! Calls that are under way go on.

use std::{
    io,
    net::Ipv4Addr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{Fault, Reason};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::{
    AUTHORITIES, CERTIFICATE, KEY,
    credentials::Credentials,
    watched::{Watched, watch},
};
use crate::Member;

/// A check costs more than most calls do, so it asks whether a chain will still be good after this.
const FORESIGHT: Duration = Duration::from_secs(300);
/// How often one that will not is checked.
const NEAR_EXPIRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct MeshTls(Watched<Credentials>);

impl MeshTls {
    /// Reads `ca.pem`, `cert.pem` and `key.pem`, now and whenever they change.
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let watched = watch(directory, [AUTHORITIES, CERTIFICATE, KEY], |[ca, chain, key], old| {
            Credentials::new(ca, chain, key, old)
        });
        watched.map(Self)
    }

    /// From what those files would hold.
    pub fn fixed(authorities: &str, chain: &str, key: &str) -> anyhow::Result<Self> {
        let own = Credentials::new(authorities.as_bytes(), chain.as_bytes(), key.as_bytes(), None)?;
        Ok(Self(tokio::sync::watch::channel(Arc::new(own)).1))
    }

    pub(crate) fn member(&self) -> Member {
        self.current().member.clone()
    }

    /// Whether the files have been reloaded since this copy last asked.
    pub(crate) fn take_change(&mut self) -> bool {
        self.0.borrow_and_update().has_changed()
    }

    fn current(&self) -> Arc<Credentials> {
        self.0.borrow().clone()
    }

    pub(crate) async fn connect(
        &self,
        expected: &Member,
        stream: TcpStream,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let config = Arc::new(self.current().client(expected.clone())?);
        // With an address for a name, none is sent.
        let name = ServerName::IpAddress(Ipv4Addr::UNSPECIFIED.into());
        TlsConnector::from(config).connect(name, stream).await
    }

    pub(crate) async fn accept(
        &self,
        stream: TcpStream,
    ) -> io::Result<(server::TlsStream<TcpStream>, Proof)> {
        let credentials = self.current();
        let stream = TlsAcceptor::from(credentials.server.clone()).accept(stream).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let (member, checked) = Checked::of(&chain, credentials)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, format!("{error:#}")))?;
        Ok((stream, Proof { tls: self.clone(), chain, member, checked: Mutex::new(checked) }))
    }
}

/// A chain is known to be good under these credentials, until then.
struct Checked(Arc<Credentials>, Instant);

impl Checked {
    fn of(chain: &[CertificateDer], own: Arc<Credentials>) -> anyhow::Result<(Member, Self)> {
        let (member, lasts) = match own.caller(chain, FORESIGHT) {
            Ok(member) => (member, FORESIGHT),
            Err(_) => (own.caller(chain, Duration::ZERO)?, NEAR_EXPIRY),
        };
        Ok((member, Self(own, Instant::now() + lasts)))
    }
}

/// Who is at the other end of an accepted connection.
pub(crate) struct Proof {
    tls: MeshTls,
    chain: Vec<CertificateDer<'static>>,
    member: Member,
    checked: Mutex<Checked>,
}

impl Proof {
    /// Fails once the certificate has expired or its authority has been removed, and with the
    /// reason that a new connection would give.
    pub(crate) fn member(&self) -> Result<&Member, Fault> {
        let mut checked = self.checked.lock();
        let own = self.tls.current();
        if !Arc::ptr_eq(&checked.0, &own) || Instant::now() > checked.1 {
            (_, *checked) = Checked::of(&self.chain, own).map_err(|error| {
                Reason::Unavailable.because(format!(
                    "the certificate of {} is no longer accepted: {error:#}",
                    self.member
                ))
            })?;
        }
        Ok(&self.member)
    }
}
