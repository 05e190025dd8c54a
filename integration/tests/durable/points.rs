//! Durable points that Berth makes unasked.

use std::time::SystemTime;

use berth_api::{
    common::v1::DurablePoint, limits::MIB, scheduler::v1::Sandbox, volume::v1::Volume,
};

use crate::{
    harness::{FAST_TIMER, Mesh, Tenant, all, eventually},
    quotas::fill,
};

async fn await_point(tenant: &Tenant, what: &str, is_it: impl Fn(&DurablePoint) -> bool) {
    eventually(what, async || tenant.point_of("box").await.as_ref().is_some_and(&is_it)).await;
}

/// Lets the timer come round a few times, as told by a sandbox that keeps changing.
async fn let_the_timer_run(tenant: &Tenant) {
    for _ in 0..3 {
        tenant.await_timer("clock").await;
    }
}

#[tokio::test]
async fn the_timer_makes_a_point_only_after_a_change_and_never_keeps_a_volume_full() {
    let tenant = Tenant::on(&Mesh::with(&[FAST_TIMER])).await;
    let small = Volume { size_bytes: 16 * MIB, ..Default::default() };
    tenant.create_volume("box", small).await.unwrap();
    let on_it = Sandbox { volume: "box".into(), ..Default::default() };
    let sandbox = tenant.try_sandbox("box", on_it).await.unwrap();
    tenant.sandbox("clock").await;

    tenant.await_timer("box").await;
    let_the_timer_run(&tenant).await;
    let settled = tenant.point_of("box").await.unwrap();
    assert_eq!((&settled.sandbox_uid, settled.memory), (&sandbox.uid, false));
    assert_eq!(settled.generation, tenant.get_volume("box").await.unwrap().generation);
    tenant.sh("box", "cat /etc/passwd; ls; echo not kept > /scratch/file").await;
    let_the_timer_run(&tenant).await;
    assert_eq!(tenant.point_of("box").await.unwrap(), settled);

    tenant.sh("box", "echo work > file").await;
    await_point(&tenant, "a point for the change", |point| point.uid != settled.uid).await;
    assert_eq!(all(tenant.list_lineage()).await, []);

    assert!(fill(&tenant, "box", "big").await.0 >= 8);
    tenant.await_timer("box").await;
    tenant.sh("box", "rm big").await;
    eventually("room again", async || {
        let fitted = fill(&tenant, "box", "again").await.0;
        tenant.try_sh("box", "rm -f again").await.unwrap();
        fitted >= 8
    })
    .await;
    tenant.await_trees(&[("images", 1), ("roots", 2), ("scratch", 2), ("volumes", 2)]).await;
}

#[tokio::test]
async fn a_pause_and_a_stop_each_make_a_point_which_a_caller_can_wait_for() {
    let tenant = Tenant::on(&Mesh::with(&[("BERTH_DURABLE_INTERVAL", "10h")])).await;
    let sandbox = tenant.sandbox("box").await;
    tenant.sh("box", "echo one > file").await;
    assert_eq!(tenant.point_of("box").await, None);

    tenant.pause_sandbox("box").await.unwrap();
    await_point(&tenant, "a point with memory", |point| point.memory).await;
    tenant.sh("box", "echo two > file").await;
    tenant.stop_sandbox("box").await.unwrap();
    await_point(&tenant, "a point with none", |point| !point.memory).await;

    for pause in [true, false] {
        tenant.start_sandbox("box").await.unwrap();
        tenant.sh("box", "echo more >> file").await;
        let written = SystemTime::now();
        match pause {
            true => tenant.pause_sandbox_durably("box").await.unwrap(),
            false => tenant.stop_sandbox_durably("box").await.unwrap(),
        };
        let point = tenant.point_of("box").await.unwrap();
        assert!(SystemTime::try_from(point.time.unwrap()).unwrap() > written, "{point:?}");
        assert_eq!((&point.sandbox_uid, point.memory), (&sandbox.uid, pause));
        assert_eq!(point.snapshot_id, "");
    }
    assert!(all(tenant.list_volumes(<_>::default())).await[0].durable_point.is_some());
    assert_eq!(all(tenant.list_lineage()).await, []);
    tenant.await_trees(&[("images", 1), ("roots", 1), ("volumes", 1)]).await;
}
