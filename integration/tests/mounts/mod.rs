//! Data mounts, with the real drivers, on MinIO and an emulator of Cloud Storage.

mod cli;
mod drivers;
mod lifecycle;
mod pins;
mod recovery;
mod refusals;
mod s3files;
mod writes;

use std::{
    fs,
    ops::Deref,
    process::Stdio,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use berth_api::{
    Fault,
    mount::v1::{Health, Source, mount::Pinning},
};
use berth_client::{Mount, MountDriver, Sandbox, SandboxMount};
use berth_minio::{Minio, Objects};
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use crate::harness::{Mesh, NO_TIMER, Setting, Tenant, eventually, names, seconds};

/// Stands in for an address that no tenant may reach.
const BLOCKED: &str = "127.0.0.9";
pub const SETTINGS: [Setting; 4] = [
    ("BERTH_EGRESS_ALLOW_PRIVATE", "127.0.0.0/8"),
    ("BERTH_EGRESS_BLOCK", BLOCKED),
    ("BERTH_MOUNT_LINGER", "2s"),
    NO_TIMER,
];
const PREFIX: &str = "in here/é";

/// An S3 server.
struct Store {
    minio: Minio,
    _directory: TempDir,
}

impl Store {
    fn start() -> Self {
        let directory = TempDir::with_prefix_in("berth-test-", "/var/tmp").unwrap();
        Self { minio: Minio::start(&directory).unwrap(), _directory: directory }
    }
}

/// A mesh and a store for the tests that break neither.
fn shared() -> Arc<(Arc<Mesh>, Store)> {
    static SHARED: Mutex<Weak<(Arc<Mesh>, Store)>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    let both =
        shared.upgrade().unwrap_or_else(|| Arc::new((Mesh::with(&SETTINGS), Store::start())));
    *shared = Arc::downgrade(&both);
    both
}

/// A tenant that has a bucket, and its key in the secret `key`.
pub struct Owner {
    tenant: Tenant,
    objects: Objects,
    _emulator: Option<(Child, TempDir)>,
    _shared: Option<Arc<(Arc<Mesh>, Store)>>,
}

impl Deref for Owner {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

impl Owner {
    async fn new(versioned: bool) -> Self {
        let shared = shared();
        let owner = Self::of(Tenant::on(&shared.0).await.tidy(), &shared.1, versioned).await;
        Self { _shared: Some(shared), ..owner }
    }

    /// With a versioned bucket, on a mesh that its test has to itself.
    pub async fn alone() -> Self {
        Self::alone_with(&[]).await
    }

    pub async fn alone_with(more: &[Setting<'_>]) -> Self {
        let own = Arc::new((Mesh::with(&[&SETTINGS, more].concat()), Store::start()));
        let owner = Self::of(Tenant::on(&own.0).await, &own.1, true).await;
        Self { _shared: Some(own), ..owner }
    }

    /// On the shared mesh, with a store that the test may break.
    async fn with_store(store: &Store) -> Self {
        let shared = shared();
        let owner = Self::of(Tenant::on(&shared.0).await.tidy(), store, false).await;
        Self { _shared: Some(shared), ..owner }
    }

    async fn of(tenant: Tenant, store: &Store, versioned: bool) -> Self {
        let objects = store.minio.make_bucket(&tenant.id, versioned).await.unwrap();
        let owner = Self { tenant, objects, _emulator: None, _shared: None };
        owner.set_key(&owner.objects.secret).await;
        owner
    }

    /// With the kind of store that `driver` is for.
    async fn for_driver(driver: MountDriver) -> Self {
        if driver != MountDriver::Gcsfuse {
            return Self::new(false).await;
        }
        let port = berth_sys::port::Port::any().unwrap();
        let address = port.address;
        // By itself it serves one connection at a time, and so hangs under two readers.
        let home = TempDir::new().unwrap();
        fs::write(
            home.path().join("sitecustomize.py"),
            "import http.server as s\ns.HTTPServer = s.ThreadingHTTPServer\n",
        )
        .unwrap();
        let mut emulator = Command::new("gcp-storage-emulator");
        emulator.args([
            "start",
            "--quiet",
            "--in-memory",
            "--host=127.0.0.1",
            "--default-bucket=data",
        ]);
        emulator
            .arg(format!("--port={}", address.port()))
            .current_dir(&home)
            .env("PYTHONPATH", home.path());
        let emulator =
            emulator.stdin(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn();
        let emulator = emulator.expect("`make setup` installs gcp-storage-emulator");
        eventually("the emulator listens", async || TcpStream::connect(address).await.is_ok())
            .await;

        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem();
        let account = serde_json::json!({
            "type": "service_account", "project_id": "test", "client_email": "reader@test.invalid",
            "private_key_id": "1", "private_key": key,
        });
        let objects =
            Objects::open("gs://data", &format!("http://{address}"), &account.to_string()).unwrap();
        let shared = shared();
        let owner = Self {
            tenant: Tenant::on(&shared.0).await.tidy(),
            objects,
            _emulator: Some((emulator, home)),
            _shared: Some(shared),
        };
        owner.set_key(&owner.objects.secret).await;
        owner
    }

    async fn set_key(&self, value: &str) {
        self.set_secret("key", value.to_owned()).await.unwrap();
    }

    /// `key` is below the prefix.
    pub async fn put(&self, key: &str, data: impl Into<Vec<u8>>) {
        self.objects.put(&format!("{PREFIX}/{key}"), data).await.unwrap();
    }

    async fn get(&self, key: &str) -> Option<String> {
        let data = self.objects.get(&format!("{PREFIX}/{key}")).await.unwrap();
        data.map(|data| String::from_utf8_lossy(&data).into())
    }

    async fn delete(&self, key: &str) {
        self.objects.delete(&format!("{PREFIX}/{key}")).await.unwrap();
    }

    /// The settings of a read-only mount of the prefix, which caches for a second.
    fn live(&self, driver: MountDriver) -> Mount {
        let source = &self.objects.source;
        let source =
            Some(Source { address: format!("{}/{PREFIX}", source.address), ..source.clone() });
        Mount {
            source,
            secret: "key".into(),
            driver: driver.into(),
            cache_ttl: seconds(1),
            ..Default::default()
        }
    }

    pub fn writable(&self, driver: MountDriver) -> Mount {
        Mount { writable: true, ..self.live(driver) }
    }

    pub fn pinned(&self, pinning: Pinning) -> Mount {
        Mount { pinning: pinning.into(), cache_ttl: None, ..self.live(MountDriver::Unspecified) }
    }

    /// Makes the mount `data`, and the sandbox `box`, which has it at /data.
    pub async fn mounted(&self, settings: Mount) -> Mount {
        let mount = self.create_mount("data", settings).await.unwrap();
        self.attach("box", "data", "").await.unwrap();
        mount
    }

    async fn attach(&self, sandbox: &str, mount: &str, pin: &str) -> Result<Sandbox, Fault> {
        let mount = SandboxMount {
            mount: mount.into(),
            path: "/data".into(),
            pin: pin.into(),
            writable: false,
        };
        self.try_sandbox(sandbox, Sandbox { mounts: vec![mount], ..Default::default() }).await
    }

    /// What a script writes to either output, whether or not it succeeds.
    async fn said(&self, sandbox: &str, script: &str) -> String {
        self.sh(sandbox, &format!("({script}) 2>&1; true")).await
    }

    async fn await_output(&self, sandbox: &str, script: &str, expected: &str) {
        let what = format!("{script} gives {expected:?}");
        eventually(&what, async || self.said(sandbox, script).await == expected).await;
    }

    /// Waits until the one host that has `data` says something of it that is `wanted`.
    async fn await_health(&self, what: &str, wanted: impl Fn(&Health) -> bool) -> Mount {
        let mut last = Mount::default();
        let is_so = async || {
            last = self.get_mount("data").await.unwrap();
            matches!(&*last.hosts, [health] if wanted(health))
        };
        eventually(what, is_so).await;
        last
    }

    /// Kills the process of this tenant's station that has this name.
    fn kill(&self, name: &str) {
        let (_, pid) = self.servers().into_iter().find(|(found, _)| found == name).expect(name);
        let pid = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    }
}

impl Tenant {
    /// The ids of the processes that serve this tenant's mounts on the first host, with their names.
    pub fn servers(&self) -> Vec<(String, String)> {
        let stations = self.mesh.host_directory().join("mounts");
        let is_ours = |uid: &String| {
            fs::read_to_string(stations.join(uid).join("station.v1.json"))
                .is_ok_and(|it| it.contains(&self.uid))
        };
        let members = |uid: String| crate::harness::processes_whose("cgroup", &uid);
        let named = |pid: String| {
            Some((fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim().to_owned(), pid))
        };
        names(&stations).into_iter().filter(is_ours).flat_map(members).filter_map(named).collect()
    }
}

/// Runs an async function of a driver as a test for each of some drivers, and after `slow` for others.
macro_rules! for_each_driver {
    ($test:ident: $($name:ident = $driver:ident),* $(; slow $($slow:ident = $other:ident),*)?) => {
        mod $test {
            $(#[tokio::test]
            async fn $name() {
                super::$test(berth_client::MountDriver::$driver).await;
            })*
            $($(#[tokio::test]
            #[ignore = "slow"]
            async fn $slow() {
                super::$test(berth_client::MountDriver::$other).await;
            })*)?
        }
    };
    ($test:ident) => {
        for_each_driver!($test: rclone = Rclone, s3fs = S3fs, gcsfuse = Gcsfuse);
    };
}
use for_each_driver;
