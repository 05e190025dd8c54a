//! Snapshots, forks and restores.

use berth_api::{
    Reason,
    common::v1::Resources,
    limits::MIB,
    scheduler::v1::{Part, Sandbox, sandbox::State},
    volume::v1::Volume,
};
use berth_client::command;

use crate::harness::{Tenant, all, eventually, labels, refused};

#[tokio::test]
async fn a_write_with_no_sync_is_kept_by_a_snapshot_and_by_a_stop() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    // The writer still has the file open.
    let writer =
        command(["sh", "-c", "exec 3> file; echo unsynced >&3; touch /tmp/written; sleep 1000"]);
    tenant.start_process("box", writer).await.unwrap();
    eventually("the write", async || tenant.files("box").stat("/tmp/written", false).await.is_ok())
        .await;
    tenant.create_snapshot("sandboxes/box", "saved", <_>::default()).await.unwrap();
    assert_eq!(tenant.exported("snapshots/saved").await["file"], "unsynced\n");

    tenant.sh("box", "echo later > other").await;
    tenant.stop_sandbox("box").await.unwrap();
    assert_eq!(tenant.exported("volumes/box").await["other"], "later\n");
}

#[tokio::test]
async fn root_and_volume_are_captured_at_one_instant() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let alternate = "exec 3>> /etc/count 4>> count; while :; do echo >&3; echo >&4; done";
    tenant.start_process("box", command(["sh", "-c", alternate])).await.unwrap();
    eventually("writing", async || {
        tenant.files("box").stat("count", false).await.is_ok_and(|file| file.size_bytes > 0)
    })
    .await;
    let mut last = 0;
    for round in 0..5 {
        let child = format!("child-{round}");
        tenant.fork_sandbox("sandboxes/box", &child, 0, <_>::default()).await.unwrap();
        let size = async |path| tenant.files(&child).stat(path, false).await.unwrap().size_bytes;
        let (root, volume) = (size("/etc/count").await, size("count").await);
        assert!(
            root == volume || root == volume + 1,
            "the root has {root} lines and the volume {volume}"
        );
        assert!(volume > last, "the source did not run on");
        last = volume;
    }
    tenant.stop_sandbox("box").await.unwrap();
}

#[tokio::test]
async fn a_fork_right_after_a_write_has_it_and_says_what_it_carried() {
    let tenant = Tenant::new().await;
    let resources = Some(Resources { memory_bytes: 300 * MIB, ..Default::default() });
    let settings =
        Sandbox { resources, env: labels(&[("MODE", "inherited")]), ..Default::default() };
    let parent = tenant.try_sandbox("box", settings).await.unwrap();
    tenant
        .sh("box", "echo work > file; echo package > /etc/installed; echo no > /scratch/file")
        .await;
    let fork =
        tenant.fork_sandbox("sandboxes/box", "child", 0, labels(&[("try", "1")])).await.unwrap();

    let script = "echo $(cat file /etc/installed /run/berth/name) $MODE; test ! -e /scratch/file";
    assert_eq!(tenant.sh("child", script).await, "work package child inherited");
    assert_eq!(
        (fork.sandboxes[0].resources, &fork.sandboxes[0].image),
        (parent.resources, &parent.image)
    );
    assert_eq!(all(tenant.list_sandboxes(labels(&[("try", "1")]))).await, fork.sandboxes);
    let carried = fork.carried.unwrap();
    assert!(carried.copied().eq([Part::Workspace, Part::Root, Part::Settings]), "{carried:?}");
    assert!(
        carried.shared().eq([Part::Image])
            && carried.left_out().eq([Part::Processes, Part::Scratch])
    );
}

#[tokio::test]
async fn four_forks_keep_only_their_own_write_when_their_ancestors_are_collected() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo common > base").await;
    tenant.create_snapshot("sandboxes/box", "base", <_>::default()).await.unwrap();
    tenant.fork_sandbox("snapshots/base", "try", 4, <_>::default()).await.unwrap();
    let children = ["try-1", "try-2", "try-3", "try-4"];
    for child in children {
        tenant.sh(child, "cat /run/berth/name >> answer").await;
        tenant.create_snapshot(&format!("sandboxes/{child}"), child, <_>::default()).await.unwrap();
    }
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.delete_snapshot("base").await.unwrap();
    tenant.delete_image("busybox").await.unwrap();
    tenant
        .await_trees(&[
            ("roots", 4),
            ("saved-roots", 4),
            ("saved-volumes", 4),
            ("scratch", 4),
            ("volumes", 4),
        ])
        .await;

    for child in children {
        tenant.sh(child, "rm base answer").await;
        tenant.restore_sandbox(child, child).await.unwrap();
        assert_eq!(tenant.sh(child, "cat base answer").await, format!("common\n{child}"));
    }
}

