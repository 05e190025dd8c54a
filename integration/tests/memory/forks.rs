use berth_api::{
    Reason,
    common::v1::Resources,
    limits::MIB,
    scheduler::v1::{
        Carried, ForkSandboxRequest,
        Part::{self, *},
    },
};
use berth_client::{Fault, Memory, Sandbox};

use super::{keep, with_shell};
use crate::harness::{Tenant, all, captured, labels, refused};

#[tokio::test]
async fn a_live_fork_right_after_a_write_has_it_with_the_processes_and_the_settings() {
    let tenant = Tenant::new().await;
    let resources = Some(Resources { memory_bytes: 300 * MIB, ..Default::default() });
    let settings =
        Sandbox { resources, env: labels(&[("MODE", "inherited")]), ..Default::default() };
    let parent = tenant.try_sandbox("box", settings).await.unwrap();
    let shell = keep(&tenant).await;
    shell.ask("exec 3> /etc/open; echo unsynced >&3").await;

    let child = tenant.fork_live("sandboxes/box", "child").await.unwrap().sandboxes.remove(0);
    assert_eq!((child.resources, &child.env), (parent.resources, &parent.env));
    assert_eq!(shell.of("child").value().await, "kept");
    assert_eq!(
        tenant.sh("child", "echo $(cat file /etc/open) $MODE").await,
        "kept unsynced inherited"
    );
    assert_eq!(all(tenant.list_snapshots(<_>::default())).await, []);
    tenant.await_trees(&[("images", 1), ("roots", 2), ("scratch", 2), ("volumes", 2)]).await;
}

#[tokio::test]
async fn four_live_forks_count_on_apart_when_their_ancestors_are_collected() {
    let (tenant, shell) = with_shell().await;
    shell.ask("exec 3>> answer").await;
    tenant.save_memory("box", "base").await.unwrap();
    tenant.fork_sandbox("snapshots/base", "try", 4, <_>::default()).await.unwrap();
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.delete_snapshot("base").await.unwrap();
    tenant.delete_image("busybox").await.unwrap();
    tenant.await_trees(&[("roots", 4), ("scratch", 4), ("volumes", 4)]).await;

    let children = ["try-1", "try-2", "try-3", "try-4"];
    for child in children {
        let write = format!("value=$value+{child}; echo {child} >&3; echo {child} >> /tmp/answer");
        shell.of(child).ask(&write).await;
        tenant.save_memory(child, child).await.unwrap();
    }
    for child in children {
        shell.of(child).ask("value=lost; echo lost >&3; rm /tmp/answer").await;
        tenant.restore_sandbox(child, child).await.unwrap();
        let found = shell.of(child).ask("echo $value $(cat answer /tmp/answer)").await;
        assert_eq!(found, format!("kept+{child} {child} {child}"));
    }
}

#[tokio::test]
async fn every_reply_says_what_was_copied_shared_and_left_out() {
    fn parts(carried: Option<Carried>) -> [Vec<Part>; 3] {
        let carried = carried.unwrap();
        [carried.copied().collect(), carried.shared().collect(), carried.left_out().collect()]
    }
    let live =
        [vec![Workspace, Root, Settings, Processes, Scratch], vec![Image], vec![Connections]];
    let files = [vec![Workspace, Root, Settings], vec![Image], vec![Processes, Scratch]];
    let (tenant, _) = with_shell().await;

    let saved = tenant.save_memory("box", "live").await.unwrap();
    assert_eq!(captured(tenant.get_snapshot("live").await.unwrap()), captured(saved.clone()));
    assert_eq!(parts(saved.carried), live);
    let needs = saved.memory.unwrap();
    assert!(needs.size_bytes > 0 && needs.frozen.is_some() && !needs.cpu_features.is_empty());
    assert!(!needs.runtime_version.is_empty() && needs.guest_agent_digest.len() == 64, "{needs:?}");
    let saved = tenant.create_snapshot("sandboxes/box", "files", <_>::default()).await.unwrap();
    assert_eq!((parts(saved.carried), saved.memory), (files.clone(), None));
    let saved = tenant.create_snapshot("volumes/box", "volume", <_>::default()).await.unwrap();
    assert_eq!(
        parts(saved.carried),
        [vec![Workspace], vec![], vec![Root, Settings, Processes, Scratch]]
    );

    for (child, source, memory, expected) in [
        ("a", "sandboxes/box", Memory::Required, &live),
        ("b", "sandboxes/box", Memory::IfSaved, &files),
        ("c", "snapshots/live", Memory::IfSaved, &live),
        ("d", "snapshots/live", Memory::LeftOut, &files),
    ] {
        let fork = tenant.fork_sandbox_with(source, child, 0, <_>::default(), memory).await;
        assert_eq!(parts(fork.unwrap().carried), *expected, "{child}");
        let processes = all(tenant.list_processes(child, <_>::default())).await;
        assert_eq!(processes.len(), usize::from(*expected == live), "{child}");
    }

    assert_eq!(parts(tenant.restore_sandbox("box", "live").await.unwrap().carried), live);
    let restored = tenant.restore_sandbox_files_only("box", "live").await.unwrap();
    assert_eq!(restored.carried, tenant.restore_sandbox("box", "files").await.unwrap().carried);
    assert!(parts(restored.carried)[2].contains(&Processes));
}

#[tokio::test]
async fn memory_that_is_not_there_is_refused_and_never_left_out_in_silence() {
    let (tenant, _) = with_shell().await;
    tenant.create_snapshot("sandboxes/box", "files", <_>::default()).await.unwrap();
    refused(tenant.fork_live("snapshots/files", "x").await, Reason::InvalidArgument, "memory");
    let of_a_volume = tenant.create_memory_snapshot("volumes/box", "x", <_>::default()).await;
    refused(of_a_volume, Reason::InvalidArgument, "memory");
    let (source, sandbox_id) = ("sandboxes/box".into(), "x".into());
    let both =
        ForkSandboxRequest { source, sandbox_id, memory: true, files_only: true, ..<_>::default() };
    let both = tenant.raw().sandboxes().fork_sandbox(both).await.map_err(Fault::from);
    refused(both, Reason::InvalidArgument, "files_only");

    tenant.stop_sandbox("box").await.unwrap();
    refused(tenant.save_memory("box", "x").await, Reason::SandboxNotRunning, "box");
    refused(tenant.fork_live("sandboxes/box", "x").await, Reason::SandboxNotRunning, "box");
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await.len(), 1);
    assert_eq!(all(tenant.list_snapshots(<_>::default())).await.len(), 1);
}
