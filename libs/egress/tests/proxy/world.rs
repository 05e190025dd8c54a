//! The host's side: the proxy, the servers that it can reach, and the authorities.

use std::{
    fs,
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::PathBuf,
    process::Command,
    sync::Arc,
    time::Duration,
};

use berth_api::policy::v1::AuditEvent;
use berth_egress::{Proxy, Settings};
use berth_sys::namespace;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Builder,
    sync::watch,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use uuid::Uuid;

const PATIENCE: Duration = Duration::from_secs(100);
/// All of these are on the sealed loopback. The operator allows 192.0.2.0/24, and blocks its .99.
const HOSTS: &str = "192.0.2.1 api.test other.test a.wild.test impostor.test
192.0.2.99 blocked.test
127.0.0.1 private.test
";

pub type Authority = CertifiedIssuer<'static, KeyPair>;

pub struct World {
    pub proxy: Proxy,
    pub events: watch::Receiver<Vec<(Uuid, AuditEvent)>>,
    /// Signs the servers' certificates, and the proxy trusts it.
    pub public: Authority,
    /// What the guests trust, and the issuer below it that their grants have.
    pub tenant: [Authority; 2],
    directory: PathBuf,
}

fn authority(name: &str, above: Option<&Authority>) -> Authority {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    match above {
        Some(above) => CertifiedIssuer::signed_by(params, key, above).unwrap(),
        None => CertifiedIssuer::self_signed(params, key).unwrap(),
    }
}

pub fn sealed(test: impl AsyncFnOnce(&World) + Send) {
    let (network, directory) = (namespace::new_network().unwrap(), tempfile::tempdir().unwrap());
    let inside = || {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let run = async { timeout(PATIENCE, test(&World::new(directory.path().into()))).await };
        Ok(runtime.block_on(run)?)
    };
    namespace::with_private_mounts(|| namespace::in_network(network.as_fd(), inside)).unwrap();
}

impl World {
    fn new(directory: PathBuf) -> Self {
        let write = |name: &str, text: &str| {
            let path = directory.join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
            path
        };
        for command in ["link set lo up", "address add 192.0.2.1/24 dev lo"] {
            assert!(Command::new("ip").args(command.split(' ')).status().unwrap().success());
        }
        for (name, text) in [
            ("hosts", HOSTS),
            ("nsswitch.conf", "hosts: files dns\n"),
            ("resolv.conf", "nameserver 127.0.0.1\n"),
        ] {
            rustix::mount::mount_bind(write(name, text), format!("/etc/{name}")).unwrap();
        }
        let (public, root) = (authority("public", None), authority("root", None));
        let (roots, pid) = (write("roots.pem", &public.pem()), directory.join("pid"));
        let program = env!("CARGO_BIN_EXE_berth-egress");
        let script = format!(
            "#!/bin/sh\necho $$ > {pid:?}\nunset SSL_CERT_DIR\nSSL_CERT_FILE={roots:?} exec {program:?}\n"
        );
        let settings = Settings {
            program: write("proxy", &script),
            allow_private: vec!["192.0.2.0/24".parse().unwrap()],
            block: vec!["192.0.2.99/32".parse().unwrap()],
        };
        let (log, events) = watch::channel(Vec::new());
        let audit = move |key, event| log.send_modify(|events| events.push((key, event)));
        let (proxy, running) =
            Proxy::new(settings, audit, |_, _| panic!("no rule here has an effect"));
        tokio::spawn(running);
        let issuer = authority("issuer", Some(&root));
        Self { proxy, events, public, tenant: [root, issuer], directory }
    }

    /// The proxy's, once it has served something.
    pub fn pid(&self) -> i32 {
        fs::read_to_string(self.directory.join("pid")).unwrap().trim().parse().unwrap()
    }

    /// A field of the proxy's `/proc/PID/status`.
    pub fn status(&self, field: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let mut lines = status.lines().filter_map(|line| line.strip_prefix(field));
        lines.next().unwrap().split_whitespace().nth(1).unwrap().into()
    }

    /// Listens on every address. Its certificate is not for impostor.test.
    pub async fn server(&self, port: u16, protocol: &str) -> Server {
        let key = KeyPair::generate().unwrap();
        let params =
            CertificateParams::new(["api.test", "other.test", "*.wild.test"].map(String::from));
        let certificate = params.unwrap().signed_by(&key, &self.public).unwrap();
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())
            .unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let listener = TcpListener::bind(("0.0.0.0", port)).await.unwrap();
        Server { listener, tls: Arc::new(config).into() }
    }
}

pub struct Server {
    listener: TcpListener,
    pub tls: TlsAcceptor,
}

impl Server {
    pub async fn plain(&self) -> TcpStream {
        let (stream, _) = self.listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    pub async fn secure(&self) -> TlsStream<TcpStream> {
        self.tls.accept(self.plain().await).await.unwrap()
    }

    /// Whether no byte has come by any connection that is not yet accepted. The proxy may dial an
    /// allowed host before a slow guest speaks.
    pub fn heard_nothing(&self) -> bool {
        use rustix::net::{RecvFlags, accept, recv};
        std::iter::from_fn(|| accept(&self.listener).ok())
            .all(|socket| !matches!(recv(socket, &mut [0], RecvFlags::DONTWAIT), Ok((1, _))))
    }
}
