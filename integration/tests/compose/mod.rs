//! `docker-compose.yml`, run for real, and the partitions that only its networks allow.

pub mod project;
mod regions;
mod stack;

use std::time::{Duration, SystemTime};

use berth_api::{
    common::v1::{DurablePoint, durability},
    scheduler::v1::{ending::Cause, host},
};
use berth_client::{Sandbox, SnapshotOptions, command};

use self::stack::Stack;
use crate::harness::{all, eventually};

const FAST_TIMER: (&str, &str) = ("BERTH_DURABLE_INTERVAL", "2s");
const SHORT_LEASE: (&str, &str) = ("BERTH_HOST_LEASE", "5s");
/// Several times what it takes to declare a host with that lease lost.
const LONG_OUTAGE: Duration = Duration::from_secs(40);

/// Starts a process in `box` that counts in memory, and adds each number to the file `ticks`.
async fn start_ticking(stack: &Stack) {
    let script = "while echo $((n += 1)) >>ticks; do sleep 0.2; done";
    stack.tenant.start_process("box", command(["sh", "-c", script])).await.unwrap();
    stack.sh("box", "until [ -s ticks ]; do sleep 0.1; done").await;
}

async fn ticks(stack: &Stack) -> usize {
    stack.sh("box", "wc -l <ticks").await.parse().unwrap()
}

/// The same, as a host's pool has them.
fn ticks_on(stack: &Stack, host: &str) -> usize {
    stack.within(host, "cat /var/lib/berth/pool/tenants/*/volumes/*/ticks | wc -l").parse().unwrap()
}

/// The one process has counted all along, on the first host, and still does.
async fn assert_undisturbed(stack: &Stack) {
    let before = ticks(stack).await;
    eventually("it counts on", async || ticks(stack).await > before).await;
    assert_eq!(stack.sh("box", "awk '$1 != NR' ticks").await, "");
    let sandbox = stack.tenant.get_sandbox("box").await.unwrap();
    assert_eq!(
        (&*sandbox.host, sandbox.last_ending, sandbox.last_recovery),
        ("host-1", None, None)
    );
}

fn instant(point: &DurablePoint) -> SystemTime {
    point.time.unwrap().try_into().unwrap()
}

/// Waits for a durable point of `box` from after `since`. One is taken only after a change.
async fn await_durable(stack: &Stack, since: SystemTime) {
    eventually("the volume is durable", async || {
        let point = stack.tenant.get_volume("box").await.unwrap().durable_point;
        point.is_some_and(|point| instant(&point) > since)
    })
    .await;
}

