use std::{
    collections::BTreeMap,
    io,
    ops::Deref,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use berth_api::{Fault, policy::v1 as policy, scheduler::v1::Sandbox};
use berth_client::{Client, Outcome, Source, command};
use tokio::process::Command;

use super::{Mesh, all, busybox, eventually, names, programs};

/// A new tenant that has the image `busybox`. It is also that tenant's client.
pub struct Tenant {
    pub id: String,
    pub uid: String,
    pub token: String,
    pub mesh: Arc<Mesh>,
    client: Client,
}

impl Deref for Tenant {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Tenant {
    pub async fn new() -> Self {
        Self::on(&Mesh::shared()).await
    }

    pub async fn on(mesh: &Arc<Mesh>) -> Self {
        Self::with(mesh, policy::Tenant::default()).await
    }

    pub async fn with(mesh: &Arc<Mesh>, settings: policy::Tenant) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let id = format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let made = mesh.admin().create_tenant(&id, settings).await.unwrap();
        let client = Client::new(mesh.endpoint(), &made.token).unwrap();
        client.import_image("busybox", Source::bytes(busybox()), <_>::default()).await.unwrap();
        Self { id, uid: made.tenant.unwrap().uid, token: made.token, mesh: mesh.clone(), client }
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
        let found = || names(&self.pool()).into_iter().map(count).filter(|(trees, _)| *trees > 0);
        let wanted = || expected.iter().map(|&(area, trees)| (trees, area.to_owned()));
        eventually(&format!("the pool has {expected:?}"), async || found().eq(wanted())).await;
    }

    /// The `berth` command, set up for this tenant.
    pub fn berth(&self) -> Command {
        let mut berth = Command::new(programs().berth());
        berth.env("BERTH_ENDPOINT", self.mesh.endpoint()).env("BERTH_TOKEN", &self.token);
        berth.env_remove("BERTH_ADMIN_TOKEN").env_remove("BERTH_PROFILE").kill_on_drop(true);
        berth
    }
}
