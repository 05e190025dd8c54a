//! A sandbox that comes back is its own machine, and its programs can tell.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant, SystemTime},
};

use berth_api::process::v1::exit::Cause;
use berth_client::{Command, Memory, Reason, command};
use rustix::process::Signal;

use super::{expect, printed, start_ready};
use crate::{
    exec::{sh, with_box},
    harness::{Shell, in_time, refused, seconds},
};

/// How long a sandbox stays paused where the passing of time is what is tested.
const ABSENCE: Duration = Duration::from_secs(4);
/// Each begins with its parent's name, so a name that is read across the fork is still a whole one.
const CHILDREN: [&str; 3] = ["box-1", "box-2", "box-3"];

#[tokio::test]
async fn a_child_has_its_own_name_before_any_of_its_code_runs() {
    let tenant = with_box().await;
    let script = "echo ready
        while read name < /run/berth/name; read host < /proc/sys/kernel/hostname; [ $name = box ]
        do :; done; echo $name $host";
    let watcher = start_ready(&tenant, sh(script)).await;
    tenant
        .fork_sandbox_with("sandboxes/box", "box", 3, <_>::default(), Memory::Required)
        .await
        .unwrap();
    assert_eq!(tenant.sh("box", "echo $(hostname) $(cat /run/berth/name)").await, "box box");
    tenant.stop_sandbox("box").await.unwrap();

    for child in CHILDREN {
        assert_eq!(printed(&tenant, child, &watcher).await, format!("{child} {child}"));
        assert_eq!(
            tenant.sh(child, "echo $(hostname) $HOSTNAME").await,
            format!("{child} {child}")
        );
        let contract = tenant.sh(child, "cat /run/berth/contract.json").await;
        let contract: serde_json::Value = serde_json::from_str(&contract).unwrap();
        assert_eq!([&contract["name"], &contract["volume"]], [child, child]);
    }
}

#[tokio::test]
async fn every_copy_of_a_process_gets_other_random_bytes_from_the_kernel() {
    let tenant = with_box().await;
    // The first read would fill any buffer that the kernel has.
    let shell =
        Shell::start(&tenant, "box", "exec 3< /dev/urandom; head -c 1 <&3 > /dev/null").await;
    tenant.save_memory("box", "saved").await.unwrap();
    tenant.fork_sandbox("snapshots/saved", "box", 3, <_>::default()).await.unwrap();
    let draw = async |sandbox| shell.of(sandbox).ask("head -c 16 <&3 | xxd -p").await;

    let mut drawn = BTreeSet::from([draw("box").await]);
    tenant.restore_sandbox("box", "saved").await.unwrap();
    for sandbox in CHILDREN.into_iter().chain(["box"]) {
        let bytes = draw(sandbox).await;
        assert!(bytes.len() == 32 && drawn.insert(bytes), "{sandbox} repeats one of {drawn:?}");
    }
}

#[tokio::test]
async fn the_incarnation_is_new_at_each_start_and_revival_and_says_which() {
    let tenant = with_box().await;
    let mut seen = BTreeSet::new();
    let mut is_new = async |sandbox: &str, expected: &str| {
        let (id, cause) = tenant.incarnation(sandbox).await;
        assert_eq!(cause, expected);
        assert!(seen.insert(uuid::Uuid::parse_str(&id).unwrap()), "{id} came again");
        let contract = tenant.sh(sandbox, "cat /run/berth/contract.json").await;
        let contract: serde_json::Value = serde_json::from_str(&contract).unwrap();
        assert_eq!(contract["incarnation"], serde_json::json!({ "id": id, "cause": cause }));
    };
    is_new("box", "started").await;
    let first = tenant.incarnation("box").await;
    tenant.save_memory("box", "saved").await.unwrap();
    tenant.fork_live("sandboxes/box", "child").await.unwrap();
    assert_eq!(tenant.incarnation("box").await, first);
    is_new("child", "forked").await;

    tenant.restore_sandbox("box", "saved").await.unwrap();
    is_new("box", "restored").await;
    tenant.pause_sandbox("box").await.unwrap();
    is_new("box", "resumed").await;
    tenant.restore_sandbox_files_only("box", "saved").await.unwrap();
    is_new("box", "started").await;
}

#[tokio::test]
async fn a_wake_signal_comes_once_for_each_revival_and_never_for_a_save() {
    let tenant = with_box().await;
    let script = "trap 'read id cause < /run/berth/incarnation; echo $cause' USR1; echo ready
        while :; do read line && echo $line; done";
    let wake_signal = Signal::USR1.as_raw();
    let id = start_ready(&tenant, Command { wake_signal, ..sh(script) }).await.id;
    // The signal would end this one.
    let bystander = Shell::start(&tenant, "box", "value=kept").await;
    // Typing only once the signal has been seen keeps the order fixed.
    let has_printed = async |sandbox: &str, expected: &str| {
        let mut execution = tenant.process(sandbox, &id).attach(None).await.unwrap();
        let before = expect(&mut execution, expected).await;
        execution.input().write(".\n").await.unwrap();
        assert_eq!(before + &expect(&mut execution, ".\n").await, format!("{expected}.\n"));
        assert_eq!(bystander.of(sandbox).value().await, "kept");
    };

    tenant.save_memory("box", "saved").await.unwrap();
    tenant.fork_live("sandboxes/box", "child").await.unwrap();
    has_printed("box", "ready\n").await;
    has_printed("child", "ready\nforked\n").await;
    tenant.restore_sandbox("box", "saved").await.unwrap();
    has_printed("box", "ready\nrestored\n").await;
    tenant.pause_sandbox("box").await.unwrap();
    has_printed("box", "ready\nrestored\n.\nresumed\n").await;

    let unknown = Command { wake_signal: 1000, ..command(["true"]) };
    refused(tenant.run("box", unknown).await, Reason::InvalidArgument, "signal");
}

#[tokio::test]
async fn the_clock_is_right_when_code_first_runs_after_a_resume() {
    let tenant = with_box().await;
    // The shell reads the clock itself, with no program to start first.
    let script = "echo ready
        until read id cause < /run/berth/incarnation; [ $cause = resumed ]; do :; done
        echo $EPOCHSECONDS";
    let watcher = start_ready(&tenant, sh(script)).await;
    tenant.pause_sandbox("box").await.unwrap();
    tokio::time::sleep(ABSENCE).await;

    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    tenant.resume_sandbox("box").await.unwrap();
    let seen: u64 = printed(&tenant, "box", &watcher).await.parse().unwrap();
    assert!((before - 1..=now() + 1).contains(&seen), "it saw {seen} after {before}");
}

#[tokio::test]
async fn a_commands_timeout_does_not_count_the_time_that_it_was_paused() {
    let tenant = with_box().await;
    let (began, timeout) = (Instant::now(), seconds(ABSENCE.as_secs() as i64));
    let sleep = Command { timeout, ..command(["sleep", "1000"]) };
    let id = tenant.start_process("box", sleep).await.unwrap().id;
    tenant.pause_sandbox("box").await.unwrap();
    let before_the_pause = began.elapsed();
    tokio::time::sleep(ABSENCE).await;

    let resumed = Instant::now();
    let execution = tenant.process("box", &id).attach(None).await.unwrap();
    let exit = in_time("the timeout", execution.outcome()).await.unwrap().exit;
    // A slow machine only makes this longer.
    let awake = before_the_pause + resumed.elapsed();
    assert_eq!(exit.cause(), Cause::TimedOut);
    assert!(awake >= ABSENCE, "it was ended after at most {awake:?} awake");
}
