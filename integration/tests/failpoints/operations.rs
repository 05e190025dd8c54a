//! The operations that have several steps. Each leaves the world as it found it, but for a write.

use berth_api::{Reason, scheduler::v1::sandbox::State};
use berth_client::Sandbox;

use super::{
    control::{Passage, Trial},
    world::World,
};
use crate::harness::{
    HOSTS, Shell, Tenant, busybox, eventually, eventually_none, noise, other_host, refused,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Import,
    Create,
    Snapshot,
    Fork,
    Restore,
    Pause,
    Resume,
    Scope,
    Session,
    Merge,
    Manifest,
    Stop,
    Drain,
    Recover,
    Delete,
    Collect,
    DeleteTenant,
}

impl Operation {
    pub const ALL: [Self; 17] = [
        Self::Import,
        Self::Create,
        Self::Snapshot,
        Self::Fork,
        Self::Restore,
        Self::Pause,
        Self::Resume,
        Self::Scope,
        Self::Session,
        Self::Merge,
        Self::Manifest,
        Self::Stop,
        Self::Drain,
        Self::Recover,
        Self::Delete,
        Self::Collect,
        Self::DeleteTenant,
    ];

    /// It takes too long to be run for steps that another operation has too.
    pub fn is_slow(self) -> bool {
        matches!(
            self,
            Self::Session | Self::Merge | Self::Drain | Self::Recover | Self::DeleteTenant
        )
    }
}

impl World {
    pub async fn run(&mut self, operation: Operation, trial: Option<&Trial>) -> Passage {
        let number = self.write().await;
        let passage = match operation {
            Operation::Import => self.import(trial).await,
            Operation::Create => self.create(trial).await,
            Operation::Snapshot => self.snapshot(trial).await,
            Operation::Fork => self.fork(trial).await,
            Operation::Restore => self.restore(trial).await,
            Operation::Pause => self.pause(trial).await,
            Operation::Resume => self.resume(trial).await,
            Operation::Scope => self.scope(trial).await,
            Operation::Session => Box::pin(self.session(trial)).await,
            Operation::Merge => Box::pin(self.merge(trial)).await,
            Operation::Manifest => Box::pin(self.manifest(trial)).await,
            Operation::Stop => self.stop(trial).await,
            Operation::Drain => self.drain(trial).await,
            Operation::Recover => self.recover(trial).await,
            Operation::Delete => self.delete(trial).await,
            Operation::Collect => self.collect(trial, number as u64).await,
            Operation::DeleteTenant => self.delete_tenant(trial).await,
        };
        self.check("box").await;
        self.check_nothing_else_exists().await;
        passage
    }

    /// Runs the part of an operation that is on trial, and waits until whatever it killed is back.
    pub(super) async fn during(
        &self,
        trial: Option<&Trial>,
        work: impl Future<Output = ()>,
    ) -> Passage {
        let passage = self.control.during(trial, work).await;
        self.tenant.mesh.await_serving().await;
        passage
    }

    async fn import(&self, trial: Option<&Trial>) -> Passage {
        let tenant = &self.tenant;
        let work = async {
            tenant.import("own", busybox()).await.unwrap();
            tenant.await_image("own").await;
        };
        let passage = self.during(trial, work).await;
        let digest = async |image| tenant.get_image(image).await.unwrap().digest;
        assert_eq!(digest("own").await, digest("busybox").await);
        tenant.delete_image("own").await.unwrap();
        passage
    }

    async fn create(&self, trial: Option<&Trial>) -> Passage {
        let passage = self.during(trial, async { _ = self.tenant.sandbox("new").await }).await;
        assert_eq!(self.tenant.sh("new", "touch file; ls").await, "file");
        self.tenant.delete_sandbox("new", true).await.unwrap();
        passage
    }

    async fn snapshot(&self, trial: Option<&Trial>) -> Passage {
        let tenant = &self.tenant;
        let passage = self.during(trial, async { _ = tenant.store("box", "saved").await }).await;
        for path in ["log", "/etc/log"] {
            assert_eq!(tenant.read_back("saved", path).await.unwrap(), self.log.as_bytes());
        }
        let saved = tenant.get_snapshot("saved").await.unwrap();
        assert_eq!(tenant.point_of("box").await.unwrap().uid, saved.uid);
        tenant.delete_snapshot("saved").await.unwrap();
        passage
    }

    /// Onto the other host, which has to fetch what is not yet in the store.
    async fn fork(&self, trial: Option<&Trial>) -> Passage {
        let (tenant, home) = (&self.tenant, self.tenant.host_of("box").await);
        tenant.mesh.favour(other_host(&home)).await;
        let work = async { _ = tenant.fork_live("sandboxes/box", "child").await.unwrap() };
        let passage = self.during(trial, work).await;
        self.check("child").await;
        tenant.delete_sandbox("child", true).await.unwrap();
        tenant.mesh.favour(&home).await;
        passage
    }

    async fn restore(&self, trial: Option<&Trial>) -> Passage {
        let tenant = &self.tenant;
        tenant.try_store("box", "saved", true).await.unwrap();
        self.shell.ask("value=undone; echo undone | tee log > /etc/log").await;
        let work = async { _ = tenant.restore_sandbox("box", "saved").await.unwrap() };
        let passage = self.during(trial, work).await;
        tenant.delete_snapshot("saved").await.unwrap();
        passage
    }

    async fn pause(&self, trial: Option<&Trial>) -> Passage {
        let work = async { _ = self.tenant.pause_sandbox_durably("box").await.unwrap() };
        let passage = self.during(trial, work).await;
        assert_eq!(self.tenant.state_of("box").await, State::Paused);
        assert!(self.tenant.point_of("box").await.unwrap().memory);
        passage
    }

