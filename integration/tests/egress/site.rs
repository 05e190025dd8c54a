//! One test's place in a sealed world.

use std::{ops::Deref, sync::Arc};

use berth_client::{AuditEvent, Event, Execution, Policy, Sandbox, Source, command};
use futures::TryStreamExt;
use tokio::sync::OnceCell;

use super::{image::Toolbox, mock::Mock, sealed::World};
use crate::harness::{Tenant, all, eventually_empty, in_time};

/// It is also its tenant.
pub struct Site {
    tenant: Tenant,
    pub mock: Arc<Mock>,
    pub world: Arc<World>,
    tools: OnceCell<()>,
}

impl Deref for Site {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

impl Site {
    pub(super) async fn new(world: Arc<World>) -> Self {
        let tenant = Tenant::on(&world.mesh).await;
        Self { tenant, mock: world.mock.clone(), world, tools: OnceCell::new() }
    }

    pub(super) async fn clear(&self) {
        for sandbox in all(self.list_sandboxes(<_>::default())).await {
            self.delete_sandbox(&sandbox.name, true).await.unwrap();
        }
    }

    /// Imports the image `tools`, unless it is there: busybox, curl and what `add` adds.
    pub async fn equip(&self, add: impl FnOnce(&mut Toolbox)) {
        let import = async || {
            let mut toolbox = Toolbox::new(&self.mock.authority);
            add(&mut toolbox);
            self.import_image("tools", Source::bytes(toolbox.finish()), <_>::default())
                .await
                .unwrap();
        };
        self.tools.get_or_init(import).await;
    }

    /// Applies a policy. Each rule is the inside of a YAML flow mapping.
    pub async fn allow(&self, policy: &str, rules: &[&str]) -> Policy {
        let rules = Vec::from_iter(rules.iter().map(|rule| format!("{{ {rule} }}"))).join(", ");
        self.apply_policy(format!("name: {policy}\negress: [{rules}]")).await.unwrap()
    }

    /// Makes a sandbox from `tools`. An empty `policy` is none.
    pub async fn start(&self, id: &str, policy: &str) -> Sandbox {
        self.equip(|_| ()).await;
        let sandbox =
            Sandbox { image: "tools".into(), policy: policy.into(), ..Default::default() };
        self.create_sandbox(id, sandbox).await.unwrap()
    }

    /// Makes a sandbox, and a policy of the same name for it.
    pub async fn start_with(&self, id: &str, rules: &[&str]) -> Sandbox {
        self.allow(id, rules).await;
        self.start(id, id).await
    }

    /// Gives a sandbox another policy. An empty `policy` is none.
    pub async fn rebind(&self, id: &str, policy: &str) {
        let sandbox = Sandbox { name: id.into(), policy: policy.into(), ..Default::default() };
        self.update_sandbox(sandbox, &["policy"]).await.unwrap();
    }

    /// Starts a script that goes on, and returns once it has printed `text`.
    pub async fn begin(&self, sandbox: &str, script: &str, text: &str) -> Execution {
        let mut execution = self.exec(sandbox, command(["sh", "-c", script])).await.unwrap();
        let mut seen = Vec::new();
        while !String::from_utf8_lossy(&seen).contains(text) {
            match in_time(script, execution.try_next()).await.unwrap() {
                Some(Event::Output(output)) => seen.extend(output.data),
                other => panic!("{script}: {other:?} after {:?}", String::from_utf8_lossy(&seen)),
            }
        }
        execution
    }

    /// What curl prints, with any error, and without the last newline.
    pub async fn curl(&self, sandbox: &str, arguments: &str) -> String {
        self.sh(sandbox, &format!("curl -sS -m 50 {arguments} 2>&1 || true")).await
    }

    /// Waits for an event that is `wanted`.
    pub async fn audited(&self, sandbox: &str, wanted: impl Fn(&AuditEvent) -> bool) -> AuditEvent {
        let mut found = None;
        eventually_empty("the event is not among", async || {
            let events = all(self.audit(sandbox)).await;
            found = events.iter().find(|event| wanted(event)).cloned();
            if found.is_some() { Vec::new() } else { vec![events] }
        })
        .await;
        found.unwrap()
    }
}
