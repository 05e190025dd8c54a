//! Replication between two meshes whose buckets are directories, over links of a set length.

use std::{fs, os::unix::process::CommandExt, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Result, ensure};
use berth_client::{Client, Labels, ReplicationRule, Residency, SnapshotOptions, Tenant, Volume};
use berth_dev::{DevMesh, Link, Programs};
use futures::TryStreamExt;
use rand::Rng;

use crate::{
    durable::save,
    report::{Row, Target, Unit},
    rig::Rig,
    sample::{Samples, sized, timed},
};

const FAR: Duration = Duration::from_millis(80);
const FILE_BYTES: usize = 32 << 10;
const POLL: Duration = Duration::from_millis(20);

struct Pair {
    meshes: [DevMesh; 2],
    /// To each.
    links: [Link; 2],
}

/// A tenant in `eu`, and where its volume `data` is.
struct Owner {
    client: Client,
    token: String,
    tree: PathBuf,
}

impl Pair {
    fn start(rig: &Rig) -> Result<Self> {
        let links = [Link::new(FAR)?, Link::new(FAR)?];
        let peers = format!("eu={},us={}", links[0].url, links[1].url);
        let start = |name, link: &Link| {
            let directory = rig.directory.path().join(rig.name());
            let mesh = DevMesh::start(&Programs::beside_this_one()?, &directory, |dev| {
                dev.process_group(0).stderr(Stdio::null()).env_remove("BERTH_OBJECT_STORE");
                dev.envs([("BERTH_WARM_SANDBOXES", "0"), ("BERTH_DURABLE_INTERVAL", "0")]);
                dev.envs([
                    ("BERTH_REGION", name),
                    ("BERTH_PEERS", peers.as_str()),
                    ("BERTH_POOL_SIZE", "16GiB"),
                ]);
                dev.env("BERTH_REGION_TOKEN", &rig.mesh.manifest.region_token);
            })?;
            link.lead_to(mesh.manifest.processes["gateway"].address);
            anyhow::Ok(mesh)
        };
        Ok(Self { meshes: [start("eu", &links[0])?, start("us", &links[1])?], links })
    }

    fn admin(&self) -> Result<Client> {
        Ok(self.meshes[0].client()?.with_token(&self.meshes[0].manifest.admin_token)?)
    }

    /// What has `labels` is replicated.
    async fn tenant(&self, id: &str, regions: &[&str], labels: Labels) -> Result<Owner> {
        let replicate = vec![ReplicationRule { labels, regions: Vec::new() }];
        let residency =
            Some(Residency { regions: regions.iter().map(|&it| it.into()).collect(), replicate });
        let made = self.admin()?.create_tenant(id, Tenant { residency, ..<_>::default() }).await?;
        let client = self.admin()?.with_token(&made.token)?;
        let volume = client.create_volume("data", Volume::default()).await?;
        let tenants = self.meshes[0].directory.join("hosts/host-1/pool/tenants");
        let tree =
            tenants.join(made.tenant.unwrap_or_default().uid).join("volumes").join(volume.uid);
        self.settle().await.map(|()| Owner { client, token: made.token, tree })
    }

    async fn settle(&self) -> Result<()> {
        let admin = self.admin()?;
        while let regions = admin.list_regions(true).await?
            && let Some(backlog) =
                regions.iter().flat_map(|it| &it.backlogs).find(|it| it.pending > 0)
        {
            ensure!(
                backlog.lag.is_none_or(|lag| lag.seconds < 300),
                "replication is stuck: {}",
                backlog.error
            );
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// The time from a snapshot's being durable until it is in `us` too, and the MiB sent for that.
    async fn replicate(&self, owner: &Owner, id: &str) -> Result<(Duration, f64)> {
        let (before, options) =
            (self.links[1].sent(), SnapshotOptions { memory: false, durable: true });
        owner.client.create_snapshot_with("volumes/data", id, chosen(), options).await?;
        let (time, ()) = timed(self.settle()).await?;
        let sent = (self.links[1].sent() - before) as f64 / f64::from(1 << 20);
        let abroad = Client::new(self.meshes[1].manifest.url("gateway"), &owner.token)?;
        let copy =
            abroad.read_snapshot_file(id, "0/0").await?.try_collect::<Vec<_>>().await?.concat();
        ensure!(copy == fs::read(owner.tree.join("0/0"))?, "the replica is wrong");
        Ok((time, sent))
    }
}

fn chosen() -> Labels {
    [("replicated".into(), "yes".into())].into()
}

/// Fills every `step`th file with new noise. There are a hundred to a directory.
fn write(owner: &Owner, step: usize) -> Result<()> {
    let mut noise = vec![0; FILE_BYTES];
    for number in (0..sized(10_000, 200)).step_by(step) {
        let directory = owner.tree.join((number / 100).to_string());
        rand::rng().fill_bytes(&mut noise);
        fs::create_dir_all(&directory)?;
        fs::write(directory.join((number % 100).to_string()), &noise)?;
    }
    Ok(())
}

pub async fn replicate(rig: &Rig) -> Result<Vec<Row>> {
    let mut pair = Pair::start(rig)?;
    let first = async |round_trip| {
        pair.links.iter().for_each(|link| link.set_round_trip(round_trip));
        let owner = pair.tenant(&rig.name(), &["eu", "us"], chosen()).await?;
        write(&owner, 1)?;
        pair.replicate(&owner, "first").await.map(|(time, sent)| (time, sent, owner))
    };
    let mut times = Samples::default();
    times
        .take(
            sized(3, 1),
            async || Ok(first(FAR).await?.0),
            async || Ok(first(Duration::ZERO).await?.0),
        )
        .await?;

    let (_, whole, owner) = first(FAR).await?;
    write(&owner, 100)?;
    let bytes =
        Samples { berth: vec![pair.replicate(&owner, "second").await?.1], baseline: vec![whole] };

    let shared = pair.tenant(&rig.name(), &["eu", "us"], Labels::new()).await?;
    let alone = pair.tenant(&rig.name(), &["eu"], Labels::new()).await?;
    let work = async |Owner { client, .. }: &Owner| {
        let id = rig.name();
        let calls = async {
            client.fork_volume("volumes/data", &id, Volume::default()).await?;
            client.add_note(&id, "a note").await?;
            save(client, &format!("volumes/{id}"), &id).await
        };
        let (time, _) = timed(calls).await?;
        pair.settle().await.map(|()| time)
    };
    let mut calls = Samples::default();
    calls.take(sized(30, 1), async || work(&shared).await, async || work(&alone).await).await?;
    pair.meshes.iter_mut().try_for_each(DevMesh::stop)?;
    Ok(vec![
        Row::time(
            "Replicate 10,000 files of 32 KiB at 80 ms, beside 0 ms",
            &times,
            Some(Target::SpeedAtLeast(0.5)),
        )?,
        Row::new(
            "Sent after 1% of them changed, beside the first",
            Unit::Mebibytes,
            &bytes,
            Some(Target::RatioAtMost(0.03)),
        )?,
        Row::time(
            "Fork, note and snapshot, beside a tenant in one region",
            &calls,
            Some(Target::RatioAtMost(1.05)),
        )?,
    ])
}
