//! The idle timeout and the time limit, as settings.

use std::time::SystemTime;

use berth_api::{
    common::v1::SnapshotSchedule,
    scheduler::v1::{ending::Cause, sandbox::State},
};
use berth_client::{Memory, Reason, Sandbox, command};
use prost_types::{Duration, Timestamp};

use crate::{
    exec::with_box,
    harness::{Mesh, Tenant, all, in_time, refused, seconds},
};

const HOUR: i64 = 3600;

fn time(stamp: Option<Timestamp>) -> SystemTime {
    stamp.unwrap().try_into().unwrap()
}

fn change(sandbox: &str, time_limit: Option<Duration>) -> Sandbox {
    Sandbox { name: sandbox.into(), time_limit, ..Default::default() }
}

/// Settings that do nothing while a test runs.
fn distant() -> Sandbox {
    let schedule = SnapshotSchedule { interval: seconds(HOUR), keep_count: 3, ..<_>::default() };
    Sandbox {
        idle_timeout: seconds(HOUR),
        time_limit: seconds(2 * HOUR),
        snapshot_schedule: Some(schedule),
        ..Default::default()
    }
}

fn settings(sandbox: &Sandbox) -> (Option<Duration>, Option<Duration>, Option<SnapshotSchedule>) {
    (sandbox.idle_timeout, sandbox.time_limit, sandbox.snapshot_schedule)
}

#[tokio::test]
async fn a_time_limit_stops_a_sandbox_busy_or_paused_and_keeps_its_files() {
    let tenant = with_box().await;
    let unlimited = tenant.sandbox("unlimited").await;
    assert_eq!((settings(&unlimited), unlimited.expire_time), ((None, None, None), None));
    tenant.sandbox("asleep").await;
    tenant.pause_sandbox("asleep").await.unwrap();
    tenant.sh("box", "echo work > file").await;
    let busy = tenant.exec("box", command(["sleep", "1000"])).await.unwrap();

    let mut expiries = Vec::new();
    for sandbox in ["box", "asleep"] {
        let limited = tenant.update_sandbox(change(sandbox, seconds(2)), &[]).await.unwrap();
        expiries.push((sandbox, time(limited.expire_time)));
    }
    refused(in_time("the end", busy.outcome()).await, Reason::SandboxNotRunning, "");
    for (sandbox, expiry) in expiries {
        tenant.poll_until(sandbox, State::Stopped).await;
        let ending = tenant.get_sandbox(sandbox).await.unwrap().last_ending.unwrap();
        assert_eq!(ending.cause(), Cause::TimeLimit);
        assert!(time(ending.time) >= expiry, "{sandbox} was stopped early");
        refused(tenant.try_sh(sandbox, "true").await, Reason::SandboxNotRunning, "time limit");
    }
    assert_eq!(tenant.exported("volumes/box").await["file"], "work\n");
    assert_eq!(tenant.get_sandbox("unlimited").await.unwrap(), unlimited);
    tenant.await_trees(&[("images", 1), ("roots", 3), ("scratch", 1), ("volumes", 3)]).await;
}

#[tokio::test]
async fn a_time_limit_counts_from_a_start_or_a_change_and_runs_on_through_a_pause() {
    let tenant = Tenant::new().await;
    let made = tenant.try_sandbox("box", distant()).await.unwrap();
    assert_eq!(settings(&made), settings(&distant()));
    let length = time(made.expire_time).duration_since(time(made.create_time)).unwrap();
    assert!(length.as_secs().abs_diff(2 * HOUR as u64) < 60, "{length:?}");

    tenant.pause_sandbox("box").await.unwrap();
    assert_eq!(tenant.resume_sandbox("box").await.unwrap().expire_time, made.expire_time);
    let idle =
        Sandbox { name: "box".into(), idle_timeout: seconds(3 * HOUR), ..Default::default() };
    let changed = tenant.update_sandbox(idle, &[]).await.unwrap();
    assert_eq!((changed.idle_timeout, changed.expire_time), (seconds(3 * HOUR), made.expire_time));

    tenant.stop_sandbox("box").await.unwrap();
    let started = tenant.start_sandbox("box").await.unwrap();
    assert!(time(started.expire_time) > time(made.expire_time));
    let shorter = tenant.update_sandbox(change("box", seconds(HOUR)), &[]).await.unwrap();
    assert!(time(shorter.expire_time) < time(made.expire_time));

    let fields = ["idle_timeout", "time_limit", "snapshot_schedule"];
    let cleared = tenant.update_sandbox(change("box", None), &fields).await.unwrap();
    assert_eq!((settings(&cleared), cleared.expire_time), ((None, None, None), None));
}

