//! How much of a sandbox's scratch space a lint sees, and how many files a replica reads at once.

use std::{fs, path::Path};

use berth_api::limits::KIB;
use berth_client::Volume;
use futures::StreamExt;
use rustix::{
    fs::{CWD, Mode, mkfifoat},
    process::{Signal, kill_process},
};

use super::{
    Capped,
    queues::Crowd,
    times::{SECOND, lasts},
    trees::{directory_of, store},
};
use crate::harness::{Mesh, NO_TIMER, Tenant, names, noise};

#[tokio::test]
#[ignore = "slow: it waits for thirty seconds"]
async fn a_lint_lists_a_thousand_names_of_each_scratch_directory_within_thirty_seconds() {
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.sandbox("box").await;
    for write in ["seq 1000 | xargs touch", "touch 1001"] {
        tenant.sh("box", &format!("cd /scratch; {write}; cd /tmp; {write}")).await;
        let (found, summary) = tenant.findings("box").await;
        let within = |top| found.iter().filter(|(_, path)| path.starts_with(top)).count();
        assert_eq!((within("/scratch/"), within("/tmp/")), (1000, 1000));
        assert!(summary.scratch_listed);
    }

    let guest = tenant.instance_of("box").await.pid("pid");
    kill_process(guest, Signal::STOP).unwrap();
    let unanswered = async { assert!(!tenant.findings("box").await.1.scratch_listed) };
    lasts("the wait for a listing", 30 * SECOND, unanswered).await;
    kill_process(guest, Signal::CONT).unwrap();
}

#[tokio::test]
#[ignore = "slow: it waits for what must not happen"]
async fn a_replica_reads_sixteen_files_at_once_and_four_for_one_tenant() {
    let mesh = Mesh::with(&[NO_TIMER]);
    let (crowd, mut pipes) = (Crowd::new(&mesh, 16, 4).await, Vec::new());
    for tenant in &crowd.tenants {
        tenant.await_image("busybox").await;
        let earlier = tenant.objects("packs");
        tenant.create_volume("files", Volume::default()).await.unwrap();
        fs::write(directory_of(tenant).await.join("file"), noise(1, 32 * KIB)).unwrap();
        store(tenant, "saved").await.unwrap();
        // The pack with the file's content becomes a pipe, whose opening waits for a writer.
        let added = tenant.objects("packs").into_iter().filter(|(at, _)| !earlier.contains_key(at));
        let (pack, _) = added.max_by_key(|&(_, size)| size).unwrap();
        fs::remove_file(&pack).unwrap();
        mkfifoat(CWD, &pack, Mode::RUSR | Mode::WUSR).unwrap();
        pipes.push(pack);
    }

    let lint = async |tenant: &Tenant, _: &str| {
        tenant.lint("snapshots/saved").await.unwrap().count().await;
    };
    let threads = format!("/proc/{}/task", mesh.dev.pid("snapshot").unwrap().as_raw_nonzero());
    let opens_a_pipe = |thread: &&String| {
        let waits_in = fs::read_to_string(format!("{threads}/{thread}/wchan")).unwrap_or_default();
        ["wait_for_partner", "fifo_open"].iter().any(|function| waits_in.starts_with(function))
    };
    crowd
        .queues(lint, async || names(Path::new(&threads)).iter().filter(opens_a_pipe).count())
        .await;
    // So that no read holds up the mesh's end.
    for pipe in pipes {
        let _writer = fs::File::options().read(true).write(true).open(&pipe).unwrap();
        fs::remove_file(pipe).unwrap();
    }
}
