//! Nothing is deleted unread, and at the end of a round all that is left must be readable.

use std::time::{Duration, Instant};

use berth_api::{name::id_of, scheduler::v1::sandbox::State};
use berth_client::{Fault, Reason};
use tokio::time::sleep;

use super::{WIRED, Worker, acts::Act};
use crate::{
    harness::{all, eventually_empty, refused},
    soak::{HOSTS, PATIENCE},
};

const RETRY: Duration = Duration::from_millis(300);

impl Worker<'_> {
    /// Deletes a sandbox, if it can be accounted for.
    pub(super) async fn retire(&mut self, id: &str) {
        if self.account_for(id).await.is_ok() {
            self.delete(id).await;
        }
    }

    /// Reads a sandbox. Gives `false` for one that was never called durable and went with its host.
    async fn account_for(&mut self, id: &str) -> Result<bool, Fault> {
        let is_stopped = self.settled(id).await.state() == State::Stopped;
        let started = if is_stopped { self.start(id).await } else { Ok(()) };
        match if started.is_ok() { self.read(id).await } else { started } {
            Err(it) if it.reason == Reason::HostLost && !self.sandboxes[id].durable => Ok(false),
            read => read.map(|()| true),
        }
    }

    pub(super) async fn delete(&mut self, id: &str) {
        self.insist(Act::Delete, id, async || self.tenant.delete_sandbox(id, true).await).await;
        self.sandboxes.remove(id);
    }

    pub(super) async fn delete_snapshot(&mut self, id: &str) {
        self.insist(Act::DeleteSnapshot, id, async || self.tenant.delete_snapshot(id).await).await;
        self.snapshots.remove(id);
    }

    /// Repeats a deletion until the thing is gone.
    pub(super) async fn insist(
        &self,
        act: Act,
        id: &str,
        delete: impl AsyncFn() -> Result<(), Fault>,
    ) {
        let start = Instant::now();
        loop {
            let result = delete()
                .await
                .or_else(|it| if it.reason == Reason::NotFound { Ok(()) } else { Err(it) });
            self.count(act, id, &result);
            let Err(fault) = result else { return };
            assert!(start.elapsed() < PATIENCE, "{}/{id} stays: {fault:?}", self.tenant.id);
            sleep(RETRY).await;
        }
    }

    /// For when the mishaps are over.
    pub async fn verify(&mut self) {
        let start = Instant::now();
        let again = async |what: String| {
            assert!(start.elapsed() < PATIENCE, "{what}");
            sleep(RETRY).await;
        };
        for id in Vec::from_iter(self.sandboxes.keys().cloned()) {
            let is_wired = !self.settled(&id).await.mounts.is_empty();
            loop {
                match self.account_for(&id).await {
                    Ok(true) if is_wired => {
                        let Err(said) = self.reach(&id).await else { break };
                        again(format!("{}/{id} cannot reach out: {said}", self.tenant.id)).await;
                    }
                    Ok(_) => break,
                    Err(fault) => again(format!("{}/{id}: {fault:?}", self.tenant.id)).await,
                }
            }
            let note = self.notes.get(&id).cloned().unwrap_or_default();
            self.tenant.verify_events(&id, &note).await.unwrap();
        }
        for (id, saved) in self.snapshots.clone() {
            while let Err(fault) = self.export(&id).await {
                if !saved.durable && [Reason::NotDurable, Reason::HostLost].contains(&fault.reason)
                {
                    break;
                }
                again(format!("{}/{id}: {fault:?}", self.tenant.id)).await;
            }
        }

        let listed = all(self.tenant.list_sandboxes(<_>::default())).await;
        let mut ids = Vec::from_iter(listed.iter().map(|it| id_of(&it.name)));
        ids.sort_unstable();
        assert!(ids.iter().eq(self.sandboxes.keys()), "{} has {ids:?}", self.tenant.id);
        eventually_empty("second writers", async || self.second_writers().await).await;
    }

    /// Its instances that are not the one run of a sandbox, on the host that the API names.
    async fn second_writers(&self) -> Vec<(String, String)> {
        let mut runs = Vec::new();
        for host in HOSTS {
            let served =
                self.tenant.mesh.instances_on(host).into_iter().filter_map(|it| it.serves());
            let own = served.filter(|(tenant, _)| *tenant == self.tenant.uid);
            runs.extend(own.map(|(_, id)| (host.to_owned(), id)));
        }
        for sandbox in all(self.tenant.list_sandboxes(<_>::default())).await {
            let place = (sandbox.host.clone(), id_of(&sandbox.name).to_owned());
            if let Some(index) = runs.iter().position(|run| *run == place) {
                runs.remove(index);
            }
        }
        runs
    }

    pub async fn assert_apart_from(&self, workers: &[Worker<'_>]) {
        for other in workers.iter().filter(|other| other.tenant.id != self.tenant.id) {
            for sandbox in all(other.tenant.list_sandboxes(<_>::default())).await {
                refused(self.tenant.try_sh(&sandbox.name, "true").await, Reason::NotFound, "");
            }
        }
    }

    pub async fn delete_all(&self) {
        let tenant = &self.tenant;
        for id in self.sandboxes.keys() {
            self.insist(Act::Delete, id, async || tenant.delete_sandbox(id, true).await).await;
        }
        // Each merge has left one.
        for snapshot in all(tenant.list_snapshots(<_>::default())).await {
            let id = id_of(&snapshot.name);
            if !snapshot.automatic {
                assert!(self.snapshots.contains_key(id) || id.starts_with("before-merge-"), "{id}");
                self.insist(Act::DeleteSnapshot, id, async || tenant.delete_snapshot(id).await)
                    .await;
            }
        }
        tenant.delete_image("busybox").await.unwrap();
        tenant.delete_mount(WIRED).await.unwrap();
    }

    pub async fn leave(self) {
        self.tenant.mesh.admin().delete_tenant(&self.tenant.id, true).await.unwrap();
    }
}
