//! A tenant's certificate authorities. The root is what its sandboxes trust, and its key stays here.
//! A host gets an issuer below it, which is good for a day, for TLS servers, and for the domains of
//! one policy.
//!
//! Both have what the strictest verifiers demand: key identifiers, critical basic constraints and
//! key usage.

use std::net::{Ipv4Addr, Ipv6Addr};

use berth_service::uid::TenantUid;
use bytes::Bytes;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, Error,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
    PKCS_ECDSA_P256_SHA256,
};
use time::{Duration, OffsetDateTime};
use uuid::Uuid;

/// Processes in saved memory have read the root, and so it is never replaced.
const ROOT_LIFETIME: Duration = Duration::days(30 * 365);
const ISSUER_LIFETIME: Duration = Duration::DAY;
/// The rest of its life is how long this service may be down.
const RENEW_AFTER: Duration = Duration::hours(4);
const CLOCK_SKEW: Duration = Duration::DAY;

/// In DER, and the key in PKCS #8.
pub struct Authority {
    pub certificate: Bytes,
    pub key: Bytes,
}

pub struct Issuer {
    pub authority: Authority,
    domains: Vec<String>,
    renew_time: OffsetDateTime,
}

impl Authority {
    pub fn root(tenant: TenantUid, now: OffsetDateTime) -> Result<Self, Error> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let params = params(format!("Berth root {tenant}"), 1, now, ROOT_LIFETIME);
        Ok(Self::new(&params.self_signed(&key)?, &key))
    }

    /// The empty domain is above all names.
    pub fn issue(&self, domains: Vec<String>, now: OffsetDateTime) -> Result<Issuer, Error> {
        let mut params =
            params(format!("Berth egress {}", Uuid::new_v4()), 0, now, ISSUER_LIFETIME);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let permitted = if domains.iter().any(String::is_empty) { &[] } else { &domains[..] };
        let addresses = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let everywhere = |any| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(any, 0));
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: permitted.iter().cloned().map(GeneralSubtree::DnsName).collect(),
            excluded_subtrees: addresses.map(everywhere).into(),
        });
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let authority = Self::new(&params.signed_by(&key, &self.signer()?)?, &key);
        Ok(Issuer { authority, domains, renew_time: now + RENEW_AFTER })
    }

    fn new(certificate: &rcgen::Certificate, key: &KeyPair) -> Self {
        Self { certificate: certificate.der().to_vec().into(), key: key.serialize_der().into() }
    }

    fn signer(&self) -> Result<rcgen::Issuer<'static, KeyPair>, Error> {
        rcgen::Issuer::from_ca_cert_der(&self.certificate[..].into(), self.key[..].try_into()?)
    }
}

impl Issuer {
    pub fn is_due(&self, now: OffsetDateTime) -> bool {
        now >= self.renew_time
    }

    pub fn is_for(&self, domains: &[String]) -> bool {
        self.domains == domains
    }
}

fn params(name: String, depth: u8, now: OffsetDateTime, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(depth));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.use_authority_key_identifier_extension = true;
    (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + lifetime);
    params
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command, sync::Arc};

    use base64::{Engine, prelude::BASE64_STANDARD};
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        crypto::aws_lc_rs::default_provider,
        pki_types::UnixTime,
    };

    use super::*;

    fn root() -> Authority {
        Authority::root(TenantUid::generate(), OffsetDateTime::now_utc()).unwrap()
    }

    fn issue(root: &Authority, domains: &[&str], age: Duration) -> Issuer {
        let domains = domains.iter().map(|&domain| domain.into()).collect();
        root.issue(domains, OffsetDateTime::now_utc() - age).unwrap()
    }

    /// Whether a certificate that `issuer` signs for `name` is trusted. Two verifiers must agree.
    fn trusted(root: &Authority, issuer: &Issuer, name: &str) -> bool {
        let mut leaf = CertificateParams::new([name.to_owned()]).unwrap();
        leaf.use_authority_key_identifier_extension = true;
        let signer = issuer.authority.signer().unwrap();
        let leaf = leaf.signed_by(&KeyPair::generate().unwrap(), &signer).unwrap();
        let between = &issuer.authority.certificate[..];

        let mut roots = RootCertStore::empty();
        roots.add(root.certificate[..].into()).unwrap();
        let rustls =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::new(default_provider()));
        let (rustls, server) = (rustls.build().unwrap(), name.try_into().unwrap());
        let rustls =
            rustls.verify_server_cert(leaf.der(), &[between.into()], &server, &[], UnixTime::now());

        let directory = tempfile::tempdir().unwrap();
        for (file, der) in [("root", &*root.certificate), ("issuer", between), ("leaf", leaf.der())]
        {
            let text = BASE64_STANDARD.encode(der);
            let pem = format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
            fs::write(directory.path().join(file), pem).unwrap();
        }
        // These are the checks that Python 3.13 turns on.
        let check = "verify -x509_strict -purpose sslserver -CAfile root -untrusted issuer leaf";
        let openssl =
            Command::new("openssl").args(check.split(' ')).current_dir(&directory).output();
        let openssl = openssl.unwrap();
        assert_eq!(rustls.is_ok(), openssl.status.success(), "{name}: {rustls:?}, {openssl:?}");
        rustls.is_ok()
    }

    #[test]
    fn an_issuer_is_good_for_its_domains_alone() {
        let (root, other) = (root(), root());
        let issuer = issue(&root, &["api.example.test", "files.test"], Duration::ZERO);
        assert!(trusted(&root, &issuer, "api.example.test"));
        assert!(trusted(&root, &issuer, "a.b.files.test"));
        for name in ["example.test", "xapi.example.test", "files.test.evil", "192.0.2.7", "::1"] {
            assert!(!trusted(&root, &issuer, name), "{name}");
        }
        assert!(!trusted(&other, &issuer, "api.example.test"));

        let any = issue(&root, &["", "files.test"], Duration::ZERO);
        assert!(trusted(&root, &any, "example.test") && !trusted(&root, &any, "192.0.2.7"));
    }

    #[test]
    fn an_issuer_is_renewed_long_before_it_ends() {
        let (root, now) = (root(), OffsetDateTime::now_utc());
        for (hours, due, good) in
            [(3, false, true), (5, true, true), (23, true, true), (25, true, false)]
        {
            let issuer = issue(&root, &["a.test"], Duration::hours(hours));
            assert_eq!((issuer.is_due(now), trusted(&root, &issuer, "a.test")), (due, good));
        }
    }
}
