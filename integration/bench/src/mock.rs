//! The HTTPS server that sandboxes call.
//!
//! ```text
//! /mib/N   that many MiB
//! /api     200 to a request that has the secret, and 401 to any other
//! /hold    the head of an answer, and then nothing
//! ```

use std::{
    convert::Infallible,
    fs,
    net::TcpListener,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use berth_dev::Background;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Request, Response,
    body::{Frame, Incoming},
    header::{AUTHORIZATION, CONTENT_LENGTH},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer};
use tokio_rustls::TlsAcceptor;

use crate::sealed::NAME;

pub const SECRET: &str = "not-a-real-secret";
static MIB: [u8; 1 << 20] = [b'x'; 1 << 20];

type Answer = Response<UnsyncBoxBody<Bytes, Infallible>>;

/// Has threads of its own, since benchmarks block theirs.
pub struct Mock {
    runtime: Background,
    tls: TlsAcceptor,
    held: Arc<AtomicUsize>,
}

/// Counts an answer for as long as its connection lasts.
struct Held(Arc<AtomicUsize>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Mock {
    /// Writes the certificate of its authority to `roots`.
    pub fn new(roots: &Path) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "The mock's authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        fs::write(roots, authority.pem())?;
        let (mut leaf, key) = (CertificateParams::new([NAME.into()])?, KeyPair::generate()?);
        leaf.use_authority_key_identifier_extension = true;
        let leaf = leaf.signed_by(&key, &authority)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![leaf.into()], key)?;
        let runtime = Background::with_every_core()?;
        Ok(Self { runtime, tls: Arc::new(tls).into(), held: Arc::default() })
    }

    pub fn serve(&self, listener: TcpListener) -> Result<()> {
        let _entered = self.runtime.enter();
        rustix::net::listen(&listener, 4096)?;
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (tls, held) = (self.tls.clone(), self.held.clone());
        self.runtime.spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                let (tls, held) = (tls.clone(), held.clone());
                tokio::spawn(async move {
                    connection.set_nodelay(true)?;
                    let connection = TokioIo::new(tls.accept(connection).await?);
                    let service = service_fn(|request| std::future::ready(answer(&request, &held)));
                    anyhow::Ok(http1::Builder::new().serve_connection(connection, service).await?)
                });
            }
        });
        Ok(())
    }

    /// How many connections wait at `/hold`.
    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }
}

fn answer(request: &Request<Incoming>, held: &Arc<AtomicUsize>) -> hyper::http::Result<Answer> {
    let (path, answer) = (request.uri().path(), Response::builder());
    let frame = |bytes| Ok(Frame::data(Bytes::from_static(bytes)));
    if let Some(mib) = path.strip_prefix("/mib/").and_then(|mib| mib.parse::<usize>().ok()) {
        let body = stream::repeat(&MIB[..]).take(mib).map(frame);
        return answer.header(CONTENT_LENGTH, mib << 20).body(StreamBody::new(body).boxed_unsync());
    }
    if path == "/hold" {
        held.fetch_add(1, Ordering::Relaxed);
        let held = Held(held.clone());
        let never = stream::once(async move {
            let _held = held;
            std::future::pending().await
        });
        let body = stream::iter([frame(b"wait\n")]).chain(never);
        return answer.body(StreamBody::new(body).boxed_unsync());
    }
    let token = request.headers().get(AUTHORIZATION).map(|value| value.as_bytes());
    let known = token.and_then(|token| token.strip_prefix(b"Bearer ")) == Some(SECRET.as_bytes());
    answer.status(if known { 200 } else { 401 }).body(Full::from("{}\n").boxed_unsync())
}
