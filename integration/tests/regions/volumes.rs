use std::{
    cell::Cell,
    fs,
    time::{Duration, SystemTime},
};

use berth_api::{Reason, name::id_of, scheduler::v1::sandbox::State, volume::v1::event::Kind};
use berth_client::Sandbox;

use super::{Regions, everything};
use crate::harness::{Mesh, Tenant, all, busybox, eventually, refused};

async fn attach(tenant: &Tenant, id: &str, volume: &str) {
    tenant.try_sandbox(id, Sandbox { volume: volume.into(), ..<_>::default() }).await.unwrap();
}

async fn volumes(tenant: &Tenant) -> Vec<String> {
    all(tenant.list_volumes(<_>::default())).await.iter().map(|it| id_of(&it.name).into()).collect()
}

#[tokio::test]
async fn a_promotion_moves_files_and_log_with_nothing_lost_and_the_old_home_names_the_new() {
    let regions = Regions::start();
    let (eu, us) = regions.tenant(Vec::new()).await;
    eu.sandbox("work").await;
    eu.sh("work", "echo root > /installed; echo eu > file").await;
    let note = eu.add_note("work", "before the move").await.unwrap();
    regions.settle().await;
    let fault = refused(us.get_volume("work").await, Reason::WrongRegion, &regions.to_eu.url);
    assert_eq!(fault.metadata["region"], "eu");
    refused(us.create_volume("work", <_>::default()).await, Reason::WrongRegion, "eu");
    refused(us.promote_volume("work", true).await, Reason::NotDurable, "replicated");
    refused(us.promote_volume("none", false).await, Reason::NotFound, "none");

    eu.register_workflow("work", "results: { done: { calls: [deploy] } }").await.unwrap();
    refused(us.promote_volume("work", false).await, Reason::UnsafeEdit, "has a workflow");
    assert_eq!(eu.state_of("work").await, State::Running);
    eu.delete_workflow("work").await.unwrap();

    regions.cut();
    refused(us.promote_volume("work", false).await, Reason::RegionUnreachable, "use force");
    regions.heal();
    regions.settle().await;
    eu.sh("work", "echo last >> file").await;
    let done = us.promote_volume("work", false).await.unwrap();
    assert!(!done.promotion.as_ref().unwrap().forced);
    assert_eq!(us.promote_volume("work", false).await.unwrap().promotion, done.promotion);
    assert_eq!(us.exported("volumes/work").await["file"], "eu\nlast\n");
    assert_eq!(us.verify_events("work", &note.hash).await.unwrap().gaps, 0);
    let log = all(us.events("work", 0)).await;
    assert!(log.iter().any(|event| event.text.contains("echo last")), "{log:?}");
    assert_eq!(log.last().unwrap().kind(), Kind::Promotion);

    // Its sandbox keeps its root, on a branch.
    regions.settle().await;
    refused(eu.get_volume("work").await, Reason::WrongRegion, &regions.to_us.url);
    let left = eu.get_sandbox("work").await.unwrap();
    assert_eq!(
        (left.state(), volumes(&eu).await),
        (State::Stopped, vec![id_of(&left.volume).into()])
    );
    eu.start_sandbox("work").await.unwrap();
    assert_eq!(eu.sh("work", "cat /installed").await, "root");
    eu.delete_sandbox("work", true).await.unwrap();

    // With no sandbox, nothing stays behind.
    eu.promote_volume("work", false).await.unwrap();
    eu.verify_events("work", &log.last().unwrap().hash).await.unwrap();
    attach(&eu, "again", "work").await;
    assert_eq!(eu.sh("again", "cat file").await, "eu\nlast");
    regions.settle().await;
    assert_eq!(volumes(&us).await, [""; 0]);
    eu.delete_sandbox("again", true).await.unwrap();
    regions.settle().await;
    refused(us.get_volume("work").await, Reason::NotFound, "work");
}

#[tokio::test]
#[ignore = "slow"]
async fn every_merge_that_succeeds_during_a_handover_is_in_the_new_home() {
    let regions = Regions::start();
    let (eu, us) = regions.tenant(Vec::new()).await;
    for round in 0..4 {
        let (work, fork) = (format!("work-{round}"), format!("try-{round}"));
        eu.sandbox(&work).await;
        eu.branch(&work, &fork).await;
        eu.stop_sandbox(&work).await.unwrap();
        regions.settle().await;
        let merged = Cell::new(0);
        let merging = async {
            loop {
                eu.sh(&fork, &format!("echo done > file-{}", merged.get())).await;
                match eu.merge(&fork, &format!("volumes/{work}")).await {
                    Ok(_) => merged.set(merged.get() + 1),
                    Err(fault) => break fault,
                }
            }
        };
        let promoting = async {
            eventually("merges succeed", async || merged.get() > round).await;
            us.promote_volume(&work, false).await.unwrap();
        };
        let (fault, ()) = tokio::join!(merging, promoting);
        assert_eq!(fault.reason, Reason::WrongRegion, "{fault:?}");
        assert_eq!(us.exported(&format!("volumes/{work}")).await.len(), merged.get());
    }
}

