//! What one sandbox may have.

use std::time::Duration;

use berth_client::{
    Command, ProcessHandle,
    Reason::{FileNotFound, InvalidArgument, LimitExceeded, ProcessNotFound},
    Source, command,
};
use futures::{StreamExt, stream};
use tar::{Builder, Header};
use tokio::{io::AsyncReadExt, time::timeout};

use super::{Capped, ends_at, fill, uploads_at_once};
use crate::{
    exec::sh,
    harness::{Mesh, NO_TIMER, Tenant, eventually, in_time, refused},
    previews::serve,
};

#[tokio::test]
async fn shared_memory_and_open_files_end_at_their_limits() {
    let tenant = Capped::with_box().await;
    let script = "cd /dev/shm; dd if=/dev/zero of=full bs=1M count=257 2>&1; stat -c %s full";
    let said = tenant.sh("box", script).await;
    assert!(said.contains("No space left") && said.ends_with("\n268435456"), "{said}");

    let script = "ulimit -Sn; ulimit -Sn 1048576; ulimit -Sn; ulimit -n 1048577 || echo refused";
    let outcome = tenant.run("box", Command { user: "agent".into(), ..sh(script) }).await.unwrap();
    assert_eq!(String::from_utf8_lossy(&outcome.stdout), "65536\n1048576\nrefused\n");
}

#[tokio::test]
async fn a_path_ends_at_its_length_and_in_a_transfer_at_its_depth() {
    let tenant = Capped::with_box().await;
    let files = tenant.files("box");
    for (bytes, reason, cause) in [(4095, FileNotFound, "/a/a"), (4096, InvalidArgument, "4096")] {
        let path = format!("{}{}", "/a".repeat(2000), "a".repeat(bytes - 4000));
        refused(files.stat(path, false).await, reason, cause);
    }

    let deep = async |levels: usize| {
        let (mut tar, mut header) = (Builder::new(Vec::<u8>::new()), Header::new_gnu());
        header.set_size(0);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        let path = format!("{}file", "d/".repeat(levels - 1));
        tar.append_data(&mut header, path, std::io::empty()).unwrap();
        files.write_tree("/dev/shm/tree", Source::bytes(tar.into_inner().unwrap())).await
    };
    ends_at(1024, LimitExceeded, "1024 levels", deep).await;
}

#[tokio::test]
async fn directory_transfers_end_at_thirty_two_at_once() {
    let tenant = Capped::with_box().await;
    let files = tenant.files("box");
    let write =
        async |number: usize, tar: Source| files.write_tree(format!("tree-{number}"), tar).await;
    uploads_at_once(32, LimitExceeded, "32 directory transfers", write).await;
}

#[tokio::test]
async fn watches_end_at_their_number_and_each_at_its_directories() {
    let tenant = Capped::with_box().await;
    let files = tenant.files("box");
    // The top is one of them.
    let wide = async |directories: usize| {
        let script = format!("cd /dev/shm && seq {} | xargs mkdir -p", directories - 1);
        tenant.sh("box", &script).await;
        files.watch("/dev/shm", true).await
    };
    ends_at(16_384, LimitExceeded, "16384 directories", wide).await;
    fill(128, "128 watches", async || files.watch("", false).await).await;
}

#[tokio::test]
async fn connections_to_ports_end_at_their_limit_and_leave_room_for_commands() {
    let tenant = Capped::with_box().await;
    // It closes its side at once, so a connection keeps its place and no process.
    serve(&tenant, "box", 7, "exec nc -ll -p 7 -e true").await;
    let connect = async || {
        let mut port = tenant.connect_port("box", 7).await;
        if let Ok(port) = &mut port {
            // The next would otherwise find the listener's backlog full.
            in_time("it is accepted", port.read_to_end(&mut Vec::new())).await.unwrap();
        }
        port
    };
    let _open = fill(512, "512 connections", connect).await;
    assert_eq!(tenant.sh("box", "echo served").await, "served");
}

#[tokio::test]
async fn calls_in_progress_end_at_their_limit_and_hold_up_no_other_sandbox() {
    let tenant = Capped::with_box().await;
    tenant.sandbox("other").await;
    let sleep = tenant.start_process("box", command(["sleep", "1000"])).await.unwrap();
    let sleep = tenant.process("box", &sleep.id);
    let _readers = fill(2048, "too many calls", async || sleep.attach(None).await).await;
    assert_eq!(tenant.sh("other", "echo served").await, "served");
}

#[tokio::test]
#[ignore = "slow: it runs two thousand commands"]
async fn the_oldest_process_that_has_ended_is_forgotten_past_the_limit() {
    let tenant = Capped::with_box().await;
    let running = tenant.start_process("box", command(["sleep", "1000"])).await.unwrap();
    let first = tenant.exec("box", command(["true"])).await.unwrap();
    let ended = first.handle();
    first.outcome().await.unwrap();
    // Room is made for all that are starting, so those near the limit take turns.
    for (count, at_once) in [(2000, 4), (46, 1)] {
        let runs = stream::iter(0..count).map(|_| tenant.sh("box", "true"));
        runs.buffer_unordered(at_once).count().await;
    }
    ended.get().await.unwrap();
    tenant.sh("box", "true").await;
    refused(ended.get().await, ProcessNotFound, "no process");
    tenant.process("box", &running.id).get().await.unwrap();
}

