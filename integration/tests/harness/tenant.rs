use std::{
    collections::BTreeMap,
    io,
    ops::Deref,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::Duration,
};

use berth_api::{
    Fault,
    policy::v1 as policy,
    scheduler::v1::{ForkSandboxResponse, Sandbox, sandbox::State},
    snapshot::v1::Snapshot,
};
use berth_client::{Client, Memory, Outcome, Source, command};
use futures::TryStreamExt;
use tokio::{process::Command, runtime::Runtime};

use super::{
    Instance, Mesh, Setting, all, busybox, eventually, eventually_none, hosts::areas, in_microvms,
    names, programs,
};

/// A new tenant that has the image `busybox`. It is also that tenant's client.
pub struct Tenant {
    pub id: String,
    pub uid: String,
    pub token: String,
    pub mesh: Arc<Mesh>,
    client: Client,
    /// Its mesh may outlast its test.
    tidy: bool,
}

impl Deref for Tenant {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Even idle sandboxes use CPU, and those of every finished test together would starve the rest.
impl Drop for Tenant {
    fn drop(&mut self) {
        if !self.tidy {
            return;
        }
        // A test's own runtime cannot be blocked on, and the client's connection belongs to it.
        let clear = || async {
            let client = Client::new(self.mesh.endpoint(), &self.token)?;
            let mut sandboxes = client.list_sandboxes(<_>::default());
            while let Some(sandbox) = sandboxes.try_next().await? {
                client.delete_sandbox(&sandbox.name, false).await.ok();
            }
            Ok::<_, Fault>(())
        };
        // It fails if the test has deleted the tenant or its key.
        thread::scope(|scope| _ = scope.spawn(|| Runtime::new().unwrap().block_on(clear()).ok()));
    }
}

impl Tenant {
    /// As an inner port knows it.
    pub fn caller(&self) -> berth_service::Caller {
        let uid = berth_service::uid::TenantUid::parse(&self.uid).unwrap();
        berth_service::Caller::Tenant(berth_service::Tenant::new(uid, &self.id))
    }

    pub async fn new() -> Self {
        Self::on(&Mesh::shared()).await
    }

    pub async fn on(mesh: &Arc<Mesh>) -> Self {
        Self::with(mesh, policy::Tenant::default()).await
    }

    pub async fn with(mesh: &Arc<Mesh>, settings: policy::Tenant) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let id = format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self::named(mesh, &id, settings).await
    }

    pub async fn named(mesh: &Arc<Mesh>, id: &str, settings: policy::Tenant) -> Self {
        let id = id.to_owned();
        let made = mesh.admin().create_tenant(&id, settings).await.unwrap();
        let client = Client::new(mesh.endpoint(), &made.token).unwrap();
        client.import_image("busybox", Source::bytes(busybox()), <_>::default()).await.unwrap();
        Self {
            id,
            uid: made.tenant.unwrap().uid,
            token: made.token,
            mesh: mesh.clone(),
            client,
            tidy: mesh.is_shared(),
        }
    }

    /// The same tenant, in another region.
    pub fn at(&self, mesh: &Arc<Mesh>) -> Self {
        let (id, uid, token) = (self.id.clone(), self.uid.clone(), self.token.clone());
        let client = Client::new(mesh.endpoint(), &token).unwrap();
        Self { id, uid, token, mesh: mesh.clone(), client, tidy: false }
    }

    /// Has its sandboxes deleted when its test ends, as on the shared mesh.
    pub fn tidy(mut self) -> Self {
        self.tidy = true;
        self
    }

    pub fn retrying_for(mut self, patience: Duration) -> Self {
        self.client = self.client.with_retry_for(patience);
        self
    }

    /// Makes a sandbox from `busybox`, with the defaults.
    pub async fn sandbox(&self, id: &str) -> Sandbox {
        self.try_sandbox(id, Sandbox::default()).await.unwrap()
    }

    /// Makes a sandbox from `busybox`, with `settings`.
    pub async fn try_sandbox(&self, id: &str, settings: Sandbox) -> Result<Sandbox, Fault> {
        self.create_sandbox(id, Sandbox { image: "busybox".into(), ..settings }).await
    }

    pub async fn try_sh(&self, sandbox: &str, script: &str) -> Result<Outcome, Fault> {
        self.run(sandbox, command(["sh", "-c", script])).await
    }

    /// Runs a script that must succeed, and returns its output without the last newline.
    pub async fn sh(&self, sandbox: &str, script: &str) -> String {
        let outcome = self.try_sh(sandbox, script).await.unwrap();
        assert_eq!(outcome.exit.code, 0, "{script}: {}", String::from_utf8_lossy(&outcome.stderr));
        String::from_utf8_lossy(&outcome.stdout).trim_end_matches('\n').into()
    }

