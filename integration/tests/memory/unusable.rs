//! Saved memory that cannot be brought back says why, changes nothing, and offers its files.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
};

use berth_api::{common::v1::SavedMemory, scheduler::v1::sandbox::State};
use berth_client::{Fault, Memory, Reason};
use prost::Message;

use super::{keep, with_shell};
use crate::harness::{Mesh, Pretender, Shell, Tenant, all, image_files, refused};

const RECORD: &str = "memory.v1.pb";

#[track_caller]
fn unusable<T: std::fmt::Debug>(result: Result<T, Fault>, cause: &str) {
    let fault = refused(result, Reason::MemoryUnusable, cause);
    assert!(fault.message.contains("--files-only"), "{fault}");
}

/// Saves `box` as `saved` and as the paused sandbox `asleep`, and then changes it.
/// Returns the trees that hold the two memories.
async fn save_both_ways(tenant: &Tenant, shell: &Shell) -> [PathBuf; 2] {
    let snapshot = tenant.save_memory("box", "saved").await.unwrap();
    tenant.fork_live("snapshots/saved", "asleep").await.unwrap();
    let asleep = tenant.pause_sandbox("asleep").await.unwrap();
    shell.ask("value=later; echo later > file").await;
    [("saved-memory", snapshot.uid), ("paused", asleep.uid)]
        .map(|(area, uid)| tenant.pool().join(area).join(uid))
}

async fn every_revival_is_refused(tenant: &Tenant, shell: &Shell, cause: &str) {
    let before = tenant.incarnation("box").await;
    unusable(tenant.fork_sandbox("snapshots/saved", "child", 2, <_>::default()).await, cause);
    unusable(tenant.restore_sandbox("box", "saved").await, cause);
    unusable(tenant.resume_sandbox("asleep").await, cause);
    unusable(tenant.try_sh("asleep", "true").await, cause);

    let sandboxes = all(tenant.list_sandboxes(<_>::default())).await;
    let mut states: Vec<_> = sandboxes.iter().map(|sandbox| sandbox.state()).collect();
    states.sort();
    assert_eq!(states, [State::Running, State::Paused]);
    assert_eq!(shell.ask("echo $value $(cat file)").await, "later later");
    assert_eq!(tenant.exported("volumes/box").await["file"], "later\n");
    assert_eq!(tenant.incarnation("box").await, before);
}

async fn the_files_alone_come_back(tenant: &Tenant) {
    tenant
        .fork_sandbox_with("snapshots/saved", "child", 0, <_>::default(), Memory::LeftOut)
        .await
        .unwrap();
    tenant.restore_sandbox_files_only("box", "saved").await.unwrap();
    tenant.resume_sandbox_files_only("asleep").await.unwrap();
    for sandbox in ["child", "box", "asleep"] {
        assert_eq!(all(tenant.list_processes(sandbox, <_>::default())).await, []);
        assert_eq!(tenant.sh(sandbox, "cat file").await, "kept");
    }
    tenant.delete_snapshot("saved").await.unwrap();
    tenant.await_trees(&[("images", 1), ("roots", 3), ("scratch", 3), ("volumes", 3)]).await;
}

/// Opens a file of a saved memory for writing.
fn tamper(tree: &Path, file: &str) -> File {
    let mut unlock = Command::new("btrfs");
    unlock.args(["property", "set", "-ts"]).arg(tree).args(["ro", "false"]);
    assert!(unlock.status().unwrap().success());
    File::options().write(true).open(tree.join(file)).unwrap()
}

#[tokio::test]
async fn memory_from_another_release_is_refused_and_its_files_still_start() {
    let pretender = Pretender::when("[ -e $here/upgraded ]");
    let mesh = Mesh::private(|dev| _ = dev.envs(pretender.variables.clone()));
    let tenant = Tenant::on(&mesh).await.patient();
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    save_both_ways(&tenant, &shell).await;

    fs::write(pretender.directory.path().join("upgraded"), "").unwrap();
    tenant.mesh.crash("host-1").await;
    let needed = tenant.get_snapshot("saved").await.unwrap().memory.unwrap().runtime_version;
    every_revival_is_refused(&tenant, &shell, &needed).await;
    the_files_alone_come_back(&tenant).await;
}

#[tokio::test]
async fn a_damaged_memory_image_is_refused_and_its_files_still_start() {
    let (tenant, shell) = with_shell().await;
    let [saved, paused] = save_both_ways(&tenant, &shell).await;
    tamper(&saved, image_files()[0]).write_all_at(&[0xff; 4096], 0).unwrap();
    tamper(&paused, image_files()[1]).set_len(4096).unwrap();
    every_revival_is_refused(&tenant, &shell, "damaged").await;
    the_files_alone_come_back(&tenant).await;
}

#[tokio::test]
async fn memory_that_needs_what_its_host_lacks_is_kept_until_the_host_has_it() {
    let (tenant, shell) = with_shell().await;
    let trees = save_both_ways(&tenant, &shell).await;
    let real = trees.each_ref().map(|tree| fs::read(tree.join(RECORD)).unwrap());
    let record = |change: fn(&mut SavedMemory)| {
        for (tree, real) in trees.iter().zip(&real) {
            let mut needs = SavedMemory::decode(real.as_slice()).unwrap();
            change(&mut needs);
            let file = tamper(tree, RECORD);
            file.set_len(0).unwrap();
            file.write_all_at(&needs.encode_to_vec(), 0).unwrap();
        }
    };
    record(|needs| needs.cpu_features.push("telepathy".into()));
    every_revival_is_refused(&tenant, &shell, "telepathy").await;
    record(|needs| needs.guest_agent_digest = "0".repeat(64));
    every_revival_is_refused(&tenant, &shell, "guest agent").await;

    record(|_| {});
    assert_eq!(shell.of("asleep").value().await, "kept");
}
