//! TLS: mutual inside the mesh, and the server's alone at the gateway's public ports.

mod credentials;
mod handshakes;
mod mutual;
mod public;
mod watched;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::{
    InconsistentKeys,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

pub(crate) use self::{handshakes::Handshakes, mutual::Proof};
pub use self::{mutual::MeshTls, public::PublicTls};

const AUTHORITIES: &str = "ca.pem";
const CERTIFICATE: &str = "cert.pem";
const KEY: &str = "key.pem";

/// Named, since the build has two and so rustls has no default.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn certificates(name: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = found.ok().with_context(|| format!("{name} is not whole PEM"))?;
    ensure!(!found.is_empty(), "{name} has no certificate");
    Ok(found)
}

fn certified(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>> {
    let chain = certificates(CERTIFICATE, chain)?;
    // The parser's error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key).ok();
    let key = key.with_context(|| format!("{KEY} has no whole, unencrypted private key"))?;
    match CertifiedKey::from_der(chain, key, &provider()) {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            bail!("{KEY} is not the key of {CERTIFICATE}")
        }
        pair => Ok(Arc::new(pair.with_context(|| format!("cannot use {CERTIFICATE} and {KEY}"))?)),
    }
}
