//! Has the usual tools trust the tenant's certificate authority, once the host shows one.
//!
//! That takes only variables, and files in /dev, so the stored root gets no mark. The image's own
//! bundle is left uncovered, since its package manager must be able to replace it.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use rustix::fs::OFlags;

use crate::{process::Variables, task::lock, transport::HOST_DIRECTORY};

const DIRECTORY: &str = "/dev/berth";
/// Each names a file of roots that its tools trust.
const BUNDLE_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];
/// Debian's and Alpine's, Fedora's, SUSE's, and OpenSSL's.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const BUNDLE_BYTES: u64 = 4 << 20;

pub struct Trust {
    host: PathBuf,
    directory: PathBuf,
    system: Vec<PathBuf>,
    /// The bundles that the image's variables name.
    named: Vec<PathBuf>,
    /// An image that has its own settings for apt keeps them.
    configures_apt: bool,
    /// What the bundle was last made of.
    made_of: Mutex<Vec<Source>>,
}

/// A file, with its size and the time of its last change.
type Source = (PathBuf, u64, i64, i64);

impl Trust {
    pub fn new(image: &[String]) -> Self {
        let image = || image.iter().filter_map(|entry| entry.split_once('='));
        let named = image().filter(|(name, _)| BUNDLE_VARIABLES.contains(name));
        let mut named = Vec::from_iter(named.map(|(_, path)| PathBuf::from(path)));
        named.sort();
        named.dedup();
        Self {
            host: HOST_DIRECTORY.into(),
            directory: DIRECTORY.into(),
            system: SYSTEM_BUNDLES.map(PathBuf::from).into(),
            named,
            configures_apt: image().any(|(name, _)| name == "APT_CONFIG"),
            made_of: Mutex::default(),
        }
    }

    /// Those for a command that starts now. Blocks. A command that runs without them is of more use
    /// than one that cannot start.
    pub fn variables(&self) -> Variables {
        let Some(authority) = source(&self.host.join("ca.pem")) else { return Variables::new() };
        let (bundle, apt) = (self.directory.join("ca-bundle.pem"), self.directory.join("apt.conf"));
        if self.refresh(authority, &bundle, &apt).is_err() {
            return Variables::new();
        }
        let apt = (!self.configures_apt).then_some(("APT_CONFIG", &apt));
        let all = BUNDLE_VARIABLES.map(|name| (name, &bundle)).into_iter().chain(apt);
        all.map(|(name, path)| (name.into(), path.to_string_lossy().into())).collect()
    }

    fn refresh(&self, authority: Source, bundle: &Path, apt: &Path) -> io::Result<()> {
        // The variables hide the roots that come with a tool, which may be all that an image has.
        let mut system = self.system.iter().cloned().chain([self.host.join("public-ca.pem")]);
        let system = system.find_map(|path| source(&path));
        let named = self.named.iter().filter_map(|path| source(path));
        let named = named.filter(|named| Some(named) != system.as_ref());
        let sources = Vec::from_iter(named.chain(system.clone()).chain([authority]));

        let mut made_of = lock(&self.made_of);
        if *made_of == sources && bundle.exists() && apt.exists() {
            return Ok(());
        }
        let mut roots = Vec::new();
        for (path, ..) in &sources {
            // It may have become a pipe since.
            let file =
                File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path);
            file?.take(BUNDLE_BYTES).read_to_end(&mut roots)?;
            roots.push(b'\n');
        }
        fs::create_dir_all(&self.directory)?;
        replace(bundle, &roots)?;
        replace(apt, format!("Acquire::https::CaInfo \"{}\";\n", bundle.display()).as_bytes())?;
        *made_of = sources;
        Ok(())
    }
}

fn source(path: &Path) -> Option<Source> {
    let found = fs::metadata(path).ok()?;
    let usable = found.is_file() && (1..=BUNDLE_BYTES).contains(&found.len());
    usable.then(|| (path.into(), found.len(), found.mtime(), found.mtime_nsec()))
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let partial = path.with_extension("partial");
    fs::remove_file(&partial).ok();
    io::Write::write_all(&mut File::create_new(&partial)?, content)?;
    fs::rename(partial, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundle_comes_with_the_authority_and_follows_the_images_roots() {
        let directory = tempfile::tempdir().unwrap();
        let at = |name| directory.path().join(name);
        let image = [format!("CURL_CA_BUNDLE={}", at("named").display()), "APT_CONFIG=/x".into()];
        let trust = Trust {
            host: at(""),
            directory: at("dev"),
            system: vec![at("system")],
            ..Trust::new(&image)
        };
        let bundle = || fs::read_to_string(&trust.variables()["SSL_CERT_FILE"]).unwrap();

        fs::write(at("public-ca.pem"), "host's").unwrap();
        assert_eq!(trust.variables(), Variables::new());
        fs::write(at("ca.pem"), "tenant's").unwrap();
        assert_eq!(bundle(), "host's\ntenant's\n");
        fs::write(at("system"), "image's").unwrap();
        fs::write(at("named"), "named").unwrap();
        assert_eq!(bundle(), "named\nimage's\ntenant's\n");
        fs::remove_dir_all(at("dev")).unwrap();
        assert_eq!(bundle(), "named\nimage's\ntenant's\n");
        assert!(!trust.variables().contains_key("APT_CONFIG"));
        fs::remove_file(at("ca.pem")).unwrap();
        assert_eq!(trust.variables(), Variables::new());
    }
}
