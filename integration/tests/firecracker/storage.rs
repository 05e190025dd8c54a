//! A guest's kernel keeps what is written, and its root is a disk.

use berth_api::limits::MIB;
use berth_client::{Memory, Resources, Sandbox};

use super::{microvm, with_microvm};
use crate::{
    harness::Tenant,
    scopes::{mapper::Mapper, with_files},
};

#[tokio::test]
async fn a_snapshot_has_what_the_guest_had_only_cached_or_mapped() {
    let tenant = with_microvm().await;
    tenant.sh("box", "truncate -s 8M mapped").await;
    let mapper = Mapper::start(&tenant, "mapped").await;
    for word in ["first", "again"] {
        assert!(mapper.store(word).await);
        tenant.sh("box", &format!("echo {word} > /etc/cached")).await;
        let saved = tenant.create_snapshot("sandboxes/box", word, <_>::default()).await.unwrap();
        tenant
            .fork_sandbox_with(&saved.name, word, 0, <_>::default(), Memory::LeftOut)
            .await
            .unwrap();
        let found =
            tenant.sh(word, &format!("strings mapped | grep -c {word}; cat /etc/cached")).await;
        assert_eq!(found, format!("1024\n{word}"));
    }
}

#[tokio::test]
async fn a_full_root_says_so_spares_the_volume_and_still_saves_and_starts() {
    let tenant = Tenant::new().await;
    let resources = Some(Resources { disk_bytes: 16 * MIB, ..Default::default() });
    tenant.try_sandbox("box", Sandbox { resources, ..microvm() }).await.unwrap();
    let filled = tenant
        .sh("box", "! dd if=/dev/zero of=/full bs=1M 2>&1; ! cat /dev/zero 2>/dev/null >> /full")
        .await;
    assert!(filled.contains("No space left"), "{filled}");
    let size = tenant.files("box").stat("/full", false).await.unwrap().size_bytes;
    assert!((15 * MIB..18 * MIB).contains(&size), "{size}");

    tenant.sh("box", "echo whole > file").await;
    tenant.pause_sandbox("box").await.unwrap();
    tenant.sh("box", "true").await;
    tenant.stop_sandbox("box").await.unwrap();
    tenant.start_sandbox("box").await.unwrap();
    assert_eq!(tenant.sh("box", "rm /full; cp file /etc/again; cat /etc/again").await, "whole");
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.await_trees(&[("images", 1)]).await;
}

#[tokio::test]
async fn a_scoped_workspace_has_named_pipes() {
    let tenant = Tenant::new().await;
    with_files(&tenant, "read_only: [none]").await;
    let script = "mkfifo app/pipe; chmod 600 app/pipe; echo through > app/pipe & cat app/pipe; stat -c %A app/pipe";
    assert_eq!(tenant.sh("box", script).await, "through\nprw-------");
    tenant.sh("box", "! mkfifo none").await;
}
