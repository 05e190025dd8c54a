//! How long a mount's driver may hang before it is started again.

use berth_client::{Mount, MountDriver, Sandbox, SandboxMount, command};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use super::{
    Capped,
    buckets::StandIn,
    times::{MINUTE, SECOND, lasts},
};
use crate::{
    harness::{Mesh, Tenant, eventually, in_time},
    mounts::SETTINGS,
};

/// Gives each of `sandboxes` an empty bucket at /data. Returns their driver.
async fn mount(tenant: &Tenant, store: &StandIn, sandboxes: &[&str]) -> Pid {
    let settings = Mount { driver: MountDriver::S3fs.into(), ..store.live("empty") };
    tenant.create_mount("data", settings).await.unwrap();
    for id in sandboxes {
        let mount = SandboxMount { mount: "data".into(), path: "/data".into(), ..<_>::default() };
        tenant.try_sandbox(id, Sandbox { mounts: vec![mount], ..<_>::default() }).await.unwrap();
    }
    driver_of(tenant).unwrap()
}

fn driver_of(tenant: &Tenant) -> Option<Pid> {
    let (_, pid) = tenant.servers().into_iter().find(|(name, _)| name == "s3fs")?;
    Pid::from_raw(pid.parse().unwrap())
}

async fn await_end(tenant: &Tenant, driver: Pid) {
    while driver_of(tenant) == Some(driver) {
        sleep(SECOND).await;
    }
}

#[tokio::test]
#[ignore = "slow: it waits for a minute"]
async fn a_driver_may_be_silent_for_a_minute_and_hold_up_a_sandboxs_end_for_thirty_seconds() {
    let (mesh, store) = (Mesh::with(&SETTINGS), StandIn::start().await);
    let (silent, holding) = (Capped::on(&mesh).await, Capped::on(&mesh).await);
    let silence = async {
        let driver = mount(&silent, &store, &["box"]).await;
        let hang = async {
            kill_process(driver, Signal::STOP).unwrap();
            await_end(&silent, driver).await;
        };
        lasts("a driver's silence", MINUTE, hang).await;
    };
    let hold_up = async {
        let driver = mount(&holding, &store, &["waiting", "box"]).await;
        holding.start_process("waiting", command(["cat", "/data/stuck"])).await.unwrap();
        in_time("the store is asked", store.stuck.notified()).await;
        let restart = lasts("the wait for a sandbox", 30 * SECOND, await_end(&holding, driver));
        tokio::join!(restart, holding.delete_sandbox("waiting", true)).1.unwrap();
    };
    tokio::join!(silence, hold_up);
    for tenant in [&silent, &holding] {
        let lists = async || tenant.try_sh("box", "ls /data").await.unwrap().exit.code == 0;
        eventually("a new driver serves", lists).await;
        assert!(driver_of(tenant).is_some());
    }
}
