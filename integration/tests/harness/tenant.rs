use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use berth_api::{Fault, policy::v1 as policy, scheduler::v1::Sandbox};
use berth_client::{Client, Outcome, Source, command};
use tokio::process::Command;

use super::{Mesh, busybox, programs};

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

    /// The `berth` command, set up for this tenant.
    pub fn berth(&self) -> Command {
        let mut berth = Command::new(programs().berth());
        berth.env("BERTH_ENDPOINT", self.mesh.endpoint()).env("BERTH_TOKEN", &self.token);
        berth.env_remove("BERTH_ADMIN_TOKEN").env_remove("BERTH_PROFILE").kill_on_drop(true);
        berth
    }
}
