//! A connection to a gateway over TLS. Nothing is sent before its certificate has been verified.

use std::{io, path::Path, sync::Arc};

use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::{Fault, Reason, Result};

/// `endpoint` has the scheme `http`, since tonic takes `https` as a call for its own TLS.
pub(crate) fn channel(endpoint: Endpoint, ca_file: Option<&Path>) -> Result<Channel> {
    let uri = endpoint.uri();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let name = ServerName::try_from(host.clone()).map_err(|e| Fault::invalid("endpoint", e))?;
    let address = (host, uri.port_u16().unwrap_or(443));
    let origin = uri.to_string().replacen("http", "https", 1).parse();
    let origin = origin.map_err(|error| Fault::invalid("endpoint", error))?;

    let mut config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| Reason::Internal.because(error))?
        .with_root_certificates(roots(ca_file)?)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    let tls = TlsConnector::from(Arc::new(config));
    let connect = move |_: Uri| {
        let (tls, name, address) = (tls.clone(), name.clone(), address.clone());
        async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            io::Result::Ok(TokioIo::new(tls.connect(name, stream).await?))
        }
    };
    Ok(endpoint.origin(origin).connect_with_connector_lazy(tower::service_fn(connect)))
}

fn roots(ca_file: Option<&Path>) -> Result<RootCertStore> {
    let refuse = |problem: String| Fault::invalid("BERTH_CA_FILE", problem);
    let certificates = match ca_file {
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| refuse(format!("cannot read {}: {error}", file.display())))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    match ca_file {
        _ if !roots.is_empty() => Ok(roots),
        Some(file) => Err(refuse(format!("{} holds no certificate in PEM", file.display()))),
        None => Err(refuse("must be set, since this machine trusts no authority".into())),
    }
}
