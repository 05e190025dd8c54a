//! A damaged or missing pack gives a clear error and never a wrong byte.

use std::fs;

use berth_api::{Fault, Reason, limits::MIB};
use futures::TryStreamExt;

use crate::harness::{Mesh, NO_TIMER, Tenant, all, noise, refused};

/// Asserts that nothing which needs the file `random` of the snapshot `hurt` gets wrong bytes.
async fn every_use_is_refused(tenant: &Tenant, random: &[u8]) {
    let mut got = Vec::new();
    let read = async {
        let mut chunks = tenant.read_snapshot_file("hurt", "random").await?;
        while let Some(chunk) = chunks.try_next().await? {
            got.extend(chunk);
        }
        Ok::<_, Fault>(())
    };
    refused(read.await, Reason::DataDamaged, "");
    assert!(random.starts_with(&got));

    let fork = tenant.fork_sandbox("snapshots/hurt", "child", 0, <_>::default()).await;
    refused(fork, Reason::DataDamaged, "");
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await.len(), 1);
    tenant.await_vacated("host-2", &["images"]).await;
    assert_eq!(tenant.read_back("whole", "file").await.unwrap(), b"kept\n");
}

#[tokio::test]
async fn a_damaged_or_missing_pack_is_named_and_refused_and_all_works_once_it_is_back() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await;
    let (mesh, random) = (&tenant.mesh, noise(1, 3 * MIB));
    tenant.await_image("busybox").await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo kept > file").await;
    tenant.store("box", "whole").await;
    let earlier = tenant.objects("packs");
    tenant.put("box", "random", &random).await;
    tenant.store("box", "hurt").await;
    mesh.favour("host-2").await;
    mesh.assert_undamaged().await;

    let added = tenant.objects("packs").into_iter().filter(|(at, _)| !earlier.contains_key(at));
    let (pack, _) = added.max_by_key(|&(_, size)| size).unwrap();
    let sound = fs::read(&pack).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    fs::write(&pack, flipped).unwrap();

    let found = mesh.scrub().await.unwrap();
    let named = |resource| found.damage.iter().find(|damage| damage.resource == resource);
    assert_eq!(named("snapshots/hurt").unwrap().tenant_uid, tenant.uid);
    assert!(named("snapshots/whole").is_none() && named("images/busybox").is_none(), "{found:?}");
    assert!(found.damage.iter().all(|damage| *damage.path == *b"/workspace/random"), "{found:?}");
    assert_eq!(found.damaged, found.damage.len() as u64);
    let mut berth = tenant.berth();
    berth.arg("scrub").env("BERTH_ADMIN_TOKEN", &mesh.dev.manifest.admin_token);
    let output = berth.output().await.unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(said.contains("snapshots/hurt") && said.contains("/workspace/random"), "{output:?}");
    every_use_is_refused(&tenant, &random).await;

    fs::remove_file(&pack).unwrap();
    let found = mesh.scrub().await.unwrap().damage;
    assert!(found.iter().any(|damage| damage.resource == "snapshots/hurt"), "{found:?}");
    every_use_is_refused(&tenant, &random).await;
    // Its host still has the good bytes, and no later upload leans on the lost ones.
    tenant.store("box", "mended").await;
    assert!(tenant.read_back("mended", "random").await.unwrap() == random);
    // What the missing pack refers to must not be taken for garbage.
    mesh.admin().collect_garbage(false, "").await.unwrap();

    fs::write(&pack, sound).unwrap();
    mesh.assert_undamaged().await;
    tenant.fork_sandbox("snapshots/hurt", "child", 0, <_>::default()).await.unwrap();
    assert!(tenant.files("child").read_to_vec("random").await.unwrap() == random);
}
