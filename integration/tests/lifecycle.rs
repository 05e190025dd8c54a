//! What a sandbox is, and what survives each change to it.

use berth_api::{
    Reason,
    common::v1::Resources,
    limits::{GIB, MIB},
    scheduler::v1::{Sandbox, ending::Cause, sandbox::State},
};
use berth_client::command;
use futures::future::join_all;

use crate::harness::{Mesh, RUNTIME, Tenant, all, labels, refused};

#[tokio::test]
async fn a_stop_keeps_the_workspace_and_the_root_and_nothing_else() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant
        .sh("box", "for at in /workspace /etc /scratch /tmp; do echo kept > $at/mark; done")
        .await;
    tenant.start_process("box", command(["sleep", "1000"])).await.unwrap();

    let stopped = tenant.stop_sandbox("box").await.unwrap();
    assert_eq!(
        (stopped.state(), stopped.last_ending.unwrap().cause()),
        (State::Stopped, Cause::Requested)
    );
    refused(tenant.try_sh("box", "true").await, Reason::SandboxNotRunning, "start it first");
    assert_eq!(tenant.stop_sandbox("box").await.unwrap().state(), State::Stopped);

    assert_eq!(tenant.start_sandbox("box").await.unwrap().state(), State::Running);
    assert_eq!(all(tenant.list_processes("box", <_>::default())).await, []);
    let marks = tenant
        .sh("box", "grep -s kept /workspace/mark /etc/mark /scratch/mark /tmp/mark; true")
        .await;
    assert_eq!(marks, "/workspace/mark:kept\n/etc/mark:kept");
}

#[tokio::test]
async fn starting_a_running_sandbox_and_repeating_an_old_stop_change_nothing() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let stop = tenant.with_request_id("stop");
    stop.stop_sandbox("box").await.unwrap();
    tenant.start_sandbox("box").await.unwrap();
    tenant.sh("box", "echo here > /tmp/mark").await;
    stop.stop_sandbox("box").await.unwrap();
    tenant.start_sandbox("box").await.unwrap();
    assert_eq!(tenant.sh("box", "cat /tmp/mark").await, "here");
}

#[tokio::test]
async fn the_volume_outlives_its_sandbox_and_the_root_does_not() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo work > file; echo package > /etc/installed").await;
    tenant.delete_sandbox("box", false).await.unwrap();
    refused(tenant.try_sh("box", "true").await, Reason::NotFound, "box");
    assert_eq!(tenant.exported("volumes/box").await["file"], "work\n");

    refused(
        tenant.try_sandbox("box", Sandbox::default()).await,
        Reason::AlreadyExists,
        "a volume named",
    );
    tenant
        .try_sandbox("box", Sandbox { volume: "box".into(), ..Default::default() })
        .await
        .unwrap();
    assert_eq!(tenant.sh("box", "cat file; test ! -e /etc/installed").await, "work");
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.await_trees(&[("images", 1)]).await;
}

#[tokio::test]
async fn a_sandbox_reads_its_contract_and_cannot_change_it() {
    let tenant = Tenant::new().await;
    let resources = Some(Resources { memory_bytes: 256 * MIB, ..Default::default() });
    tenant
        .try_sandbox(
            "box",
            Sandbox { resources, env: labels(&[("MODE", "a b")]), ..Default::default() },
        )
        .await
        .unwrap();
    let contract = tenant.sh("box", "cat /run/berth/contract.json").await;
    let contract: serde_json::Value = serde_json::from_str(&contract).unwrap();
    assert_eq!(
        [&contract["name"], &contract["runtime"], &contract["durableRoot"]],
        ["box", &RUNTIME.to_string(), "/workspace"]
    );
    assert_eq!(contract["limits"]["memoryBytes"], 256 * MIB);
    assert!(tenant.sh("box", "cat /scratch/README").await.to_lowercase().contains("temporary"));
    assert_eq!(tenant.sh("box", "echo $MODE $(hostname) $(pwd)").await, "a b box /workspace");
    tenant.has_memory("box", 256).await;
    tenant
        .sh(
            "box",
            "! touch /run/berth/name && ! touch /run/berth/data/file && ! rm /run/berth/.host.sock",
        )
        .await;
}

#[tokio::test]
async fn the_guest_cannot_move_its_workspace_away() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    for attempt in [
        "mv /workspace /moved",
        "umount -l /workspace",
        "rmdir /workspace",
        "mount -t tmpfs none /workspace",
    ] {
        assert_ne!(
            tenant.try_sh("box", &format!("cd /; {attempt}")).await.unwrap().exit.code,
            0,
            "{attempt}"
        );
    }
    assert!(tenant.files("box").rename("/workspace", "/moved", false).await.is_err());
    tenant.sh("box", "echo still > /workspace/file").await;
    assert_eq!(tenant.exported("volumes/box").await["file"], "still\n");
}

#[tokio::test]
async fn a_sandboxs_loopback_is_its_own() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo served > index.html; httpd -p 127.0.0.1:8000").await;
    assert_eq!(tenant.sh("box", "wget -qO- http://127.0.0.1:8000/").await, "served");
    let gateway = tenant.mesh.dev.manifest.processes["gateway"].address.port();
    let outcome = tenant.try_sh("box", &format!("nc 127.0.0.1 {gateway}")).await.unwrap();
    assert!(String::from_utf8_lossy(&outcome.stderr).contains("refused"), "{outcome:?}");
}