#[tokio::test]
async fn a_fork_makes_all_of_its_children_or_none() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant.create_volume("try-2", Volume::default()).await.unwrap();
    let fork = tenant.with_request_id("fork");
    refused(
        fork.fork_sandbox("sandboxes/box", "try", 3, <_>::default()).await,
        Reason::AlreadyExists,
        "try-2",
    );
    refused(
        tenant.fork_sandbox("sandboxes/box", "try", 101, <_>::default()).await,
        Reason::InvalidArgument,
        "100",
    );
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await.len(), 1);
    tenant.await_trees(&[("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 2)]).await;

    tenant.delete_volume("try-2").await.unwrap();
    let made = fork.fork_sandbox("sandboxes/box", "try", 3, <_>::default()).await.unwrap();
    assert_eq!(fork.fork_sandbox("sandboxes/box", "try", 3, <_>::default()).await.unwrap(), made);
}

#[tokio::test]
async fn a_restore_puts_back_what_its_snapshot_has_and_is_never_applied_twice() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let write =
        async |word: &str| tenant.sh("box", &format!("echo {word} | tee file /etc/file")).await;
    let read = async || tenant.sh("box", "echo $(cat file /etc/file)").await;
    write("one").await;
    let whole = tenant.create_snapshot("sandboxes/box", "whole", <_>::default()).await.unwrap();
    write("two").await;
    tenant.create_snapshot("volumes/box", "files", <_>::default()).await.unwrap();
    write("three").await;

    let restored = tenant.restore_sandbox("box", "files").await.unwrap();
    assert!(restored.carried.unwrap().copied().eq([Part::Workspace]));
    assert_eq!(read().await, "two three");
    let restore = tenant.with_request_id("restore");
    restore.restore_sandbox("box", "whole").await.unwrap();
    assert_eq!(read().await, "one one");
    assert_eq!(tenant.get_volume("box").await.unwrap().restored_snapshot_uid, whole.uid);

    write("four").await;
    restore.restore_sandbox("box", "whole").await.unwrap();
    refused(tenant.restore_sandbox("box", "none").await, Reason::NotFound, "none");
    refused(
        tenant.fork_sandbox("snapshots/files", "x", 0, <_>::default()).await,
        Reason::InvalidArgument,
        "no root",
    );
    assert_eq!(read().await, "four four");

    tenant.stop_sandbox("box").await.unwrap();
    assert_eq!(
        tenant.restore_sandbox("box", "whole").await.unwrap().sandbox.unwrap().state(),
        State::Stopped
    );
    assert_eq!(tenant.exported("volumes/box").await["file"], "one\n");
}

#[tokio::test]
async fn twenty_rounds_of_edit_stop_and_start_all_match() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let mut expected = Vec::new();
    for round in 0..20 {
        expected.push(round.to_string());
        assert_eq!(
            tenant.sh("box", &format!("echo {round} >> log; cat log")).await,
            expected.join("\n")
        );
        tenant.stop_sandbox("box").await.unwrap();
        tenant.start_sandbox("box").await.unwrap();
    }
    tenant.await_trees(&[("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 1)]).await;
}

#[tokio::test]
async fn an_export_follows_no_link_out_of_the_volume() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant
        .sh("box", "ln -s /etc/passwd file; ln -s ../../../.. up; ln -s / root; echo mine > own")
        .await;
    assert_eq!(Vec::from_iter(tenant.exported("volumes/box").await.into_keys()), ["own"]);
}

#[tokio::test]
async fn a_snapshot_that_is_asked_for_only_after_a_change_misses_none() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo 1 | tee file gone /installed").await;
    let mut last = tenant.create_snapshot("box", "start", <_>::default()).await.unwrap();
    let take = async |source: &str, id: &str, earlier: &str| {
        tenant.create_snapshot_if_changed(source, id, earlier).await.unwrap()
    };
    let changes = [
        "echo 2 > file",
        "printf 3 | dd of=file conv=notrunc",
        "echo 2 > /installed",
        "chmod 600 file",
        "rm gone",
        "mv file moved",
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let id = format!("step-{number}");
        tenant.sh("box", "cat * /installed; ls -R . /bin; echo 1 > /tmp/file").await;
        assert_eq!(take("box", &id, &last.name).await.uid, last.uid, "before {change}");
        refused(tenant.get_snapshot(&id).await, Reason::NotFound, &id);
        tenant.sh("box", change).await;
        let taken = take("box", &id, &last.name).await;
        assert!(taken.uid != last.uid && taken.name.ends_with(&id), "after {change}");
        last = taken;
    }

    tenant.fork_volume("snapshots/step-5", "copy", <_>::default()).await.unwrap();
    let plain = take("copy", "plain", "step-5").await;
    assert_ne!(plain.uid, last.uid, "the other has a root");
    tenant.fork_volume("snapshots/plain", "again", <_>::default()).await.unwrap();
    assert_eq!(take("again", "none", "plain").await.uid, plain.uid);
    assert!(take("box", "newer", "start").await.name.ends_with("newer"));
    refused(tenant.create_snapshot_if_changed("box", "x", "lost").await, Reason::NotFound, "lost");
}