#[tokio::test]
#[ignore = "slow: it has two meshes of its own"]
async fn a_handover_that_is_cut_off_leaves_the_volume_closed_in_both_until_force_takes_it_back() {
    let failpoints = tempfile::tempdir().unwrap();
    let regions = Regions::with(&[("BERTH_FAILPOINTS", failpoints.path().to_str().unwrap())]);
    let (eu, us) = regions.tenant(Vec::new()).await;
    us.import("busybox", busybox()).await.unwrap();
    eu.sandbox("work").await;
    eu.sh("work", "echo kept > file").await;
    eu.delete_sandbox("work", false).await.unwrap();
    regions.settle().await;

    fs::write(failpoints.path().join("volume.handover.begun"), "fail").unwrap();
    let once = us.with_retry_for(Duration::ZERO);
    refused(once.promote_volume("work", false).await, Reason::RegionUnreachable, "failpoint");
    for (tenant, cause) in [(&eu, "is being handed over to"), (&us, "has its home in")] {
        let writer = Sandbox { volume: "work".into(), ..<_>::default() };
        refused(tenant.try_sandbox("early", writer).await, Reason::WrongRegion, cause);
    }
    refused(eu.promote_volume("work", false).await, Reason::WrongRegion, "with force");

    eu.promote_volume("work", true).await.unwrap();
    attach(&eu, "again", "work").await;
    assert_eq!(eu.sh("again", "cat file").await, "kept");
    regions.settle().await;
    refused(us.get_volume("work").await, Reason::WrongRegion, &regions.to_eu.url);
}

#[tokio::test]
async fn a_forced_promotion_says_what_it_took_and_the_old_homes_later_writes_become_a_branch() {
    let regions = Regions::start();
    let (eu, us) = regions.tenant(everything()).await;
    eu.sandbox("work").await;
    eu.sh("work", "echo replicated > file").await;
    eu.store("work", "point").await;
    let point = eu.point_of("work").await.unwrap();
    regions.settle().await;
    eventually("eu is heard", async || us.list_regions(false).await.unwrap()[1].reachable).await;

    regions.cut();
    let cut = SystemTime::now();
    eu.sh("work", "echo stranded >> file").await;
    eu.store("work", "stranded").await;
    let promotion = us.promote_volume("work", true).await.unwrap().promotion.unwrap();
    assert_eq!((&*promotion.from_region, promotion.point.unwrap().time), ("eu", point.time));
    assert!(
        promotion.forced && SystemTime::try_from(promotion.ledger_time.unwrap()).unwrap() < cut
    );
    assert_eq!(us.verify_events("work", "").await.unwrap().gaps, 1);
    attach(&us, "work", "work").await;
    assert_eq!(
        us.sh("work", "echo failed over >> file; cat file").await,
        "replicated\nfailed over"
    );

    regions.heal();
    regions.settle().await;
    refused(eu.get_volume("work").await, Reason::WrongRegion, "us");
    let [branch] = &volumes(&eu).await[..] else { panic!("no one branch") };
    assert!(branch.starts_with("work-branch-"), "{branch}");
    assert_eq!(eu.sh("work", "cat file").await, "replicated\nstranded");
    assert_eq!(volumes(&us).await, ["work"]);
    refused(us.get_volume(branch).await, Reason::WrongRegion, "eu");

    eu.promote_volume("work", false).await.unwrap();
    assert_eq!(eu.exported("volumes/work").await["file"], "replicated\nfailed over\n");
    regions.settle().await;
    for mesh in [&regions.eu, &regions.us] {
        mesh.collect(false).await;
        mesh.assert_undamaged().await;
    }
    assert_eq!(eu.exported(&format!("volumes/{branch}")).await["file"], "replicated\nstranded\n");
}

#[tokio::test]
async fn berth_dev_runs_two_regions_and_the_command_fails_over_between_them() {
    let mesh = Mesh::private(|dev| _ = dev.args(["--regions", "2"]));
    let (tenant, directory) = (Tenant::on(&mesh).await, mesh.dev.directory.display());
    let run = async |region: &str, script: &str| {
        let output = tenant
            .shell(&format!("source {directory}/{region}/env; {script}"))
            .output()
            .await
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let second = "regions/region-2";
    let made = run(
        ".",
        "berth volume create data; berth snapshot create data first --durable; berth tenant get",
    )
    .await;
    assert!(made.contains("region-1,region-2"), "{made}");
    eventually("it is replicated", async || {
        let status = run(".", "berth region status; berth region status").await;
        status.lines().filter(|line| line.contains(" reachable ") && line.contains(" 0 ")).count()
            == 6
    })
    .await;
    assert!(run(second, "berth volume get data").await.contains("WRONG_REGION"));
    assert!(run(second, "berth region list").await.contains(&mesh.endpoint()));
    mesh.take_down("gateway");
    let said = run(second, "berth region promote data --force; berth volume get data").await;
    for part in [
        "promoted volume data from region-1",
        "the durable point of 20",
        "may lack effects",
        "ready",
    ] {
        assert!(said.contains(part), "{said}");
    }
}
