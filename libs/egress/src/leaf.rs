//! The certificates that a sandbox is shown when its TLS is opened.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use berth_rules::Egress;
use parking_lot::Mutex;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::{
    ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivatePkcs8KeyDer},
    server::NoServerSessionStorage,
    sign::{CertifiedKey, SingleCertAndKey},
};
use time::{Duration, OffsetDateTime};

const KEPT_LEAVES: usize = 128;
const COMMON_NAME_BYTES: usize = 64;
/// For a guest whose clock is behind.
const BACKDATING: Duration = Duration::days(1);
/// Longer than any issuer, with which its leaves are thrown away.
const LIFETIME: Duration = Duration::days(30);

pub static CRYPTO: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| aws_lc_rs::default_provider().into());

pub struct Signer {
    certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    /// The issuer's name constraints.
    domains: Vec<String>,
    leaves: Mutex<HashMap<String, Arc<CertifiedKey>>>,
}

impl Signer {
    /// None if the grant has no issuer that can be read.
    pub fn new(certificate: &[u8], key: &[u8], egress: &Egress) -> Option<Self> {
        let certificate = CertificateDer::from(certificate.to_vec());
        let issuer = Issuer::from_ca_cert_der(&certificate, KeyPair::try_from(key).ok()?).ok()?;
        let domains = egress.inspected_domains().into_iter().map(String::from).collect();
        Some(Self { certificate, issuer, domains, leaves: Mutex::default() })
    }

    /// For one handshake, with no resumption. None for a name that the issuer is not good for.
    pub fn config(&self, name: &str) -> Option<ServerConfig> {
        let covers = |domain: &String| {
            let front = name.strip_suffix(domain);
            domain.is_empty() || front.is_some_and(|it| it.is_empty() || it.ends_with('.'))
        };
        if !self.domains.iter().any(covers) {
            return None;
        }
        let mut config = ServerConfig::builder_with_provider(CRYPTO.clone())
            .with_safe_default_protocol_versions()
            .ok()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(self.leaf(name)?)));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Some(config)
    }

    fn leaf(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        let mut leaves = self.leaves.lock();
        if let Some(leaf) = leaves.get(name) {
            return Some(leaf.clone());
        }
        if leaves.len() >= KEPT_LEAVES {
            leaves.clear();
        }
        let leaf = Arc::new(self.sign(name)?);
        leaves.insert(name.into(), leaf.clone());
        Some(leaf)
    }

    fn sign(&self, name: &str) -> Option<CertifiedKey> {
        let mut params = CertificateParams::new([name.into()]).ok()?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Berth egress proxy");
        if name.len() <= COMMON_NAME_BYTES {
            params.distinguished_name.push(DnType::CommonName, name);
        }
        let now = OffsetDateTime::now_utc();
        (params.not_before, params.not_after) = (now - BACKDATING, now + LIFETIME);
        // These two write the key identifiers, without which Python 3.13 refuses a certificate.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).ok()?;
        let chain =
            vec![params.signed_by(&key, &self.issuer).ok()?.into(), self.certificate.clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        CertifiedKey::from_der(chain, key.into(), &CRYPTO).ok()
    }
}
