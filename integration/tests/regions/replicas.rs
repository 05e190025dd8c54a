use berth_api::Reason;
use berth_client::{ReplicationRule, SnapshotOptions};

use super::{Regions, waiting};
use crate::harness::{Shell, Tenant, all, eventually, labels, noise, refused};

const MIB: u64 = 1 << 20;
const GOLD: &[(&str, &str)] = &[("tier", "gold")];

fn only_gold() -> Vec<ReplicationRule> {
    vec![ReplicationRule { labels: labels(GOLD), regions: Vec::new() }]
}

async fn save_gold(tenant: &Tenant, id: &str, memory: bool) -> String {
    let options = SnapshotOptions { memory, durable: true };
    tenant.create_snapshot_with("sandboxes/box", id, labels(GOLD), options).await.unwrap().uid
}

#[tokio::test]
async fn a_snapshot_goes_by_rule_and_is_forked_there_with_its_processes_while_its_region_is_gone() {
    let regions = Regions::start();
    let (eu, us) = regions.tenant(only_gold()).await;
    eu.sandbox("box").await;
    eu.sh("box", "echo root > /installed; echo work > file").await;
    let shell = Shell::start(&eu, "box", "value=kept").await;
    let chosen = save_gold(&eu, "chosen", true).await;
    eu.store("box", "plain").await;
    regions.settle().await;
    let arrived = all(us.list_snapshots(<_>::default())).await;
    assert_eq!(
        Vec::from_iter(arrived.into_iter().map(|it| (it.uid, it.labels))),
        [(chosen, labels(GOLD))]
    );

    regions.cut();
    us.fork_sandbox("snapshots/chosen", "child", 0, <_>::default()).await.unwrap();
    assert_eq!(us.sh("child", "cat /installed file").await, "root\nwork");
    assert_eq!(shell.through(&us).of("child").value().await, "kept");
    assert_eq!(us.exported("snapshots/chosen").await["file"], "work\n");
    let own = us.store("child", "taken").await;
    save_gold(&eu, "taken", false).await;
    eu.delete_snapshot("chosen").await.unwrap();

    regions.heal();
    eventually("a name that is taken is reported", async || {
        waiting(&eu).await.iter().any(|it| it.pending == 1 && it.error.contains("already exists"))
    })
    .await;
    refused(us.get_snapshot("chosen").await, Reason::NotFound, "chosen");
    assert_eq!(us.get_snapshot("taken").await.unwrap().uid, own.uid);
    us.delete_snapshot("taken").await.unwrap();
    regions.settle().await;
    assert_eq!(us.read_back("taken", "file").await.unwrap(), b"work\n");
}

#[tokio::test]
async fn only_missing_chunks_are_sent_after_a_change_a_partition_and_a_collection() {
    let regions = Regions::start();
    let (eu, us) = regions.tenant(only_gold()).await;
    eu.sandbox("box").await;
    let files = [0, 1, 2, 3].map(|seed| noise(seed, 2 * MIB));
    let sent_for = async |id| {
        let before = regions.to_us.sent();
        save_gold(&eu, id, false).await;
        regions.settle().await;
        regions.to_us.sent() - before
    };
    sent_for("empty").await;

    // One pack has both files, and each is needed there in turn.
    eu.put("box", "file-0", &files[0]).await;
    eu.put("box", "file-1", &files[1]).await;
    eu.store("box", "plain").await;
    eu.sh("box", "mv file-1 /tmp").await;
    assert_eq!(sent_for("one").await / MIB, 2);
    eu.sh("box", "mv /tmp/file-1 .").await;
    assert_eq!(sent_for("two").await / MIB, 2);
    eu.sh("box", "echo little > note; mkdir moved; mv file-* moved").await;
    assert!(sent_for("three").await < MIB / 4);

    eu.put("box", "moved/file-2", &files[2]).await;
    eu.put("box", "moved/file-3", &files[3]).await;
    regions.to_us.cut_after(MIB);
    save_gold(&eu, "all", false).await;
    eventually("the link is cut", async || regions.to_us.is_cut()).await;
    refused(us.get_snapshot("all").await, Reason::NotFound, "all");
    regions.heal();
    regions.settle().await;

    for id in ["empty", "plain", "one", "two", "three"] {
        eu.delete_snapshot(id).await.unwrap();
    }
    regions.settle().await;
    for mesh in [&regions.eu, &regions.us] {
        assert!(mesh.collect(false).await.freed_bytes > 0);
        mesh.assert_undamaged().await;
    }
    for (number, file) in files.iter().enumerate() {
        assert!(
            us.read_back("all", &format!("moved/file-{number}")).await.unwrap() == *file,
            "{number}"
        );
    }
    assert!(sent_for("again").await < MIB / 4);
}

#[tokio::test]
#[ignore = "slow"]
async fn a_transfer_that_is_cut_off_goes_on_from_what_had_arrived() {
    // More than is on its way at once.
    const WHOLE: u64 = 320 * MIB;
    let regions = Regions::start();
    let (eu, us) = regions.tenant(only_gold()).await;
    eu.sandbox("box").await;
    let digest = eu.sh("box", &format!("head -c {WHOLE} /dev/urandom | tee big | sha256sum")).await;
    regions.to_us.cut_after(WHOLE * 9 / 10);
    save_gold(&eu, "big", false).await;
    eventually("the link is cut", async || regions.to_us.is_cut()).await;
    refused(us.get_snapshot("big").await, Reason::NotFound, "big");

    let before = regions.to_us.sent();
    regions.heal();
    regions.settle().await;
    let again = regions.to_us.sent() - before;
    assert!(again < WHOLE * 3 / 4, "{} MiB were sent after the cut", again / MIB);
    us.fork_sandbox("snapshots/big", "child", 0, <_>::default()).await.unwrap();
    assert_eq!(us.sh("child", "sha256sum < big").await, digest);
}