#[tokio::test]
#[ignore = "slow"]
async fn the_compose_mesh_keeps_snapshots_in_s3_and_drains_a_host() {
    let stack = Stack::up(&[]).await;
    stack.sandbox_on_the_first_host("box").await;
    stack.sh("box", "echo a secret plan >note; echo package >/etc/note").await;
    let options = SnapshotOptions { memory: false, durable: true };
    let saved = stack.tenant.create_snapshot_with("box", "saved", <_>::default(), options).await;
    assert_eq!(saved.unwrap().durability.unwrap().state(), durability::State::Durable);
    assert_ne!(stack.within("s3", "ls /data/berth/v1/tenants/*/packs"), "");
    let note = all(stack.tenant.read_snapshot_file("saved", "note").await.unwrap()).await;
    assert_eq!(note.concat(), b"a secret plan\n");

    start_ticking(&stack).await;
    stack.admin.drain_host("host-1").await.unwrap();
    assert_eq!(stack.tenant.get_sandbox("box").await.unwrap().host, "host-2");
    let moved = ticks(&stack).await;
    eventually("its process moved too", async || ticks(&stack).await > moved).await;
    assert_eq!(stack.sh("box", "awk '$1 != NR' ticks").await, "");

    stack.docker(&["stop", &stack.container("host-1")]);
    stack.tenant.fork_sandbox("saved", "child", 0, <_>::default()).await.unwrap();
    assert_eq!(stack.sh("child", "cat note /etc/note").await, "a secret plan\npackage");
    let scrubbed = stack.admin.scrub("").await.unwrap();
    assert!(scrubbed.checked >= 2 && scrubbed.damaged == 0, "{scrubbed:?}");
    stack.down().await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_hosts_container_enforces_a_policy() {
    let stack = Stack::up(&[]).await;
    stack.tenant.set_secret("token", "unique").await.unwrap();
    let policy = r#"
name: careful
egress:
  - host: api.example.test
    methods: [POST]
    inject: { header: Authorization, value: "{secret:token}" }
scope: { read_only: [tests] }
"#;
    stack.tenant.apply_policy(policy).await.unwrap();
    let bound = Sandbox { image: "busybox".into(), policy: "careful".into(), ..Default::default() };
    stack.tenant.create_sandbox("box", bound).await.unwrap();
    assert_eq!(stack.sh("box", "touch a && ! mkdir tests && ls").await, "a");
    let answer = stack.sh("box", "! wget -qO- http://api.example.test:81/ 2>&1").await;
    assert!(answer.contains("403"), "{answer}");
    stack.down().await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_host_that_is_cut_off_freezes_is_replaced_and_never_moves_the_head() {
    let stack = Stack::up(&[FAST_TIMER, SHORT_LEASE]).await;
    stack.sandbox_on_the_first_host("box").await;
    start_ticking(&stack).await;
    let (acknowledged, then) = (ticks(&stack).await, SystemTime::now());
    await_durable(&stack, then).await;

    // It keeps its way to the bucket, which is the worse case.
    stack.cut("host-1", "mesh");
    let (cut_time, at_the_cut) = (SystemTime::now(), ticks_on(&stack, "host-1"));
    eventually("it is frozen before it is replaced", async || {
        let replaced = !stack.instances("host-2").is_empty();
        let frozen = stack.is_frozen("host-1");
        assert!(frozen || !replaced, "two copies ran at once");
        frozen && replaced
    })
    .await;
    let stale = ticks_on(&stack, "host-1");
    assert!(stale > at_the_cut, "the old host wrote nothing that could go astray");

    let back = stack.await_running_on("box", "host-2").await;
    assert_eq!(back.last_ending.unwrap().cause(), Cause::HostLost);
    let recovery = back.last_recovery.unwrap();
    let point = recovery.point.as_ref().unwrap();
    assert_eq!(recovery.host, "host-1");
    assert!((then..cut_time).contains(&instant(point)), "{point:?}");
    let of_the_volume = stack.tenant.get_volume("box").await.unwrap().last_recovery.unwrap();
    assert_eq!(of_the_volume.point.as_ref(), Some(point));
    let kept = ticks(&stack).await;
    assert!((acknowledged..=at_the_cut).contains(&kept), "{acknowledged} {kept} {at_the_cut}");
    stack.sh("box", "echo from the second host >new; sync").await;
    assert_eq!(ticks_on(&stack, "host-1"), stale, "a frozen sandbox wrote");

    stack.heal("host-1", "mesh");
    eventually("the stale sandbox ends", async || stack.instances("host-1").is_empty()).await;
    stack.await_host("host-1", host::State::Ready).await;
    assert_eq!(stack.tenant.get_sandbox("box").await.unwrap().host, "host-2");
    let then = SystemTime::now();
    stack.sh("box", "touch later").await;
    await_durable(&stack, then).await;

    // The head alone says what comes back now, even on the host that had the stale files.
    stack.docker(&["kill", &stack.container("host-2")]);
    stack.await_running_on("box", "host-1").await;
    assert_eq!(ticks(&stack).await, kept);
    assert_eq!(stack.sh("box", "cat new").await, "from the second host");
    stack.down().await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_cut_shorter_than_the_lease_ends_nothing() {
    let stack = Stack::up(&[FAST_TIMER, ("BERTH_HOST_LEASE", "60s")]).await;
    stack.sandbox_on_the_first_host("box").await;
    start_ticking(&stack).await;
    await_durable(&stack, SystemTime::now()).await;

    for network in ["mesh", "store"] {
        stack.cut("host-1", network);
    }
    stack.await_host("host-1", host::State::Silent).await;
    for network in ["mesh", "store"] {
        stack.heal("host-1", network);
    }
    stack.await_host("host-1", host::State::Ready).await;
    assert_undisturbed(&stack).await;
    await_durable(&stack, SystemTime::now()).await;
    stack.down().await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_long_cut_from_postgres_redis_or_the_scheduler_ends_nothing() {
    let stack = Stack::up(&[FAST_TIMER, SHORT_LEASE]).await;
    stack.sandbox_on_the_first_host("box").await;
    start_ticking(&stack).await;
    await_durable(&stack, SystemTime::now()).await;
    let instances = stack.instances("host-1");

    for (service, network) in [("postgres", "data"), ("redis", "data"), ("scheduler", "mesh")] {
        stack.cut(service, network);
        let start = SystemTime::now();
        eventually("the outage has lasted", async || {
            assert_eq!(stack.instances("host-1"), instances, "without {service}");
            start.elapsed().unwrap() > LONG_OUTAGE
        })
        .await;
        stack.heal(service, network);
        stack.await_host("host-1", host::State::Ready).await;
        await_durable(&stack, SystemTime::now()).await;
        assert_undisturbed(&stack).await;
    }
    stack.down().await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_host_keeps_its_processes_over_a_new_agent_and_its_files_over_a_new_container() {
    let stack = Stack::up(&[("BERTH_DURABLE_INTERVAL", "0"), SHORT_LEASE]).await;
    stack.sandbox_on_the_first_host("box").await;
    start_ticking(&stack).await;
    let agent = "grep -lx berth-host-agen /proc/[0-9]*/comm | cut -d/ -f3";
    let old = stack.within("host-1", agent);
    stack.within("host-1", &format!("kill -KILL {old}"));
    eventually("a new agent", async || ![&*old, ""].contains(&&*stack.within("host-1", agent)))
        .await;
    assert_undisturbed(&stack).await;

    // With its sandbox frozen, which is when a container is hardest to end.
    stack.sh("box", "echo never uploaded >note; sync").await;
    stack.cut("scheduler", "mesh");
    eventually("it is frozen", async || stack.is_frozen("host-1")).await;
    stack.docker(&["restart", "--time=60", &stack.container("host-1")]);
    stack.heal("scheduler", "mesh");
    stack.await_host("host-1", host::State::Ready).await;
    assert_eq!(stack.sh("box", "cat note").await, "never uploaded");
    let sandbox = stack.tenant.get_sandbox("box").await.unwrap();
    assert_eq!((&*sandbox.host, sandbox.last_recovery), ("host-1", None));
    assert_eq!(sandbox.last_ending.unwrap().cause(), Cause::HostRestarted);
    stack.down().await;
}
