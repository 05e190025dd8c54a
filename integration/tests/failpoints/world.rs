//! One sandbox that lives through every trial, and all the writes that it has acknowledged.

use std::{ffi::OsStr, time::Duration};

use berth_client::Client;

use super::control::Control;
use crate::{
    events::sql,
    harness::{
        HOSTS, Mesh, NO_TIMER, Shell, Tenant, all, eventually, eventually_empty, objects_in,
    },
};

/// Where there are no rows when nobody has anything. Tombstones expire by themselves.
const TABLES: &[&str] = &[
    "scheduler.sandboxes",
    "scheduler.holders",
    "scheduler.discards",
    "volume.volumes",
    // The lineage is pruned by one generation at a time, and restores have made a long one.
    "snapshot.snapshots WHERE state <> 'collected'",
    "snapshot.images",
    "snapshot.holds",
    "snapshot.merges",
    "snapshot.baselines",
    "snapshot.manifests",
    "volume.marks",
    "snapshot.uploads",
    "snapshot.copies",
    "snapshot.stored WHERE state <= 'durable'",
    "snapshot.heads WHERE snapshot_uid IS NOT NULL",
];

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
        eventually_empty("rows that leaked", async || {
            let mut rows = Vec::new();
            for table in TABLES {
                let found = sql(mesh, &format!("SELECT * FROM {table}")).await;
                rows.extend(found.lines().map(|row| format!("{table}: {row}")));
            }
            rows
        })
        .await;
        eventually_empty("objects that leaked", async || {
            self.admin.collect_garbage(false, "").await.unwrap();
            let everyones = objects_in(mesh.dev.directory.join("objects"));
            let is_data = |name: &OsStr| name == "packs" || name == "records";
            Vec::from_iter(everyones.into_keys().filter(|path| path.iter().any(is_data)))
        })
        .await;
        let tenants = async || all(self.admin.list_tenants(<_>::default())).await.len();
        eventually("only this tenant and `dev` are left", async || tenants().await == 2).await;
    }
}
