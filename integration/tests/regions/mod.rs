//! Two whole meshes, `eu` and `us`, with a long link each way.

mod accounts;
mod backup;
mod replicas;
mod volumes;

use std::{sync::Arc, thread, time::Duration};

use berth_api::policy::v1 as policy;
use berth_client::{Client, ReplicationRule, Residency};
use berth_dev::Link;

use crate::harness::{Mesh, NO_TIMER, Setting, Tenant, eventually, eventually_empty};

const NAMES: [&str; 2] = ["eu", "us"];
const TOKEN: &str = "the-token-that-both-regions-have";
const ROUND_TRIP: Duration = Duration::from_millis(40);

struct Regions {
    eu: Arc<Mesh>,
    us: Arc<Mesh>,
    to_eu: Link,
    to_us: Link,
}

impl Regions {
    fn start() -> Self {
        Self::with(&[])
    }

    fn with(settings: &[Setting]) -> Self {
        let ([eu, us], [to_eu, to_us]) = connect(NAMES, settings);
        Self { eu, us, to_eu, to_us }
    }

    /// A tenant that is made in `eu`, and the same in `us` once all that it has is there.
    async fn tenant(&self, replicate: Vec<ReplicationRule>) -> (Tenant, Tenant) {
        let residency = Some(Residency { regions: NAMES.map(Into::into).into(), replicate });
        let eu = Tenant::with(&self.eu, policy::Tenant { residency, ..<_>::default() }).await;
        eu.await_image("busybox").await;
        self.settle().await;
        let us = eu.at(&self.us);
        eventually("its key works in us", async || us.get_tenant("").await.is_ok()).await;
        (eu, us)
    }

    fn cut(&self) {
        self.to_eu.cut_after(0);
        self.to_us.cut_after(0);
    }

    fn heal(&self) {
        self.to_eu.heal();
        self.to_us.heal();
    }

    async fn settle(&self) {
        settle(&[&self.eu, &self.us]).await;
    }
}

/// A mesh of each name, and the link by which the others reach it.
fn connect<const N: usize>(names: [&str; N], settings: &[Setting]) -> ([Arc<Mesh>; N], [Link; N]) {
    let links = names.map(|_| Link::new(ROUND_TRIP).unwrap());
    let peers = names.iter().zip(&links).map(|(name, link)| format!("{name}={}", link.url));
    let peers = &*Vec::from_iter(peers).join(",");
    let start = |name| {
        let own = [("BERTH_REGION", name), ("BERTH_PEERS", peers), ("BERTH_REGION_TOKEN", TOKEN)];
        Mesh::private(|dev| _ = dev.envs(own).envs([NO_TIMER]).envs(settings.iter().copied()))
    };
    let meshes = thread::scope(|scope| {
        names.map(|name| scope.spawn(move || start(name))).map(|it| it.join().unwrap())
    });
    for (link, mesh) in links.iter().zip(&meshes) {
        link.lead_to(mesh.dev.manifest.processes["gateway"].address);
    }
    (meshes, links)
}

/// Until none has anything to send. What arrives may be passed on, so it looks twice.
async fn settle(meshes: &[&Mesh]) {
    let admins = Vec::from_iter(meshes.iter().map(|mesh| mesh.admin()));
    eventually_empty("something is not replicated", async || {
        let mut all = Vec::new();
        for admin in admins.iter().chain(&admins) {
            all.extend(waiting(admin).await);
        }
        all
    })
    .await;
}

/// The backlogs that are not empty.
async fn waiting(client: &Client) -> Vec<policy::Backlog> {
    let regions = client.list_regions(true).await.unwrap();
    regions.into_iter().flat_map(|region| region.backlogs).filter(|it| it.pending > 0).collect()
}

fn everything() -> Vec<ReplicationRule> {
    vec![ReplicationRule::default()]
}
