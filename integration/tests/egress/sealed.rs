//! A mesh and its outside world, in a network namespace that has only loopback.
//!
//! They have their own hosts file, resolver and roots. The mock answers at every address in the
//! namespace, so a refusal is never for want of a server.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::PermissionsExt,
    },
    path::Path,
    process::Command,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use berth_sys::namespace;
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use super::{
    mock::Mock,
    site::Site,
    witness::{Collector, Resolver},
};
use crate::harness::{Mesh, Setting};

/// In `BERTH_EGRESS_ALLOW_PRIVATE`, where it stands for the internet.
pub const OUTSIDE: &str = "192.0.2.10";
/// In `BERTH_EGRESS_BLOCK` too, where it stands for a metadata service.
pub const BLOCKED: &str = "192.0.2.66";
/// In neither.
pub const PRIVATE: &str = "10.9.8.7";
/// These lead to [`OUTSIDE`], and are in the mock's certificate.
pub const NAMES: [&str; 7] =
    ["api.test", "git.test", "open.test", "other.test", "wild.test", "a.b.wild.test", "pypi.org"];

/// These lead there too, but are not in the certificate.
pub fn many_names() -> Vec<String> {
    (0..65).map(|number| format!("n{number}.many.test")).collect()
}

pub struct World {
    /// First, so that it stops while its collector is there.
    pub mesh: Arc<Mesh>,
    pub mock: Arc<Mock>,
    pub resolver: Resolver,
    pub traces: Collector,
    /// Blocked on by nobody, so the servers answer while a test waits for a program.
    _servers: Runtime,
    network: OwnedFd,
    mounts: File,
    _directory: TempDir,
}

/// Runs a test inside the world that tests share, as a tenant of its own.
pub fn sealed(test: impl AsyncFnOnce(&Site) + Send) {
    static SHARED: Mutex<Weak<World>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    let world = shared.upgrade().unwrap_or_else(|| World::new(|_| ()));
    *shared = Arc::downgrade(&world);
    drop(shared);
    world.run(test);
}

/// The same, in a world that the test may break. `settings` win over the usual ones.
pub fn sealed_alone(settings: &[Setting], test: impl AsyncFnOnce(&Site) + Send) {
    sealed_as(|dev| _ = dev.envs(settings.iter().copied()), test);
}

/// The same, where `adjust` has the last word on the command `berth dev`.
pub fn sealed_as(adjust: impl FnOnce(&mut Command) + Send, test: impl AsyncFnOnce(&Site) + Send) {
    World::new(adjust).run(test);
}

/// The same, on a mesh that has an object store.
pub fn sealed_with_store(test: impl AsyncFnOnce(&Site) + Send) {
    let store = TempDir::new().unwrap();
    sealed_alone(&[("BERTH_OBJECT_STORE", store.path().to_str().unwrap())], test);
}

impl World {
    fn new(adjust: impl FnOnce(&mut Command) + Send) -> Arc<Self> {
        let network = namespace::new_network().unwrap();
        let inside = || Self::furnish(network.try_clone()?, adjust);
        namespace::with_private_mounts(|| namespace::in_network(network.as_fd(), inside))
            .unwrap()
            .into()
    }

    fn furnish(network: OwnedFd, adjust: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let_go_of_other_meshes()?;
        ip("link set lo up");
        for address in [OUTSIDE, BLOCKED, PRIVATE] {
            ip(&format!("address add {address}/32 dev lo"));
        }
        assert_eq!(ip("route show"), "", "there is a way out");

        let directory = TempDir::new()?;
        // The proxy is not root.
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755))?;
        let publish = |name: &str, text: &str| {
            let path = directory.path().join(name);
            fs::write(&path, text)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).map(|()| path)
        };
        let hosts = format!(
            "127.0.0.1 localhost loopback.test\n{OUTSIDE} {} {} impostor.test\n{PRIVATE} private.test\n\
             {BLOCKED} blocked.test\n::ffff:{BLOCKED} mapped.test\n",
            NAMES.join(" "),
            many_names().join(" ")
        );
        mount_bind(publish("hosts", &hosts)?, "/etc/hosts")?;
        // It outwaits the proxy, whose own limit is then the one that ends a lookup.
        let resolver = "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n";
        mount_bind(publish("resolv.conf", resolver)?, "/etc/resolv.conf")?;
        // Any other source of names could be a daemon outside.
        let sources = "passwd: files\ngroup: files\nhosts: files dns\n";
        mount_bind(publish("nsswitch.conf", sources)?, "/etc/nsswitch.conf")?;

        let servers = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let (mock, resolver, traces) = servers.block_on(async {
            (Mock::start(directory.path()).await, Resolver::start().await, Collector::start())
        });
        let roots = publish("roots.pem", &mock.authority)?;
        let mesh = Mesh::private(|dev| {
            dev.env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR");
            dev.env("BERTH_EGRESS_ALLOW_PRIVATE", "192.0.2.0/24")
                .env("BERTH_EGRESS_BLOCK", BLOCKED);
            dev.env("BERTH_OTLP_ENDPOINT", &traces.endpoint).env("OTEL_BSP_SCHEDULE_DELAY", "200");
            // With no store, no time goes to uploading each test's image.
            dev.env("BERTH_OBJECT_STORE", "").env("BERTH_LOG", "info,berth=debug");
            adjust(dev);
        });
        let mounts = File::open("/proc/thread-self/ns/mnt")?;
        Ok(Self {
            mesh,
            mock,
            resolver,
            traces,
            _servers: servers,
            network,
            mounts,
            _directory: directory,
        })
    }

    fn run(self: Arc<Self>, test: impl AsyncFnOnce(&Site) + Send) {
        let inside = || {
            Builder::new_current_thread().enable_all().build()?.block_on(async {
                let site = Site::new(self.clone()).await;
                test(&site).await;
                site.clear().await;
            });
            Ok(())
        };
        let network = self.network.as_fd();
        namespace::within(self.mounts.as_fd(), || namespace::in_network(network, inside)).unwrap();
    }
}

/// A new mount table has copies of other tests' mounts, which would keep their pools busy.
fn let_go_of_other_meshes() -> io::Result<()> {
    let table = fs::read_to_string("/proc/thread-self/mounts")?;
    let points = table.lines().rev().filter_map(|line| line.split(' ').nth(1));
    for point in points.filter(|point| point.starts_with("/var/tmp/berth-")) {
        // It may have gone since.
        unmount(Path::new(point), UnmountFlags::DETACH).ok();
    }
    Ok(())
}

fn ip(arguments: &str) -> String {
    let output = Command::new("ip").args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {arguments}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}
