//! How long saving and loading memory may take, and what comes before and after.

use std::fs;

use berth_api::scheduler::v1::{ending::Cause, sandbox::State};
use berth_client::{Reason, command};
use tokio::time::{Instant, sleep};

use super::{
    Capped,
    times::{MINUTE, SECOND, lasts},
};
use crate::{
    harness::{Mesh, NO_TIMER, Pretender, Tenant, eventually, refused},
    pause::let_idle,
};

/// Every load hangs. Other commands first run the hook for their instance, which they run in.
const HOOKS: &str = r#"for word; do
    [ "$word" = restore ] && exec sleep 400
    hook="$here/${PWD##*/}.$word"; [ -f "$hook" ] && . "$hook"
done"#;

#[tokio::test]
#[ignore = "slow: it waits for four minutes"]
async fn pauses_and_resumes_keep_their_times_while_runsc_hangs_or_fails() {
    let pretender = Pretender::first(HOOKS);
    let mesh = Mesh::private(|dev| _ = dev.envs([NO_TIMER]).envs(pretender.variables.clone()));
    let tenant = Capped::on(&mesh).await;
    for sandbox in ["busy", "saving", "loading", "stuck", "idle"] {
        tenant.sandbox(sandbox).await;
    }
    let hook = async |sandbox: &str, command: &str, script: &str| {
        let name = format!("{}.{command}", tenant.instance_of(sandbox).await.uid());
        fs::write(pretender.directory.path().join(name), script).unwrap();
    };
    hook("busy", "pause", ": > $here/begun").await;
    hook("saving", "checkpoint", "exec sleep 400").await;
    hook("stuck", "checkpoint", "exit 1").await;
    hook("stuck", "resume", "exit 1").await;
    hook("idle", "checkpoint", "rm $hook; exit 1").await;
    tenant.pause_sandbox("loading").await.unwrap();

    // Alone, so that nothing else accounts for the time.
    pause_during_a_call(&tenant, &pretender).await;
    tokio::join!(
        lasts("a save", 4 * MINUTE, hung_save(&tenant)),
        lasts("a load", 4 * MINUTE, hung_load(&tenant)),
        lasts("a guest that does not go on", 90 * SECOND, stuck_guest(&tenant)),
        lasts("the rest after a failed idle pause", MINUTE, second_idle_pause(&tenant)),
    );
}

async fn pause_during_a_call(tenant: &Tenant, pretender: &Pretender) {
    let _call = tenant.exec("busy", command(["sleep", "100000"])).await.unwrap();
    let (start, begun) = (Instant::now(), pretender.directory.path().join("begun"));
    let grace = async {
        eventually("the save begins", async || begun.exists()).await;
        assert!(start.elapsed() >= 2 * SECOND, "the call was given {:?}", start.elapsed());
    };
    tokio::join!(tenant.pause_sandbox("busy"), grace).0.unwrap();
}

async fn hung_save(tenant: &Tenant) {
    refused(tenant.pause_sandbox("saving").await, Reason::SaveFailed, "did not finish");
    assert_eq!(tenant.sh("saving", "echo runs on").await, "runs on");
}

async fn hung_load(tenant: &Tenant) {
    refused(tenant.resume_sandbox("loading").await, Reason::MemoryUnusable, "load did not finish");
    assert_eq!(tenant.state_of("loading").await, State::Paused);
}

async fn stuck_guest(tenant: &Tenant) {
    tenant.pause_sandbox("stuck").await.unwrap_err();
    let found = tenant.get_sandbox("stuck").await.unwrap();
    assert_eq!(found.state(), State::Stopped);
    assert_eq!(found.last_ending.unwrap().cause(), Cause::Crashed);
}

async fn second_idle_pause(tenant: &Tenant) {
    let_idle(tenant, "idle").await;
    while tenant.state_of("idle").await != State::Paused {
        sleep(SECOND).await;
    }
}
