//! Calls that race each end in one valid state.

use std::{collections::BTreeSet, fmt::Debug, time::Duration};

use berth_api::scheduler::v1::sandbox::State;
use berth_client::{Fault, Reason, command};
use futures::{TryFutureExt, future::join_all};

use crate::{
    exec::{sh, with_box},
    harness::{Tenant, eventually, in_time},
    memory::{keep, with_shell},
    pause::run_raw,
};

/// How many milliseconds each of two calls waits before it begins. No order is relied on.
const STARTS: [(u64, u64); 4] = [(0, 0), (15, 0), (0, 15), (0, 120)];

async fn race<A: Debug, B: Debug>(
    (first, second): (u64, u64),
    a: impl Future<Output = A>,
    b: impl Future<Output = B>,
) -> (A, B) {
    let wait = |delay| tokio::time::sleep(Duration::from_millis(delay));
    let a = async {
        wait(first).await;
        a.await
    };
    let b = async {
        wait(second).await;
        b.await
    };
    let results = in_time("both calls end", futures::future::join(a, b)).await;
    println!("begun after {first} and {second} ms: {results:?}");
    results
}

/// Whether a call worked. If not, it must have lost the race for one of `reasons`.
#[track_caller]
fn won<T>(result: Result<T, Fault>, reasons: &[Reason]) -> bool {
    result.inspect_err(|fault| assert!(reasons.contains(&fault.reason), "{fault:?}")).is_ok()
}

#[tokio::test]
async fn an_exec_that_races_a_pause_runs_once() {
    let (tenant, shell) = with_shell().await;
    for (round, starts) in STARTS.into_iter().enumerate() {
        let exec = run_raw(&tenant, "box", sh("echo >> ran"));
        let (paused, ran) = race(starts, tenant.pause_sandbox("box").map_ok(drop), exec).await;
        paused.unwrap();
        // Only on a machine so slow that the command outlasts the pause's patience.
        if !won(ran, &[Reason::SandboxPaused]) {
            let lines = async || tenant.sh("box", "touch ran; wc -l < ran").await;
            eventually("the command ends", async || lines().await == (round + 1).to_string()).await;
        }
        assert!(matches!(tenant.state_of("box").await, State::Running | State::Paused));
        assert_eq!(shell.ask("echo $value $(wc -l < ran)").await, format!("kept {}", round + 1));
    }
    tenant.await_trees(&[("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 1)]).await;
}

#[tokio::test]
async fn a_live_fork_that_races_a_delete_makes_a_whole_child_or_none() {
    let tenant = Tenant::new().await;
    for starts in STARTS {
        tenant.sandbox("box").await;
        let shell = keep(&tenant).await;
        let fork = tenant.fork_live("sandboxes/box", "child").map_ok(drop);
        let (forked, deleted) = race(starts, fork, tenant.delete_sandbox("box", true)).await;
        deleted.unwrap();
        if won(forked, &[Reason::NotFound, Reason::NotReady, Reason::SandboxNotRunning]) {
            assert_eq!(shell.of("child").ask("echo $value $(cat file)").await, "kept kept");
            tenant.delete_sandbox("child", true).await.unwrap();
        }
        tenant.await_trees(&[("images", 1)]).await;
    }
}

#[tokio::test]
async fn two_restores_that_race_leave_the_memory_and_the_files_of_one() {
    let (tenant, shell) = with_shell().await;
    for word in ["one", "two"] {
        shell.ask(&format!("value={word}; echo {word} | tee file /etc/file /tmp/file")).await;
        tenant.save_memory("box", word).await.unwrap();
    }
    for starts in STARTS {
        shell.ask("value=neither").await;
        let restore = |snapshot| tenant.restore_sandbox("box", snapshot).map_ok(drop);
        assert_eq!(race(starts, restore("one"), restore("two")).await, (Ok(()), Ok(())));
        let found = shell.ask("echo $value $(cat file /etc/file /tmp/file)").await;
        let word = &found[..3];
        assert_eq!(found, [word; 4].join(" "));
        assert_eq!(tenant.exported("volumes/box").await["file"], format!("{word}\n"));
        let restored = tenant.get_volume("box").await.unwrap().restored_snapshot_uid;
        assert_eq!(restored, tenant.get_snapshot(word).await.unwrap().uid);
    }
    tenant.instance_of("box").await;
}

#[tokio::test]
async fn a_stop_that_races_a_pause_or_a_wake_leaves_no_process_and_no_memory() {
    let tenant = with_box().await;
    for (starts, wake) in STARTS.into_iter().flat_map(|starts| [(starts, false), (starts, true)]) {
        tenant.start_sandbox("box").await.unwrap();
        let stop = tenant.stop_sandbox("box").map_ok(drop);
        let (other, stopped) = if wake {
            tenant.pause_sandbox("box").await.unwrap();
            race(starts, run_raw(&tenant, "box", command(["true"])).map_ok(drop), stop).await
        } else {
            race(starts, tenant.pause_sandbox("box").map_ok(drop), stop).await
        };
        stopped.unwrap();
        won(other, &[Reason::SandboxNotRunning]);
        assert_eq!(tenant.state_of("box").await, State::Stopped);
        tenant.await_trees(&[("images", 1), ("roots", 1), ("volumes", 1)]).await;
        eventually("no instance is left", async || tenant.instances_of("box").is_empty()).await;
    }
}

#[tokio::test]
async fn a_memory_snapshot_that_races_a_pause_has_the_processes() {
    let (tenant, shell) = with_shell().await;
    for (round, starts) in STARTS.into_iter().enumerate() {
        let id = format!("saved-{round}");
        shell.ask(&format!("value={round}")).await;
        let (pause, save) = (tenant.pause_sandbox("box"), tenant.save_memory("box", &id));
        assert_eq!(race(starts, pause.map_ok(drop), save.map_ok(drop)).await, (Ok(()), Ok(())));
        assert_eq!(tenant.state_of("box").await, State::Paused);
        assert_eq!(shell.ask("echo $value; value=later").await, round.to_string());
        tenant.restore_sandbox("box", &id).await.unwrap();
        assert_eq!(shell.value().await, round.to_string());
    }
}

#[tokio::test]
async fn many_wakes_at_once_bring_a_sandbox_back_once() {
    let (tenant, shell) = with_shell().await;
    for starts in STARTS.into_iter().take(2) {
        tenant.pause_sandbox("box").await.unwrap();
        let ask = |_| run_raw(&tenant, "box", command(["cat", "/run/berth/incarnation"]));
        let resume = tenant.resume_sandbox("box").map_ok(drop);
        let (answers, resumed) = race(starts, join_all((0..8).map(ask)), resume).await;
        resumed.unwrap();
        let (id, _) = tenant.incarnation("box").await;
        let answers: BTreeSet<_> = answers.into_iter().map(Result::unwrap).collect();
        assert_eq!(answers, BTreeSet::from([format!("{id} resumed")]));
    }
    assert_eq!(shell.value().await, "kept");
    tenant.await_trees(&[("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 1)]).await;
}
