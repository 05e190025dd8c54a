//! One process's certificate and the authorities that it trusts, at one moment.
//!
//! A peer is whoever the one URI in its certificate names. Addresses and DNS names count for nothing.

use std::{
    fmt, io,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore,
    ServerConfig, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier,
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};

use super::{AUTHORITIES, CERTIFICATE, certificates, certified, provider};
use crate::Member;

const HTTP_2: &[u8] = b"h2";

pub(super) struct Credentials {
    prefix: String,
    pub member: Member,
    own: Arc<CertifiedKey>,
    roots: Arc<RootCertStore>,
    clients: Arc<dyn ClientCertVerifier>,
    pub server: Arc<ServerConfig>,
}

impl Credentials {
    /// Refuses a certificate that its peers would refuse, and one that names another process than
    /// the one `before` it.
    pub fn new(
        authorities: &[u8],
        chain: &[u8],
        key: &[u8],
        before: Option<&Self>,
    ) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(AUTHORITIES, authorities)? {
            roots.add(authority).with_context(|| format!("cannot use {AUTHORITIES}"))?;
        }
        let (roots, own) = (Arc::new(roots), certified(chain, key)?);
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        let (leaf, rest) = (&own.cert[0], &own.cert[1..]);
        clients
            .verify_client_cert(leaf, rest, UnixTime::now())
            .and_then(|_| verify_server(&roots, leaf, rest, UnixTime::now()))
            .with_context(|| format!("{CERTIFICATE} is not valid under {AUTHORITIES}"))?;
        let (prefix, member) = named(leaf).with_context(|| format!("cannot use {CERTIFICATE}"))?;
        if let Some(old) = before.filter(|old| old.prefix != prefix || old.member != member) {
            bail!("{CERTIFICATE} names {prefix}/{member}, not {}/{}", old.prefix, old.member);
        }

        let mut server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(clients.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(own.clone())));
        server.alpn_protocols = vec![HTTP_2.into()];
        // A resumed session would show no certificate.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Ok(Self { prefix, member, own, roots, clients, server: Arc::new(server) })
    }

    /// For a connection that must reach `expected` and no other.
    pub fn client(self: Arc<Self>, expected: Member) -> io::Result<ClientConfig> {
        let own = Arc::new(SingleCertAndKey::from(self.own.clone()));
        let mut client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Expecting(expected, self)))
            .with_client_cert_resolver(own);
        client.alpn_protocols = vec![HTTP_2.into()];
        client.resumption = Resumption::disabled();
        Ok(client)
    }

    /// Who a caller is, if its chain is good at a time that is `ahead` of now.
    pub fn caller(&self, chain: &[CertificateDer], ahead: Duration) -> Result<Member> {
        let time = UnixTime::since_unix_epoch(UNIX_EPOCH.elapsed()? + ahead);
        let (leaf, rest) = chain.split_first().context("it showed no certificate")?;
        self.clients.verify_client_cert(leaf, rest, time)?;
        let caller = self.peer(leaf)?;
        let both_hosts = matches!((&caller, &self.member), (Member::Host(_), Member::Host(_)));
        ensure!(!both_hosts, "it is {caller}, and no host calls a host");
        Ok(caller)
    }

    fn peer(&self, leaf: &CertificateDer) -> Result<Member> {
        let (prefix, member) = named(leaf)?;
        ensure!(prefix == self.prefix, "it belongs to the mesh {prefix}, not to {}", self.prefix);
        Ok(member)
    }
}

fn named(leaf: &CertificateDer) -> Result<(String, Member)> {
    let leaf = webpki::EndEntityCert::try_from(leaf).ok().context("it cannot be parsed")?;
    let names: Vec<_> = leaf.valid_uri_names().collect();
    let [id] = names[..] else { bail!("it has {} URI names, and needs one", names.len()) };
    let (prefix, member) =
        Member::in_id(id).with_context(|| format!("its name {id:?} is no process of a mesh"))?;
    Ok((prefix.into(), member))
}

fn verify_server(
    roots: &RootCertStore,
    leaf: &CertificateDer,
    rest: &[CertificateDer],
    now: UnixTime,
) -> Result<(), Error> {
    let (leaf, algorithms) =
        (ParsedCertificate::try_from(leaf)?, provider().signature_verification_algorithms.all);
    verify_server_cert_signed_by_trust_anchor(&leaf, roots, rest, now, algorithms)
}

struct Expecting(Member, Arc<Credentials>);

impl fmt::Debug for Expecting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expecting({})", self.0)
    }
}

impl ServerCertVerifier for Expecting {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self(expected, credentials) = self;
        verify_server(&credentials.roots, leaf, rest, now)?;
        let problem = match credentials.peer(leaf) {
            Ok(found) if found == *expected => return Ok(ServerCertVerified::assertion()),
            Ok(found) => format!("it is {found}, not {expected}"),
            Err(error) => format!("{error:#}"),
        };
        Err(CertificateError::Other(OtherError(Arc::new(io::Error::other(problem)))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.1.clients.verify_tls12_signature(message, leaf, signature)
    }

    /// The proof that a peer has its key is the same on both sides.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.1.clients.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.clients.supported_verify_schemes()
    }
}
