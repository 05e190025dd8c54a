//! What a memory snapshot has of its source, and what the source notices.

use std::{cell::Cell, time::Duration};

use berth_api::file::v1::WriteFileRequest;
use berth_client::{Command, Memory, command};
use futures::{StreamExt, channel::mpsc, stream};

use super::{printed, start_ready};
use crate::{
    exec::{MIB, random, sh, with_box},
    harness::{all, eventually, in_time},
};

#[tokio::test]
async fn memory_root_volume_and_scratch_are_captured_at_one_instant() {
    let tenant = with_box().await;
    // In a child it ends within one turn, and says what it had counted to.
    let script = "exec 3>> count 4>> /etc/count 5>> /scratch/count; echo ready
        while read name < /run/berth/name; [ $name = box ]; do
            count=$((count + 1)); echo >&3; echo >&4; echo >&5
        done; echo $count";
    let counter = start_ready(&tenant, sh(script)).await;
    let size = async |sandbox: &str, path| {
        tenant.files(sandbox).stat(path, false).await.unwrap().size_bytes
    };

    let mut last = 0;
    for round in 0..3 {
        eventually("the source runs on", async || size("box", "count").await > last).await;
        let [saved, live, files] = ["saved", "live", "files"].map(|id| format!("{id}-{round}"));
        let saved = tenant.save_memory("box", &saved).await.unwrap().name;
        tenant.fork_live(&saved, &live).await.unwrap();
        last = printed(&tenant, &live, &counter).await.parse().unwrap();
        assert_eq!(size(&live, "/scratch/count").await, last);

        // A revived gVisor remembers the files' sizes, so only a fresh one sees what was saved.
        tenant.fork_sandbox_with(&saved, &files, 0, <_>::default(), Memory::LeftOut).await.unwrap();
        for path in ["count", "/etc/count"] {
            let lines = size(&files, path).await;
            assert!(lines == last || lines + 1 == last, "{path} has {lines}, and memory {last}");
        }
    }
    tenant.stop_sandbox("box").await.unwrap();
}

#[tokio::test]
async fn a_command_that_streams_through_memory_snapshots_loses_no_byte() {
    let tenant = with_box().await;
    let once = tenant.with_retry_for(Duration::ZERO);
    let cat = once.exec("box", Command { stdin: true, ..command(["cat"]) }).await.unwrap();
    let (mut input, saving) = (cat.input(), Cell::new(true));
    let save = async {
        tenant.fork_live("sandboxes/box", "child").await.unwrap();
        // Enough for a save to meet bytes that are on their way.
        for round in 0..10 {
            in_time("a save", tenant.save_memory("box", &format!("saved-{round}"))).await.unwrap();
        }
        saving.set(false);
    };
    let feed = async {
        let mut sent = Vec::new();
        while saving.get() {
            let data = random(16 << 10);
            sent.extend_from_slice(&data);
            assert!(input.write(data).await.unwrap());
        }
        input.close().await.unwrap();
        sent
    };
    let all = async { tokio::join!(save, feed, cat.outcome()) };
    let ((), sent, outcome) = tokio::time::timeout(Duration::from_mins(5), all).await.unwrap();
    assert!(outcome.unwrap().stdout == sent, "the output is not the input");
}

#[tokio::test]
async fn transfers_in_progress_go_on_in_the_source_and_end_in_a_child() {
    let (tenant, data) = (with_box().await, random(2 * MIB));
    // More than every buffer on the way holds.
    tenant.sh("box", "dd if=/dev/urandom of=/big iflag=fullblock bs=1M count=24").await;
    let download = tenant.files("box").read("/big").await.unwrap();

    let (sandbox, path) = ("box".into(), "upload".into());
    let half = WriteFileRequest { sandbox, path, data: data.slice(..MIB), ..<_>::default() };
    let rest = WriteFileRequest { data: data.slice(MIB..), finish: true, ..<_>::default() };
    let (sender, messages) = mpsc::unbounded();
    let mut files = tenant.raw().files();
    let upload = files.write_file(stream::iter([half]).chain(messages));
    let save = async {
        eventually("half has arrived", async || !tenant.sh("box", "ls -A").await.is_empty()).await;
        tenant.save_memory("box", "saved").await.unwrap();
        sender.unbounded_send(rest).unwrap();
    };
    tokio::join!(upload, save).0.unwrap();

    let files = tenant.files("box");
    assert!(files.read_to_vec("upload").await.unwrap() == data, "the upload differs");
    assert!(
        all(download).await.concat() == files.read_to_vec("/big").await.unwrap(),
        "the download differs"
    );
    tenant.fork_live("snapshots/saved", "child").await.unwrap();
    eventually("the half is discarded", async || tenant.sh("child", "ls -A").await.is_empty())
        .await;
}