#[tokio::test]
async fn the_cpu_limit_is_set_on_the_hosts_cgroup() {
    let tenant = Tenant::new().await;
    let resources = Some(Resources { cpus: 0.5, ..Default::default() });
    tenant.try_sandbox("box", Sandbox { resources, ..Default::default() }).await.unwrap();
    assert_eq!(tenant.instance_of("box").await.cpu_quota(), 50_000);
}

#[tokio::test]
async fn a_start_without_the_volume_names_it_and_never_shows_an_empty_directory() {
    let tenant = Tenant::new().await;
    let sandbox = tenant.sandbox("box").await;
    tenant.sh("box", "echo work > file").await;
    tenant.stop_sandbox("box").await.unwrap();
    let (volume, aside) =
        (tenant.pool().join("volumes").join(sandbox.volume_uid), tenant.pool().join("aside"));
    std::fs::rename(&volume, &aside).unwrap();

    let start = tenant.with_request_id("start");
    refused(start.start_sandbox("box").await, Reason::FilesMissing, "volume \"box\"");
    let failed = tenant.get_sandbox("box").await.unwrap();
    assert_eq!(
        (failed.state(), failed.last_ending.unwrap().cause()),
        (State::Stopped, Cause::StartFailed)
    );
    assert!(!volume.exists());

    std::fs::rename(&aside, &volume).unwrap();
    start.start_sandbox("box").await.unwrap();
    assert_eq!(tenant.sh("box", "cat file").await, "work");
}

#[tokio::test]
async fn a_sandbox_that_cannot_be_made_leaves_nothing() {
    let tenant = Tenant::new().await;
    let with = |resources| Sandbox { resources: Some(resources), ..Default::default() };
    let cases = [
        (with(Resources { cpus: f64::NAN, ..Default::default() }), Reason::InvalidArgument, "cpus"),
        (with(Resources { cpus: 1000.0, ..Default::default() }), Reason::NoCapacity, "cores"),
        (
            with(Resources { memory_bytes: MIB, ..Default::default() }),
            Reason::InvalidArgument,
            "memory_bytes",
        ),
        (
            with(Resources { memory_bytes: 16_000 * GIB, ..Default::default() }),
            Reason::NoCapacity,
            "memory",
        ),
        (Sandbox { runtime: 7, ..Default::default() }, Reason::InvalidArgument, "runtime"),
        (
            Sandbox { env: labels(&[("A=B", "")]), ..Default::default() },
            Reason::InvalidArgument,
            "env",
        ),
        (Sandbox { volume: "none".into(), ..Default::default() }, Reason::NotFound, "none"),
    ];
    for (settings, reason, cause) in cases {
        refused(tenant.try_sandbox("box", settings).await, reason, cause);
    }
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await, []);
    tenant.await_trees(&[("images", 1)]).await;
}

#[tokio::test]
async fn a_burst_past_a_hosts_limit_gets_a_result_for_each_and_leaves_no_orphans() {
    let tenant = Tenant::on(&Mesh::private(|dev| _ = dev.env("BERTH_MAX_SANDBOXES", "5"))).await;
    let ids: Vec<_> = (0..150).map(|number| format!("box-{number}")).collect();
    let results = join_all(ids.iter().map(|id| tenant.try_sandbox(id, Sandbox::default()))).await;
    let (made, failed): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    for result in failed {
        refused(result, Reason::NoCapacity, "try later");
    }
    assert_eq!((made.len(), all(tenant.list_sandboxes(<_>::default())).await.len()), (5, 5));
    tenant.await_trees(&[("images", 1), ("roots", 5), ("scratch", 5), ("volumes", 5)]).await;
    assert_eq!(tenant.mesh.instances().len(), 5);
}

#[tokio::test]
async fn calls_that_race_end_in_one_valid_state() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo saved > file").await;
    tenant.create_snapshot("sandboxes/box", "saved", <_>::default()).await.unwrap();
    tokio::try_join!(
        tenant.stop_sandbox("box"),
        tenant.restore_sandbox("box", "saved"),
        tenant.start_sandbox("box"),
        tenant.create_snapshot("sandboxes/box", "during", <_>::default()),
        tenant.restore_sandbox("box", "saved"),
    )
    .unwrap();
    assert_eq!(tenant.exported("snapshots/during").await["file"], "saved\n");

    let (forked, deleted) = tokio::join!(
        tenant.fork_sandbox("sandboxes/box", "child", 0, <_>::default()),
        tenant.delete_sandbox("box", true)
    );
    deleted.unwrap();
    match forked {
        Ok(_) => {
            assert_eq!(tenant.sh("child", "cat file").await, "saved");
            tenant.delete_sandbox("child", true).await.unwrap();
        }
        Err(fault) => {
            assert!(matches!(fault.reason, Reason::NotFound | Reason::NotReady), "{fault:?}")
        }
    }
    tenant.await_trees(&[("images", 1), ("saved-roots", 2), ("saved-volumes", 2)]).await;
}