    /// Asserts what a guest sees. Linux leaves out what it keeps for itself.
    pub async fn has_memory(&self, sandbox: &str, mib: u64) {
        let kib: u64 =
            self.sh(sandbox, "awk '/MemTotal/ { print $2 }' /proc/meminfo").await.parse().unwrap();
        let least = if in_microvms() { mib - 64 } else { mib };
        assert!((least << 10..=mib << 10).contains(&kib), "{sandbox} has {kib} KiB");
    }

    /// Takes a snapshot of a sandbox, with its memory.
    pub async fn save_memory(&self, sandbox: &str, id: &str) -> Result<Snapshot, Fault> {
        self.create_memory_snapshot(&format!("sandboxes/{sandbox}"), id, <_>::default()).await
    }

    /// Makes one child that has the processes of `source`.
    pub async fn fork_live(&self, source: &str, id: &str) -> Result<ForkSandboxResponse, Fault> {
        self.fork_sandbox_with(source, id, 0, <_>::default(), Memory::Required).await
    }

    pub async fn state_of(&self, sandbox: &str) -> State {
        self.get_sandbox(sandbox).await.unwrap().state()
    }

    /// Waits for a state by polling, which must wake nothing and keep nothing awake.
    pub async fn poll_until(&self, sandbox: &str, state: State) {
        let what = format!("{sandbox} is {state:?}");
        eventually(&what, async || self.state_of(sandbox).await == state).await;
    }

    /// The id and the cause in a sandbox's /run/berth/incarnation. Asking wakes it.
    pub async fn incarnation(&self, sandbox: &str) -> (String, String) {
        let line = self.sh(sandbox, "cat /run/berth/incarnation").await;
        let (id, cause) = line.split_once(' ').unwrap();
        (id.into(), cause.into())
    }

    /// The first host's instances for one of this tenant's sandboxes.
    pub fn instances_of(&self, sandbox: &str) -> Vec<Instance> {
        let whose = Some((self.uid.clone(), sandbox.to_owned()));
        self.mesh.instances().into_iter().filter(|instance| instance.serves() == whose).collect()
    }

    /// The instance that runs a sandbox, once those of its earlier runs are gone.
    pub async fn instance_of(&self, sandbox: &str) -> Instance {
        eventually("it has one instance", async || self.instances_of(sandbox).len() == 1).await;
        self.instances_of(sandbox).remove(0)
    }

    /// Stops this tenant's private mesh, and starts it again.
    pub fn restart_mesh(&mut self) {
        self.restart_mesh_with(&[]);
    }

    pub fn restart_mesh_with(&mut self, settings: &[Setting]) {
        Arc::get_mut(&mut self.mesh).expect("nothing else has the mesh").restart(settings);
        self.client = Client::new(self.mesh.endpoint(), &self.token).unwrap();
    }

    /// The regular files in an export of a volume or snapshot.
    pub async fn exported(&self, source: &str) -> BTreeMap<String, String> {
        let tar = all(self.export(source).await.unwrap()).await.concat();
        let mut archive = tar::Archive::new(tar.as_slice());
        let entries = archive.entries().unwrap().map(Result::unwrap);
        let files = entries.filter(|entry| entry.header().entry_type().is_file());
        files
            .map(|file| {
                (file.path().unwrap().display().to_string(), io::read_to_string(file).unwrap())
            })
            .collect()
    }

    /// This tenant's part of the first host's pool.
    pub fn pool(&self) -> PathBuf {
        self.mesh.host_directory().join("pool/tenants").join(&self.uid)
    }

    /// Waits until the pool has just these subvolumes for this tenant, as a count for each area.
    pub async fn await_trees(&self, expected: &[(&str, usize)]) {
        let count = |area: String| (names(&self.pool().join(&area)).len(), area);
        let found = || areas(&self.pool()).into_iter().map(count).filter(|(trees, _)| *trees > 0);
        let wanted = || expected.iter().map(|&(area, trees)| (trees, area.to_owned()));
        let other =
            || if found().eq(wanted()) { Vec::new() } else { vec![Vec::from_iter(found())] };
        eventually_none(&format!("the pool should have {expected:?}, and has"), other).await;
    }

    /// The `berth` command, set up for this tenant.
    pub fn berth(&self) -> Command {
        let mut berth = Command::new(programs().berth());
        berth.env("BERTH_ENDPOINT", self.mesh.endpoint()).env("BERTH_TOKEN", &self.token);
        berth.env_remove("BERTH_ADMIN_TOKEN").env_remove("BERTH_PROFILE").kill_on_drop(true);
        berth
    }
}
