//! A certificate authority for one mesh, where there is no cert-manager or SPIRE.
//!
//! ```text
//! ca.pem       what members trust; its first certificate is this authority's own
//! ca-key.pem   its key
//! mesh         the prefix of its members' names, such as spiffe://example.org/berth
//! ```

use std::{
    fs::{self, File},
    io::Write,
    ops::Range,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use berth_service::{Member, MeshTls};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SanType,
    SubjectPublicKeyInfo,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LIFETIME: Duration = DAY.saturating_mul(3650);
const SHORTEST: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How far another machine's clock may be behind.
const SKEW: Duration = Duration::from_secs(60 * 60);

pub struct Authority {
    mesh: String,
    trusted: String,
    issuer: Issuer<'static, KeyPair>,
}

/// The contents of one member's `BERTH_TLS_DIR`, in PEM.
#[derive(Clone)]
pub struct Issued {
    pub authorities: String,
    pub certificate: String,
    pub key: String,
}

impl Authority {
    /// Makes one, and never over another. `mesh` is the prefix of its members' names.
    pub fn create(directory: &Path, mesh: &str) -> Result<Self> {
        let plain = |c: char| c.is_ascii_alphanumeric() || ".-_:/".contains(c);
        let reads_back = Member::in_id(&format!("{mesh}/gateway")).is_ok_and(|id| id.0 == mesh);
        ensure!(
            reads_back && mesh.chars().all(plain) && !mesh.ends_with('/'),
            "a mesh is named spiffe://DOMAIN or spiffe://DOMAIN/PATH, and not {mesh:?}"
        );
        let key_file = directory.join("ca-key.pem");
        ensure!(!key_file.exists(), "{} has an authority already", directory.display());

        let now = SystemTime::now();
        // Names differ, so that two can be trusted at once.
        let name = format!("Berth mesh authority {:08x}", rand::random::<u32>());
        let (mut params, key) = (params(&name, now - SKEW..now + LIFETIME), new_key()?);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        make_directory(directory)?;
        write_private(&directory.join("mesh"), &format!("{mesh}\n"))?;
        write_private(&directory.join("ca.pem"), &params.self_signed(&key)?.pem())?;
        write_private(&key_file, &key.serialize_pem())?;
        Self::open(directory)
    }

    /// Refuses one that was made for another mesh.
    pub fn open_or_create(directory: &Path, mesh: &str) -> Result<Self> {
        if !directory.join("ca-key.pem").exists() {
            return Self::create(directory, mesh);
        }
        let found = Self::open(directory)?;
        ensure!(found.mesh == mesh, "{} is the authority of {}", directory.display(), found.mesh);
        Ok(found)
    }

    pub fn open(directory: &Path) -> Result<Self> {
        let read = |name| {
            let path = directory.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let (key, trusted, mesh) = (read("ca-key.pem")?, read("ca.pem")?, read("mesh")?);
        let issuer = KeyPair::from_pem(&key)
            .and_then(|key| Issuer::from_ca_cert_pem(&trusted, key))
            .with_context(|| format!("cannot use the authority in {}", directory.display()))?;
        Ok(Self { mesh: mesh.trim().into(), trusted, issuer })
    }

    /// A new key and certificate, good from now on.
    pub fn issue(&self, member: &Member, lifetime: Duration) -> Result<Issued> {
        ensure!(
            (SHORTEST..=LIFETIME).contains(&lifetime),
            "a certificate lasts from 10 seconds to 3650 days"
        );
        let now = SystemTime::now();
        let issued = self.issue_between(member, now - SKEW..now + lifetime)?;
        issued.tls().context("the new certificate would not work")?;
        Ok(issued)
    }

    pub fn issue_between(&self, member: &Member, valid: Range<SystemTime>) -> Result<Issued> {
        let key = new_key()?;
        let certificate = self.sign(member, &key, valid)?;
        Ok(Issued { authorities: self.trusted.clone(), certificate, key: key.serialize_pem() })
    }

    /// For a member that keeps its key to itself. Gives what it is to trust, and its certificate.
    pub fn certify(
        &self,
        member: &Member,
        public_key: &[u8],
        lifetime: Duration,
    ) -> Result<[String; 2]> {
        let (key, now) = (SubjectPublicKeyInfo::from_der(public_key)?, SystemTime::now());
        Ok([self.trusted.clone(), self.sign(member, &key, now - SKEW..now + lifetime)?])
    }

    fn sign(
        &self,
        member: &Member,
        key: &impl PublicKeyData,
        valid: Range<SystemTime>,
    ) -> Result<String> {
        let mut params = params("Berth mesh member", valid);
        params.subject_alt_names =
            vec![SanType::URI(format!("{}/{member}", self.mesh).try_into()?)];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

/// The key in a member's directory, which another machine is to certify.
pub struct Applicant<'a> {
    directory: &'a Path,
    key: KeyPair,
}

impl<'a> Applicant<'a> {
    /// Makes the key if there is none. It is stored first, so that a retry asks for the same.
    pub fn open(directory: &'a Path) -> Result<Self> {
        let path = directory.join("key.pem");
        if !path.exists() {
            make_directory(directory)?;
            write_private(&path, &new_key()?.serialize_pem())?;
        }
        let key = fs::read_to_string(&path).ok().and_then(|pem| KeyPair::from_pem(&pem).ok());
        Ok(Self { directory, key: key.with_context(|| format!("cannot use {}", path.display()))? })
    }

    pub fn public_key(&self) -> Vec<u8> {
        self.key.subject_public_key_info()
    }

    /// Writes nothing unless the three work together.
    pub fn accept(self, authorities: String, certificate: String) -> Result<()> {
        let issued = Issued { authorities, certificate, key: self.key.serialize_pem() };
        issued.tls().context("the new certificate would not work")?;
        issued.write(self.directory)
    }
}

impl Issued {
    /// Replaces the files in `directory`. A process that uses them takes all three together.
    pub fn write(&self, directory: &Path) -> Result<()> {
        make_directory(directory)?;
        write_private(&directory.join("ca.pem"), &self.authorities)?;
        write_private(&directory.join("key.pem"), &self.key)?;
        write_private(&directory.join("cert.pem"), &self.certificate)
    }

    pub fn tls(&self) -> Result<MeshTls> {
        MeshTls::fixed(&self.authorities, &self.certificate, &self.key)
    }
}

/// Calls `issue` each time a third of `lifetime` has passed, until it fails. The calendar is asked,
/// since a timer stands still while its machine sleeps.
pub async fn keep_renewed(lifetime: Duration, issue: impl Fn() -> Result<()>) -> Result<()> {
    let mut issued = SystemTime::now();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        // An error means that the clock was set back, perhaps to before the certificates begin.
        if issued.elapsed().map_or(true, |age| age > lifetime / 3) {
            issued = SystemTime::now();
            issue()?;
        }
    }
}

/// The default, P-384, costs each handshake several times as much.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn params(name: &str, valid: Range<SystemTime>) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (valid.start.into(), valid.end.into());
    params
}

fn make_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot make {}", path.display()))
}

/// Writes a file that holds secrets, whole or not at all.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let partial = path.with_extension("partial");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(partial, path).with_context(|| format!("cannot write {}", path.display()))
}
