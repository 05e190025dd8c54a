//! One tenant, who makes one call after another and keeps a model of each workspace.
//!
//! All tenants use the same names. Each file has its tenant's id in its path and on every line, so
//! another's never fits a model.

mod acts;
mod ending;
mod reading;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use berth_api::{
    mount::v1::mount::Pinning,
    scheduler::v1::{
        ending::Cause,
        sandbox::State::{Paused, Running, Stopped},
    },
};
use berth_client::{Fault, Mount, MountDriver, Sandbox};
use berth_minio::Minio;
use rand::rngs::StdRng;

use self::acts::Act;
pub use self::reading::FORBIDDEN;
use super::{
    PATIENCE,
    mishap::Mishap,
    model::{Content, Contents, Outcome, Workspace},
    tally::Tally,
};
use crate::harness::{Mesh, Tenant};

/// The name of its policy and of its data mount.
const WIRED: &str = "wired";

pub struct Worker<'a> {
    tenant: Tenant,
    tally: &'a Tally,
    random: StdRng,
    names: usize,
    sandboxes: BTreeMap<String, Workspace>,
    snapshots: BTreeMap<String, Saved>,
    /// The hash of the latest note in each sandbox's log.
    notes: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
struct Saved {
    source: String,
    possible: Contents,
    durable: bool,
}

impl<'a> Worker<'a> {
    pub async fn new(
        mesh: &Arc<Mesh>,
        buckets: &Minio,
        driver: MountDriver,
        tally: &'a Tally,
        random: StdRng,
    ) -> Self {
        let tenant = Tenant::on(mesh).await.retrying_for(PATIENCE);
        let bucket = buckets.make_bucket(&tenant.id, false).await.unwrap();
        bucket.put("owner", tenant.id.clone()).await.unwrap();
        tenant.set_secret("key", bucket.secret).await.unwrap();
        let mut mount =
            Mount { source: Some(bucket.source), secret: "key".into(), ..<_>::default() };
        match driver {
            MountDriver::Pin => mount.set_pinning(Pinning::Versions),
            live => mount.set_driver(live),
        }
        tenant.create_mount(WIRED, mount).await.unwrap();
        let policy = format!("name: {WIRED}\negress: [{{ host: open.test }}]");
        tenant.apply_policy(policy).await.unwrap();
        tenant.await_image("busybox").await;
        let (sandboxes, snapshots, notes) = <_>::default();
        Self { tenant, tally, random, names: 0, sandboxes, snapshots, notes }
    }

    fn name(&mut self, kind: &str) -> String {
        self.names += 1;
        format!("{kind}-{}", self.names)
    }

    /// Waits until no operation on a sandbox is in progress.
    async fn settled(&self, id: &str) -> Sandbox {
        let start = Instant::now();
        loop {
            let sandbox = self.tenant.get_sandbox(id).await.unwrap();
            if [Running, Paused, Stopped].contains(&sandbox.state()) {
                return sandbox;
            }
            assert!(start.elapsed() < PATIENCE, "it is stuck: {sandbox:?}");
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    fn count<T>(&self, act: Act, id: &str, result: &Result<T, Fault>) {
        self.tally.call(act, &format!("{}/{id}", self.tenant.id), result);
    }

    /// Takes note of a call on a sandbox, which does to its content any one of what `change` gives.
    async fn record<T, I: IntoIterator<Item = Content>>(
        &mut self,
        act: Act,
        id: &str,
        result: &Result<T, Fault>,
        change: impl Fn(&Content) -> I,
    ) -> &mut Workspace {
        self.count(act, id, result);
        let Sandbox { last_recovery, last_ending, .. } = self.settled(id).await;
        let last_crash = last_ending.and_then(|ending| {
            let time = ending.time.unwrap().try_into().unwrap();
            match ending.cause() {
                // A host that is back in time gives the files, but has had to end the run.
                Cause::HostLost => Some(time),
                // gVisor maps its scratch space from the pool, and cannot refuse a write to that.
                Cause::Crashed if self.tally.was_there(Mishap::FillPool, time) => Some(time),
                Cause::Crashed => panic!("{}/{id}: {ending:?}", self.tenant.id),
                _ => None,
            }
        });
        let workspace = self.sandboxes.get_mut(id).unwrap();
        workspace.called(Outcome { succeeded: result.is_ok(), last_recovery, last_crash }, change);
        workspace
    }
}

fn unchanged(content: &Content) -> [Content; 1] {
    [content.clone()]
}

fn without_processes(contents: &Contents) -> Contents {
    contents.iter().map(Content::without_processes).collect()
}
