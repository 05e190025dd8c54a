//! Several tenants work on several hosts while parts of the mesh fail, round after round.
//!
//! A round has new tenants and one deck of mishaps. It ends with every workspace compared with its
//! model, and then deleted, after which nothing of it may be left. A seed gives the same choices
//! again, though not the same timing.

mod footprint;
mod leaks;
mod mishap;
mod model;
mod operator;
mod saboteur;
mod tally;
mod worker;

use std::{cell::Cell, env, fs, io, path::Path, process::Command, thread, time::Duration};

use berth_api::limits::GIB;
use berth_client::MountDriver;
use berth_minio::Minio;
use futures::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use self::{footprint::Footprint, leaks::Leaks, saboteur::Saboteur, tally::Tally, worker::Worker};
use crate::{
    egress::{sealed::sealed_as, site::Site},
    harness::{Mesh, SHORT_LEASE, SmallDisk, names},
};

const HOSTS: [&str; 3] = ["host-1", "host-2", "host-3"];
/// One for each tenant.
const DRIVERS: [MountDriver; 3] = [MountDriver::Pin, MountDriver::Rclone, MountDriver::S3fs];
/// How long a call may go on failing. Each mishap is over in a tenth of that.
const PATIENCE: Duration = Duration::from_mins(2);

/// One mishap of each kind. `make soak` runs whole decks, with a new seed.
#[test]
fn no_mishap_loses_a_write_makes_a_second_writer_or_leaks() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (seed, wanted) = (number("BERTH_TEST_SEED"), number("BERTH_SOAK_FAULTS"));
    let each = if wanted.is_some() { usize::MAX } else { 1 };
    let store = SmallDisk::new(2 * GIB);
    let adjust = |dev: &mut Command| {
        dev.args(["--hosts", &HOSTS.len().to_string(), "--replicas", "2"]);
        dev.env("BERTH_OBJECT_STORE", store.path()).env_remove("BERTH_OTLP_ENDPOINT").envs([
            SHORT_LEASE,
            ("BERTH_DURABLE_INTERVAL", "5s"),
            ("BERTH_EGRESS_ALLOW_PRIVATE", "192.0.2.0/24,127.0.0.1/32"),
            ("BERTH_LOG", "info"),
            ("BERTH_MOUNT_LINGER", "2s"),
            ("BERTH_POOL_SIZE", "4GiB"),
            ("BERTH_WARM_SANDBOXES", "1"),
        ]);
    };
    sealed_as(adjust, async |site| {
        site.delete_image("busybox").await.unwrap();
        let buckets = Minio::start(site.mesh.dev.directory.join("buckets")).unwrap();
        let (tally, mut footprint) = (Tally::default(), Footprint::default());
        for seed in seed.unwrap_or(1).. {
            let _evidence = Evidence { mesh: &site.mesh, seed };
            round(site, &store, &buckets, &tally, seed, each).await;
            println!(
                "seed {seed}: {} faults so far; {}",
                tally.faults(),
                footprint.check(&site.mesh)
            );
            if tally.faults() >= wanted.unwrap_or(1) {
                break;
            }
        }
        println!("{tally}");
        tally.assert_most_calls_succeeded();
    });
}

async fn round(
    site: &Site,
    store: &SmallDisk,
    buckets: &Minio,
    tally: &Tally,
    seed: u64,
    each: usize,
) {
    let (mesh, mut seeds) = (&site.mesh, StdRng::seed_from_u64(seed));
    let mut random = || StdRng::seed_from_u64(seeds.random());
    let mut workers = Vec::new();
    for driver in DRIVERS {
        workers.push(Worker::new(mesh, buckets, driver, tally, random()).await);
    }

    let (mut leaks, over) = (Leaks::default(), Cell::new(false));
    let mut saboteur = Saboteur { mesh, store, tally, random: random() };
    let sabotage = async {
        for mishap in mishap::deck(&mut saboteur.random, each) {
            leaks.note_instances(mesh);
            saboteur.cause(mishap).await;
        }
        over.set(true);
    };
    let work = join_all(workers.iter_mut().map(async |worker| {
        while !over.get() {
            worker.step().await;
        }
    }));
    tokio::join!(sabotage, work, operator::run(mesh, tally, random(), &over));

    saboteur.await_calm().await;
    join_all(workers.iter_mut().map(Worker::verify)).await;
    for worker in &workers {
        worker.assert_apart_from(&workers).await;
    }
    assert_eq!(site.mock.seen(worker::FORBIDDEN), []);
    assert_eq!(mesh.scrub().await.unwrap().damage, []);

    leaks.note_instances(mesh);
    join_all(workers.iter().map(Worker::delete_all)).await;
    leaks.await_none(mesh, store.path()).await;
    join_all(workers.into_iter().map(Worker::leave)).await;
}

/// If its round fails, it keeps the logs of the mesh and its stations, and prints the seed.
struct Evidence<'a> {
    mesh: &'a Mesh,
    seed: u64,
}

impl Evidence<'_> {
    fn keep_in(&self, kept: &Path) -> io::Result<()> {
        fs::create_dir(kept)?;
        for host in HOSTS {
            let stations = self.mesh.directory_of(host).join("mounts");
            for uid in names(&stations) {
                for file in ["log", "station.v1.json"] {
                    // A station may be removed at any moment.
                    let copy = kept.join(format!("{host}-station-{uid}.{file}"));
                    fs::copy(stations.join(&uid).join(file), copy).ok();
                }
            }
        }
        let logs = self.mesh.dev.directory.join("logs");
        names(&logs).iter().try_for_each(|log| fs::copy(logs.join(log), kept.join(log)).map(drop))
    }
}

impl Drop for Evidence<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let kept = format!("/var/tmp/soak-logs-{}-{}", self.seed, std::process::id());
            let copied = self.keep_in(Path::new(&kept));
            eprintln!("BERTH_TEST_SEED={} failed. Logs: {:?}", self.seed, copied.map(|()| kept));
        }
    }
}
