//! Mounts through pauses, forks, restores and moves.

use berth_api::{
    Reason, mount::v1::mount::Pinning, scheduler::v1::Part, snapshot::v1::finding::Problem,
};
use berth_client::{ForkSandboxRequest, MountDriver, Sandbox, SandboxMount};

use super::{Owner, SETTINGS, Store, for_each_driver};
use crate::harness::{Mesh, Shell, Tenant, eventually_none, refused};

for_each_driver!(open_files_come_back_after_a_pause_a_fork_and_a_restore:
    rclone = Rclone; slow s3fs = S3fs, gcsfuse = Gcsfuse, pin = Pin);
async fn open_files_come_back_after_a_pause_a_fork_and_a_restore(driver: MountDriver) {
    let owner = Owner::for_driver(driver).await;
    owner.put("d/lines", "1\n2\n3\n4\n").await;
    owner.put("d/seen", "seen").await;
    owner
        .mounted(if driver == MountDriver::Pin {
            owner.pinned(Pinning::Versions)
        } else {
            owner.live(driver)
        })
        .await;
    let shell =
        Shell::start(&owner, "box", "cd /data/d; cat seen > /dev/null; exec 7< lines").await;
    let next = "read -r line <&7; echo $line";
    assert_eq!(shell.ask(next).await, "1");

    owner.pause_sandbox("box").await.unwrap();
    // One that was only looked at may go.
    owner.delete("d/seen").await;
    eventually_none("its driver ends", || owner.servers()).await;
    assert_eq!(shell.ask(next).await, "2");

    owner.save_memory("box", "saved").await.unwrap();
    let fork = owner.fork_live("sandboxes/box", "child").await.unwrap();
    assert!(fork.carried.unwrap().shared().any(|part| part == Part::Mounts));
    assert_eq!(shell.of("child").ask(next).await, "3");
    assert_eq!(shell.ask(&format!("{next}; {next}")).await, "3\n4");
    owner.restore_sandbox("box", "saved").await.unwrap();
    assert_eq!(shell.ask(next).await, "3");
}

#[tokio::test]
async fn a_vanished_object_that_was_open_is_named() {
    let owner = Owner::new(false).await;
    owner.put("keep", "kept").await;
    owner.put("d/gone soon", "data").await;
    owner.mounted(owner.live(MountDriver::Rclone)).await;
    Shell::start(&owner, "box", "exec 7< '/data/d/gone soon'").await;
    owner.pause_sandbox("box").await.unwrap();
    owner.delete("d/gone soon").await;
    eventually_none("its driver ends", || owner.servers()).await;

    let fault =
        refused(owner.resume_sandbox("box").await, Reason::MemoryUnusable, "\"/data/d/gone soon\"");
    assert!(
        fault.message.contains("no longer in mount \"data\"")
            && fault.message.contains("--files-only"),
        "{fault}"
    );
    owner.resume_sandbox_files_only("box").await.unwrap();
    assert_eq!(owner.sh("box", "cat /data/keep").await, "kept");
}