#[tokio::test]
async fn the_oldest_process_that_has_ended_is_forgotten_past_32_mib_of_command_lines() {
    let tenant = Capped::with_box().await;
    // Of these, 34 fit.
    let mut long = vec!["x".repeat((64 << 10) - 1); 16];
    long[0] = "true".into();
    let first = tenant.exec("box", command(&long)).await.unwrap();
    let ended = first.handle();
    first.outcome().await.unwrap();
    let run = async |count: usize| {
        for _ in 0..count {
            tenant.run("box", command(&long)).await.unwrap();
        }
        // Room is made when the next one starts.
        tenant.sh("box", "true").await;
        ended.get().await.map(drop)
    };
    run(33).await.unwrap();
    refused(run(1).await, ProcessNotFound, "no process");
}

#[tokio::test]
#[ignore = "slow: it writes 272 MiB"]
async fn the_oldest_output_of_a_process_goes_past_256_mib() {
    let tenant = Capped::with_box().await;
    let script = "dd if=/dev/zero iflag=fullblock bs=1M count=256 2>&-
        until [ -e more ]; do sleep 1; done; head -c 16777216 /dev/zero";
    let handle = tenant.process("box", &tenant.start_process("box", sh(script)).await.unwrap().id);
    let oldest_at = async |end: u64| {
        eventually("it is written", async || handle.get().await.unwrap().output_end == end).await;
        handle.get().await.unwrap().output_start
    };
    assert_eq!(oldest_at(256 << 20).await, 0);
    tenant.sh("box", ": > more").await;
    // It goes some 4 MiB at a time.
    assert!((1..=16 << 20).contains(&oldest_at(272 << 20).await));
}

#[tokio::test]
#[ignore = "slow: it writes 1,009 MiB"]
async fn the_oldest_output_of_a_sandbox_goes_past_1008_mib() {
    let tenant = Capped::with_box().await;
    let mut logs = Vec::new();
    for _ in 0..8 {
        logs.push(with_output(&tenant, "box", 126).await);
    }
    let have_lost = async || {
        let found = stream::iter(&logs).then(async |log| log.get().await.unwrap().output_start > 0);
        found.collect::<Vec<_>>().await
    };
    assert_eq!(have_lost().await, [false; 8]);
    with_output(&tenant, "box", 1).await;
    assert_eq!(have_lost().await, [true, false, false, false, false, false, false, false]);
}

#[tokio::test]
#[ignore = "slow: it leaves 256 MiB unread"]
async fn a_tenants_calls_to_a_host_wait_behind_256_mib_of_unread_output() {
    let mesh = Mesh::with(&[NO_TIMER]);
    let (tenant, other) = (Capped::on(&mesh).await, Capped::on(&mesh).await);
    other.sandbox("quiet").await;
    tenant.sandbox("quiet").await;
    // Two, since the connection to each guest has a window of that size too.
    let mut loud = Vec::new();
    for sandbox in ["one", "two"] {
        tenant.sandbox(sandbox).await;
        loud.push(with_output(&tenant, sandbox, 32).await);
    }
    let served = async |who: &Tenant| assert_eq!(who.sh("quiet", "echo served").await, "served");

    let mut unread = Vec::new();
    for process in loud.iter().cycle().take(127) {
        unread.push(in_time("it attaches", process.attach(Some(0))).await.unwrap());
    }
    in_time("there is room for a call", served(&tenant)).await;
    // HTTP/2 lets a stalled call keep less than its 2 MiB, but more than half of that.
    let moment = Duration::from_secs(5);
    for process in loud.iter().cycle() {
        match timeout(moment, process.attach(Some(0))).await {
            Ok(more) => unread.push(more.unwrap()),
            Err(_) if timeout(moment, served(&tenant)).await.is_err() => break,
            Err(_) => {}
        }
        assert!(unread.len() < 256, "nothing waits");
    }
    in_time("another tenant is served", served(&other)).await;
    drop(unread);
    in_time("the calls go on", served(&tenant)).await;
}

/// A process that has written so much, unread, and has ended.
async fn with_output(tenant: &Tenant, sandbox: &str, mib: u64) -> ProcessHandle {
    let script = format!("dd if=/dev/zero iflag=fullblock bs=1M count={mib} 2>&-");
    let started = tenant.start_process(sandbox, sh(&script)).await.unwrap();
    let handle = tenant.process(sandbox, &started.id);
    eventually("it ends", async || handle.get().await.unwrap().exit.is_some()).await;
    handle
}
