//! One sandbox that lives through every trial, and all the writes that it has acknowledged.

use std::time::Duration;

use berth_client::Client;

use super::control::Control;
use crate::harness::{HOSTS, Mesh, NO_TIMER, Shell, Tenant, all, eventually};

pub struct World {
    pub tenant: Tenant,
    pub admin: Client,
    /// In the sandbox `box`.
    pub shell: Shell,
    /// What that shell has in its memory, its volume and its root.
    pub log: String,
    pub control: Control,
}

impl World {
    pub async fn new() -> Self {
        let control = Control::new();
        let failpoints = ("BERTH_FAILPOINTS", control.directory().to_str().unwrap());
        let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER, failpoints])).await;
        let admin = tenant.mesh.admin().with_retry_for(Duration::from_secs(60));
        tenant.await_image("busybox").await;
        tenant.sandbox("box").await;
        let shell = Shell::start(&tenant, "box", "value=").await;
        Self { tenant, admin, shell, log: String::new(), control }
    }

    /// Makes one more write, which nothing syncs, and returns its number.
    pub async fn write(&mut self) -> usize {
        let number = self.log.matches(',').count();
        self.log += &format!("{number},");
        let script =
            format!("value=${{value}}{number},; printf {number}, | tee -a log >> /etc/log");
        assert_eq!(self.shell.ask(&script).await, "");
        number
    }

    /// Asserts that `box`, or a copy of it, has every write once.
    pub async fn check(&self, sandbox: &str) {
        let found = self.shell.of(sandbox).ask("echo $value $(cat log) $(cat /etc/log)").await;
        assert_eq!(found, [&*self.log; 3].join(" "), "{sandbox}");
    }

    /// Asserts that no retry has made anything twice.
    pub async fn check_nothing_else_exists(&self) {
        let tenant = &self.tenant;
        assert_eq!(all(tenant.list_sandboxes(<_>::default())).await.len(), 1);
        assert_eq!(all(tenant.list_volumes(<_>::default())).await.len(), 1);
        assert_eq!(all(tenant.list_images(<_>::default())).await.len(), 1);
        assert_eq!(all(tenant.list_snapshots(<_>::default())).await, []);
    }

    /// Deletes all that is left, and waits until no host, table or bucket has any of it.
    pub async fn await_no_leaks(self) {
        let (tenant, mesh) = (&self.tenant, &self.tenant.mesh);
        mesh.assert_undamaged().await;
        tenant.delete_sandbox("box", true).await.unwrap();
        tenant.delete_image("busybox").await.unwrap();
        for host in HOSTS {
            tenant.await_vacated(host, &[]).await;
        }
        mesh.await_no_rows().await;
        mesh.await_no_objects(&mesh.dev.directory.join("objects")).await;
        let tenants = async || all(self.admin.list_tenants(<_>::default())).await.len();
        eventually("only this tenant and `dev` are left", async || tenants().await == 2).await;
    }
}
