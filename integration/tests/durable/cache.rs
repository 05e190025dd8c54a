//! A host's files are a cache of what is durable, and the only copy of what is not.

use std::fs;

use berth_api::{Reason, limits::MIB};

use crate::harness::{Mesh, NO_TIMER, SmallDisk, Tenant, busybox, eventually, noise, refused};

#[tokio::test]
async fn a_full_store_says_so_and_a_host_evicts_only_what_is_durable() {
    let disk = SmallDisk::new(24 * MIB);
    let (store, ballast) = (disk.path().join("store"), disk.path().join("ballast"));
    fs::create_dir(&store).unwrap();
    let store = ("BERTH_OBJECT_STORE", store.to_str().unwrap());
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER, store, ("BERTH_CACHE_SIZE", "1KiB")])).await;
    let is_cached = |uid: &str| tenant.pool().join("saved-volumes").join(uid).exists();
    let fork_has = async |snapshot: &str, content: &[u8]| {
        let source = format!("snapshots/{snapshot}");
        tenant.fork_sandbox(&source, "child", 0, <_>::default()).await.unwrap();
        assert!(tenant.files("child").read_to_vec("file").await.unwrap() == content, "{snapshot}");
        tenant.delete_sandbox("child", true).await.unwrap();
    };
    // A host would gain little by evicting a snapshot whose source it still has.
    let save_and_delete = async |id: &str, content: &[u8]| {
        tenant.sandbox("box").await;
        tenant.put("box", "file", content).await;
        let stored = tenant.try_store("box", id, false).await;
        assert_eq!(tenant.point_of("box").await.is_some(), stored.is_ok());
        tenant.delete_sandbox("box", true).await.unwrap();
        stored
    };
    let (one, two) = (noise(1, MIB), noise(2, MIB));
    tenant.await_image("busybox").await;
    let first = save_and_delete("first", &one).await.unwrap().uid;
    eventually("what is durable is evicted", async || !is_cached(&first)).await;

    fs::write(&ballast, vec![0; 24 << 20]).unwrap_err();
    refused(save_and_delete("second", &two).await, Reason::StoreFailed, "full");
    let second = tenant.get_snapshot("second").await.unwrap().uid;

    // The host fetches the first again and evicts it again, so it has had its chance at the second.
    fork_has("first", &one).await;
    eventually("it is evicted again", async || !is_cached(&first)).await;
    assert!(is_cached(&second));
    fork_has("second", &two).await;

    fs::remove_file(&ballast).unwrap();
    tenant.await_durable("second").await;
    eventually("the second is evicted too", async || !is_cached(&second)).await;
    fork_has("second", &two).await;
    tenant.mesh.assert_undamaged().await;
}

#[tokio::test]
async fn an_image_stays_for_as_long_as_a_root_that_was_made_from_it() {
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER, ("BERTH_CACHE_SIZE", "1KiB")])).await;
    let is_cached = |uid: &str| tenant.pool().join("images").join(uid).exists();
    tenant.sandbox("box").await;
    tenant.stop_sandbox("box").await.unwrap();
    tenant.await_image("busybox").await;
    let used = tenant.get_image("busybox").await.unwrap().uid;

    // It is the more recent, so the other would go first.
    let unused = tenant.import("unused", busybox()).await.unwrap().uid;
    eventually("an unused image is evicted", async || !is_cached(&unused)).await;
    assert!(is_cached(&used));
    tenant.delete_sandbox("box", true).await.unwrap();
    eventually("the other is evicted too", async || !is_cached(&used)).await;
}
