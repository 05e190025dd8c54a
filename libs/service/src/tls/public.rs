//! The certificate of the gateway's public ports. Clients show none.

use std::{io, path::Path, sync::Arc};

use rustls::{ServerConfig, sign::SingleCertAndKey};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    CERTIFICATE, KEY, certified,
    handshakes::Handshakes,
    provider,
    watched::{Watched, watch},
};

#[derive(Clone)]
pub struct PublicTls {
    config: Watched<ServerConfig>,
    handshakes: Arc<Handshakes>,
}

impl PublicTls {
    /// Reads `cert.pem` and `key.pem`, now and whenever they change.
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let config = watch(directory, [CERTIFICATE, KEY], |[chain, key], _| {
            let own = SingleCertAndKey::from(certified(chain, key)?);
            let mut config = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(own));
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            Ok(config)
        })?;
        Ok(Self { config, handshakes: Arc::default() })
    }

    /// Shakes hands for HTTP/2 or 1.1, within a bounded time. Call it in the connection's own task.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let config = self.config.borrow().clone();
        self.handshakes.run(TlsAcceptor::from(config).accept(stream)).await
    }
}