    async fn resume(&self, trial: Option<&Trial>) -> Passage {
        self.tenant.pause_sandbox("box").await.unwrap();
        let work = async { _ = self.tenant.resume_sandbox("box").await.unwrap() };
        let passage = self.during(trial, work).await;
        assert_eq!(self.tenant.state_of("box").await, State::Running);
        passage
    }

    /// A first scope, which moves the processes to a new instance.
    async fn scope(&self, trial: Option<&Trial>) -> Passage {
        let tenant = &self.tenant;
        let bind = async |policy: &str| {
            let change = Sandbox { name: "box".into(), policy: policy.into(), ..<_>::default() };
            tenant.update_sandbox(change, &["policy"]).await.unwrap();
        };
        tenant.apply_policy("name: shut\nscope: { read_only: [shut] }").await.unwrap();
        let passage = self.during(trial, bind("shut")).await;
        assert_eq!(tenant.sh("box", "touch shut || echo refused").await, "refused");
        bind("").await;
        // That ends its filter.
        tenant.pause_sandbox("box").await.unwrap();
        passage
    }

    async fn stop(&mut self, trial: Option<&Trial>) -> Passage {
        let tenant = &self.tenant;
        let earlier = tenant.point_of("box").await;
        let work = async {
            tenant.stop_sandbox_durably("box").await.unwrap();
            assert_ne!(tenant.point_of("box").await, earlier);
            tenant.start_sandbox("box").await.unwrap();
        };
        let passage = self.during(trial, work).await;
        self.shell = Shell::start(tenant, "box", &format!("value={}", self.log)).await;
        passage
    }

    async fn drain(&self, trial: Option<&Trial>) -> Passage {
        let (tenant, home) = (&self.tenant, self.tenant.host_of("box").await);
        tenant.mesh.uncordon(other_host(&home)).await;
        let work = async { _ = self.admin.drain_host(&home).await.unwrap() };
        let passage = self.during(trial, work).await;
        let moved = tenant.get_sandbox("box").await.unwrap();
        assert_eq!((moved.state(), &*moved.host), (State::Running, other_host(&home)));
        passage
    }

    /// The host returns at once with an empty disk, so that no lease has to be waited out.
    async fn recover(&self, trial: Option<&Trial>) -> Passage {
        let (tenant, mesh) = (&self.tenant, &self.tenant.mesh);
        let (home, saved) = (tenant.host_of("box").await, tenant.try_store("box", "saved", true));
        let saved = saved.await.unwrap();
        self.shell.ask("value=lost; echo lost | tee log > /etc/log").await;
        mesh.favour(other_host(&home)).await;
        mesh.destroy(&home);
        let work = async {
            mesh.bring_up(&home);
            tenant.await_recovery("box", &saved.uid).await;
        };
        let passage = self.during(trial, work).await;
        mesh.favour(&tenant.host_of("box").await).await;
        tenant.delete_snapshot("saved").await.unwrap();
        passage
    }

    async fn delete(&self, trial: Option<&Trial>) -> Passage {
        let tenant = &self.tenant;
        let doomed = tenant.sandbox("doomed").await;
        let uids = [doomed.uid, doomed.volume_uid, tenant.store("doomed", "saved").await.uid];
        let work = async {
            tenant.delete_sandbox("doomed", true).await.unwrap();
            tenant.delete_snapshot("saved").await.unwrap();
            eventually_none("left on a host", || {
                let trees = HOSTS.iter().flat_map(|host| tenant.trees_on(host));
                Vec::from_iter(trees.filter(|tree| uids.iter().any(|uid| tree.ends_with(uid))))
            })
            .await;
        };
        self.during(trial, work).await
    }

    /// With a pack that is all garbage, and one that is mostly so.
    async fn collect(&self, trial: Option<&Trial>, seed: u64) -> Passage {
        let (tenant, kept) = (&self.tenant, noise(seed, 20_000));
        tenant.put("box", "kept", &kept).await;
        for (id, seed) in [("mixed", seed + 1_000_000), ("garbage", seed + 2_000_000)] {
            tenant.put("box", "junk", &noise(seed, 500_000)).await;
            tenant.store("box", id).await;
            tenant.delete_snapshot(id).await.unwrap();
        }
        tenant.sh("box", "rm junk").await;
        tenant.store("box", "saved").await;
        let before = tenant.stored_bytes();
        let work = eventually("the garbage is freed", async || {
            let collected = self.admin.collect_garbage(false, "").await.unwrap();
            collected.skipped.is_empty() && tenant.stored_bytes() + 900_000 < before
        });
        let passage = self.during(trial, work).await;
        assert!(tenant.read_back("saved", "kept").await.unwrap() == kept);
        tenant.mesh.assert_undamaged().await;
        tenant.delete_snapshot("saved").await.unwrap();
        passage
    }

    async fn delete_tenant(&self, trial: Option<&Trial>) -> Passage {
        let doomed = Tenant::on(&self.tenant.mesh).await;
        doomed.sandbox("box").await;
        doomed.store("box", "saved").await;
        let work = async {
            self.admin.delete_tenant(&doomed.id, true).await.unwrap();
            eventually_none("left of the tenant", || {
                let pools = HOSTS.iter().map(|host| doomed.pool_on(host)).filter(|at| at.exists());
                Vec::from_iter(pools.chain(doomed.key_and_data()))
            })
            .await;
        };
        let passage = self.during(trial, work).await;
        refused(self.admin.get_tenant(&doomed.id).await, Reason::NotFound, &doomed.id);
        passage
    }
}