#[tokio::test]
async fn an_idle_timeout_that_is_taken_away_pauses_no_more() {
    let tenant = Tenant::new().await;
    let idle = |timeout| Sandbox { idle_timeout: seconds(timeout), ..Default::default() };
    tenant.try_sandbox("box", idle(1)).await.unwrap();
    tenant.poll_until("box", State::Paused).await;
    let work = tenant.exec("box", command(["sleep", "1000"])).await.unwrap();
    tenant.update_sandbox(change("box", None), &["idle_timeout"]).await.unwrap();
    let before = tenant.incarnation("box").await;
    work.handle().kill().await.unwrap();
    drop(work);

    tenant.try_sandbox("clock", idle(3)).await.unwrap();
    tenant.poll_until("clock", State::Paused).await;
    assert_eq!(tenant.incarnation("box").await, before);
}

#[tokio::test]
async fn forks_inherit_the_idle_timeout_the_schedule_and_a_fresh_time_limit() {
    let tenant = Tenant::new().await;
    let parent = tenant.try_sandbox("box", distant()).await.unwrap();
    tenant.save_memory("box", "saved").await.unwrap();
    for (child, source, memory) in [
        ("files", "sandboxes/box", Memory::IfSaved),
        ("live", "sandboxes/box", Memory::Required),
        ("copy", "snapshots/saved", Memory::IfSaved),
    ] {
        let fork = tenant.fork_sandbox_with(source, child, 0, <_>::default(), memory).await;
        let child = fork.unwrap().sandboxes.remove(0);
        assert_eq!(settings(&child), settings(&parent), "{}", child.name);
        assert!(time(child.expire_time) > time(parent.expire_time), "{}", child.name);
    }
    super::let_idle(&tenant, "box").await;
    tenant.fork_live("sandboxes/box", "sleepy").await.unwrap();
    tenant.poll_until("sleepy", State::Paused).await;
}

#[tokio::test]
async fn a_length_of_time_out_of_range_is_refused_and_changes_nothing() {
    let tenant = Tenant::new().await;
    let before = tenant.try_sandbox("box", distant()).await.unwrap();
    let half_a_second = Some(Duration { seconds: 0, nanos: 500_000_000 });
    for bad in [half_a_second, seconds(-5), seconds(366 * 24 * HOUR), seconds(i64::MAX)] {
        for (field, settings) in [
            ("idle_timeout", Sandbox { idle_timeout: bad, ..Default::default() }),
            ("time_limit", Sandbox { time_limit: bad, ..Default::default() }),
        ] {
            refused(
                tenant.try_sandbox("new", settings.clone()).await,
                Reason::InvalidArgument,
                field,
            );
            let update = tenant.update_sandbox(Sandbox { name: "box".into(), ..settings }, &[]);
            refused(update.await, Reason::InvalidArgument, field);
        }
    }
    let output_only = tenant.update_sandbox(change("box", None), &["expire_time"]).await;
    refused(output_only, Reason::InvalidArgument, "expire_time");
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await, [before]);
}

#[tokio::test]
async fn lifetime_and_idle_settings_are_unchanged_by_a_restart_of_the_control_plane() {
    let tenant = Tenant::on(&Mesh::private(|_| {})).await.patient();
    let distant = tenant.try_sandbox("distant", distant()).await.unwrap();
    tenant.sandbox("busy").await;
    let work = tenant.start_process("busy", command(["sleep", "1000"])).await.unwrap();
    super::let_idle(&tenant, "busy").await;
    let busy = tenant.get_sandbox("busy").await.unwrap();
    tenant.try_sandbox("brief", change("", seconds(5))).await.unwrap();

    for process in ["scheduler", "gateway", "postgres", "redis", "host-1"] {
        tenant.mesh.crash(process).await;
    }
    tenant.poll_until("brief", State::Stopped).await;
    assert_eq!(tenant.get_sandbox("distant").await.unwrap(), distant);
    assert_eq!(tenant.get_sandbox("busy").await.unwrap(), busy);
    tenant.process("busy", &work.id).kill().await.unwrap();
    tenant.poll_until("busy", State::Paused).await;
}