#[tokio::test]
async fn a_mount_is_in_no_snapshot_and_goes_only_once_no_sandbox_has_it() {
    let owner = Owner::new(false).await;
    owner.put("a", "one").await;
    owner.create_mount("data", owner.live(MountDriver::Unspecified)).await.unwrap();
    let mounts = vec![SandboxMount {
        mount: "data".into(),
        path: "/workspace/in/".into(),
        ..Default::default()
    }];
    let made = owner.try_sandbox("box", Sandbox { mounts, ..Default::default() }).await.unwrap();
    assert_eq!(made.mounts[0].path, "/workspace/in");
    owner
        .sh("box", "cp in/a copy; grep -q '\"path\": \"/workspace/in\"' /run/berth/contract.json")
        .await;
    owner.create_snapshot("sandboxes/box", "saved", <_>::default()).await.unwrap();
    assert_eq!(Vec::from_iter(owner.exported("saved").await.into_values()), ["one"]);
    owner.fork_sandbox("saved", "child", 0, <_>::default()).await.unwrap();
    assert_eq!(owner.sh("child", "cat in/a").await, "one");

    owner.stop_sandbox("box").await.unwrap();
    refused(owner.delete_mount("data").await, Reason::MountInUse, "box, child");
    for sandbox in ["box", "child"] {
        owner.delete_sandbox(sandbox, true).await.unwrap();
    }
    owner.delete_mount("data").await.unwrap();
    owner.create_mount("data", owner.live(MountDriver::Unspecified)).await.unwrap();
    refused(
        owner.fork_sandbox("saved", "late", 0, <_>::default()).await,
        Reason::NotFound,
        "--without-mounts",
    );
    let without = ForkSandboxRequest {
        source: "saved".into(),
        sandbox_id: "late".into(),
        without_mounts: true,
        ..Default::default()
    };
    owner.fork(without).await.unwrap();
    assert_eq!(owner.sh("late", "ls in; cat copy").await, "one");

    owner.attach("last", "data", "").await.unwrap();
    owner.mesh.admin().delete_tenant(&owner.id, true).await.unwrap();
    eventually_none("its drivers end", || owner.servers()).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_sandbox_moves_with_its_mounts_to_a_host_that_has_their_drivers() {
    let (store, mesh) = (
        Store::start(),
        Mesh::pair(&[&SETTINGS[..], &[("BERTH_MOUNT_DRIVERS", "s3fs,pin")]].concat()),
    );
    let owner = Owner::of(Tenant::on_first_of(&mesh).await, &store, true).await;
    assert_eq!(
        Vec::from_iter(mesh.admin().get_host("host-2").await.unwrap().mount_drivers()),
        [MountDriver::S3fs, MountDriver::Pin]
    );
    owner.put("lines", "1\n2\n").await;
    refused(
        owner.create_mount("data", owner.live(MountDriver::Rclone)).await,
        Reason::NoCapacity,
        "without a driver",
    );
    for (name, settings, why) in [
        ("live", owner.live(MountDriver::Unspecified), "does not have rclone"),
        ("data", owner.writable(MountDriver::Unspecified), "it is writable"),
    ] {
        let choice = owner.create_mount(name, settings).await.unwrap().choice.unwrap();
        assert!(choice.driver() == MountDriver::S3fs && choice.reason.contains(why), "{choice:?}");
    }
    owner.create_mount("pinned", owner.pinned(Pinning::Versions)).await.unwrap();
    let at = |name: &str| SandboxMount {
        mount: name.into(),
        path: format!("/{name}"),
        ..Default::default()
    };
    owner
        .try_sandbox(
            "box",
            Sandbox { mounts: vec![at("data"), at("pinned")], ..Default::default() },
        )
        .await
        .unwrap();
    let shell = Shell::start(
        &owner,
        "box",
        "exec 7< /pinned/lines 8> /data/log; read -r line <&7; echo before >&8",
    )
    .await;

    mesh.uncordon("host-2").await;
    mesh.admin().drain_host("host-1").await.unwrap();
    owner.await_running_on("box", "host-2").await;
    assert_eq!(shell.ask("read -r line <&7; echo $line; echo after >&8").await, "2");
    owner.stop_sandbox("box").await.unwrap();
    assert_eq!(owner.get("log").await.as_deref(), Some("before\nafter\n"));
}

#[tokio::test]
async fn a_link_into_a_mount_is_no_finding() {
    let owner = Owner::new(true).await;
    owner.put("keep", "kept").await;
    owner.mounted(owner.pinned(Pinning::Versions)).await;
    owner.sh("box", "ln -s /data/keep in; ln -s /database out; echo done > PROGRESS.md").await;
    assert_eq!(owner.findings("box").await.0, [(Problem::OutsideLink, "out".into())]);
}
