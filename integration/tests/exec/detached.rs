use berth_client::{Client, Command, Labels, Reason, command};
use futures::TryStreamExt;

use super::{MIB, read_until, running, sh, with_box};
use crate::harness::{eventually, labels, refused};

#[tokio::test]
async fn another_client_attaches_with_no_gap_during_and_after_the_run() {
    let tenant = with_box().await;
    let first = Client::new(tenant.mesh.endpoint(), &tenant.token).unwrap();
    let script = Command { stdin: true, ..sh("echo one; echo two; read x; echo $x >&2; exit 3") };
    let mut execution = first.exec("box", script).await.unwrap();
    read_until(&mut execution, "two\n").await;
    let started = execution.process().clone();
    drop((execution, first));

    let handle = tenant.process("box", &started.id);
    let during = handle.attach(Some(4)).await.unwrap();
    assert_eq!((during.process().pid, during.process().exit), (started.pid, None));
    during.input().write("three\n").await.unwrap();
    let during = during.outcome().await.unwrap();
    assert_eq!((&*during.stdout, &*during.stderr), (&b"two\n"[..], &b"three\n"[..]));
    assert_eq!(during.exit.code, 3);
    assert_eq!(handle.attach(Some(4)).await.unwrap().outcome().await.unwrap(), during);
    assert_eq!(handle.get().await.unwrap().exit, Some(during.exit));
}

#[tokio::test]
async fn detached_processes_are_listed_killed_and_deleted() {
    let tenant = with_box().await;
    let mut ids = Vec::new();
    for role in ["server", "worker", "worker"] {
        let sleep = Command { labels: labels(&[("role", role)]), ..command(["sleep", "1000"]) };
        ids.push(tenant.start_process("box", sleep).await.unwrap().id);
    }
    let list = async |labels: Labels| -> Vec<_> {
        let processes = tenant.list_processes("box", labels);
        processes.map_ok(|found| (found.id, found.exit.is_some())).try_collect().await.unwrap()
    };
    let workers = list(labels(&[("role", "worker")])).await;
    assert_eq!(workers, [(ids[1].clone(), false), (ids[2].clone(), false)]);

    let killed = tenant.process("box", &ids[0]).kill().await.unwrap();
    assert_eq!(tenant.process("box", &ids[0]).kill().await.unwrap(), killed);
    tenant.process("box", &ids[1]).delete().await.unwrap();
    assert_eq!(list(labels(&[])).await, [(ids[0].clone(), true), (ids[2].clone(), false)]);
    refused(tenant.process("box", &ids[1]).attach(None).await, Reason::ProcessNotFound, &ids[1]);
    assert_eq!(running(&tenant, "sleep").await, 1);
}

#[tokio::test]
async fn unread_output_is_bounded_and_an_offset_that_is_gone_is_refused() {
    let tenant = with_box().await;
    let flood = sh("dd if=/dev/zero iflag=fullblock bs=1M count=300 2>&-; printf end");
    let handle = tenant.process("box", &tenant.start_process("box", flood).await.unwrap().id);
    eventually("it ends unread", async || handle.get().await.unwrap().exit.is_some()).await;
    let process = handle.get().await.unwrap();
    assert_eq!(process.output_end, 300 * MIB as u64 + 3);

    let fault = refused(handle.attach(Some(0)).await, Reason::OutputExpired, "output");
    assert_eq!(fault.metadata["output_start"], process.output_start.to_string());
    let tail = handle.attach(Some(process.output_end - 4)).await.unwrap();
    assert_eq!(tail.outcome().await.unwrap().stdout, b"\0end");
}

#[tokio::test]
async fn a_command_repeated_with_its_request_id_runs_once() {
    let tenant = with_box().await;
    let (once, append) = (tenant.with_request_id("once"), sh("echo ran >>log; cat log"));
    let (first, second) =
        tokio::join!(once.run("box", append.clone()), once.run("box", append.clone()));
    for outcome in [first, second, once.run("box", append).await] {
        assert_eq!(outcome.unwrap().stdout, b"ran\n");
    }
    refused(once.run("box", sh("echo other >>log")).await, Reason::RequestIdReused, "request");
    assert_eq!(tenant.sh("box", "cat log").await, "ran");

    let start =
        async || tenant.with_request_id("start").start_process("box", sh("")).await.unwrap();
    assert_eq!(start().await.id, start().await.id);
}
