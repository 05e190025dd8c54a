//! `berth gc` frees what nothing refers to, and nothing else.

use std::cell::Cell;

use berth_api::limits::MIB;

use crate::harness::{Mesh, NO_TIMER, Tenant, eventually, noise};

#[tokio::test]
async fn a_collection_frees_and_repacks_and_leaves_four_forks_their_own_writes() {
    const FILES: u64 = 48;
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER])).await;
    let (mesh, content) = (&tenant.mesh, |number| noise(number, MIB / 4));
    tenant.await_image("busybox").await;
    tenant.sandbox("box").await;
    for number in 0..FILES {
        tenant.put("box", &format!("file-{number:02}"), &content(number)).await;
    }
    tenant.store("box", "parent").await;
    assert_eq!(mesh.collect(false).await.freed_bytes, 0);

    // One file in ten lives on, so no pack of them can simply go.
    let children = ["child-1", "child-2", "child-3", "child-4"];
    tenant.fork_sandbox("snapshots/parent", "child", 4, <_>::default()).await.unwrap();
    for child in children {
        tenant.sh(child, "rm file-?[1-9]; hostname > answer").await;
        tenant.store(child, child).await;
    }
    tenant.delete_snapshot("parent").await.unwrap();
    // The volume's durable point still has every file.
    assert!(mesh.collect(false).await.freed_bytes < MIB);
    tenant.delete_sandbox("box", true).await.unwrap();

    let (packs, stored) = (tenant.objects("packs"), tenant.stored_bytes());
    eventually("there is garbage", async || mesh.collect(true).await.freed_bytes > 8 * MIB).await;
    assert_eq!(tenant.objects("packs"), packs);
    let collected = mesh.collect(false).await;
    assert!(collected.repacked_packs > 0 && collected.freed_bytes > 8 * MIB, "{collected:?}");
    assert!(tenant.stored_bytes() < stored - 8 * MIB);
    assert_eq!(collected.kept_bytes, tenant.stored_bytes());
    assert_eq!(mesh.collect(false).await.freed_bytes, 0);

    mesh.assert_undamaged().await;
    for child in children {
        assert_eq!(tenant.read_back(child, "answer").await.unwrap().trim_ascii(), child.as_bytes());
        assert!(tenant.read_back(child, "file-30").await.unwrap() == content(30));
        tenant.delete_sandbox(child, true).await.unwrap();
        tenant.delete_snapshot(child).await.unwrap();
    }
    tenant.delete_image("busybox").await.unwrap();
    eventually("nothing is left", async || {
        mesh.collect(false).await;
        ["packs", "records"].iter().all(|prefix| tenant.objects(prefix).is_empty())
    })
    .await;
}

#[tokio::test]
async fn a_collection_is_safe_beside_uploads_and_forks() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await;
    let mesh = &tenant.mesh;
    tenant.sandbox("box").await;
    // So that every fork has to fetch.
    mesh.favour("host-2").await;
    let (done, freed) = (Cell::new(false), Cell::new(0));
    let work = async {
        for round in 0..8 {
            // What was garbage a moment ago is uploaded again, which tempts deduplication.
            let (content, id) = (noise(round % 2, MIB), format!("round-{round}"));
            tenant.put("box", "file", &content).await;
            tenant.store("box", &id).await;
            let source = if round % 4 == 3 { "sandboxes/box" } else { &format!("snapshots/{id}") };
            tenant.fork_sandbox(source, "child", 0, <_>::default()).await.unwrap();
            tenant.delete_snapshot(&id).await.unwrap();
            assert_eq!(tenant.host_of("child").await, "host-2");
            assert!(tenant.files("child").read_to_vec("file").await.unwrap() == content, "{id}");
            tenant.delete_sandbox("child", true).await.unwrap();
            mesh.assert_undamaged().await;
        }
        done.set(true);
    };
    let collect = async {
        while !done.get() {
            let collected = mesh.admin().collect_garbage(false, "").await.unwrap();
            freed.set(freed.get() + collected.freed_bytes);
        }
    };
    tokio::join!(work, collect);
    assert!(freed.get() >= MIB, "only {} bytes were freed meanwhile", freed.get());
    mesh.assert_undamaged().await;
}
