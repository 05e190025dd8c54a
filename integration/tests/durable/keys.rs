//! The bucket is of no use without the keys.

use std::{fs, time::Duration};

use crate::harness::{Mesh, NO_TIMER, Shell, Tenant, eventually_none, noise, objects_in};

const MASTER_KEY: &str = "BERTH_MASTER_KEY";

fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window[0] == needle[0] && window == needle)
}

#[tokio::test]
async fn the_bucket_has_no_plaintext_and_deleting_a_tenant_destroys_its_key() {
    let (tenant, other, random) = (Tenant::new().await, Tenant::new().await, noise(1, 200_000));
    tenant.sandbox("box").await;
    // Compression would leave these bytes as they are.
    tenant.put("box", "a-telling-file-name", &random).await;
    Shell::start(&tenant, "box", "value=a-telling-variable").await;
    tenant.try_store("box", "a-telling-snapshot-name", true).await.unwrap();
    let has_key = |tenant: &Tenant| tenant.objects("").keys().any(|at| at.ends_with("key"));
    assert!(has_key(&tenant) && !tenant.objects("records").is_empty());
    for path in tenant.objects("").keys() {
        // A point that was made meanwhile may have been replaced.
        let object =
            [path.to_str().unwrap().as_bytes(), &fs::read(path).unwrap_or_default()].concat();
        for secret in [&b"a-telling-"[..], &random[100_000..100_016]] {
            assert!(!contains(&object, secret), "{path:?} has {secret:?}");
        }
    }

    other.await_image("busybox").await;
    tenant.mesh.admin().delete_tenant(&tenant.id, true).await.unwrap();
    eventually_none("left of the tenant", || tenant.key_and_data()).await;
    assert!(has_key(&other) && other.stored_bytes() > 0);
}

#[tokio::test]
async fn the_master_key_is_rotated_and_the_old_one_is_then_not_needed() {
    let (old, new) = ("1a".repeat(32), "2b".repeat(32));
    let mut tenant = Tenant::on(&Mesh::with(&[NO_TIMER, (MASTER_KEY, &old)])).await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo kept > file").await;
    tenant.store("box", "saved").await;
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.await_image("busybox").await;
    let packs = tenant.objects("packs");

    tenant.restart_mesh_with(&[(MASTER_KEY, &new)]);
    tenant = tenant.retrying_for(Duration::ZERO);
    let fault = tenant.read_back("saved", "file").await.unwrap_err();
    assert!(fault.message.contains("master key"), "{fault}");

    tenant.restart_mesh_with(&[(MASTER_KEY, &new), ("BERTH_OLD_MASTER_KEYS", &old)]);
    assert_eq!(tenant.read_back("saved", "file").await.unwrap(), b"kept\n");
    let first = tenant.mesh.admin().rewrap_keys().await.unwrap();
    let second = tenant.mesh.admin().rewrap_keys().await.unwrap();
    assert!(first.rewrapped > 0, "{first:?}");
    assert_eq!((second.rewrapped, second.total), (0, first.total));

    tenant.restart_mesh_with(&[(MASTER_KEY, &new)]);
    assert_eq!(tenant.read_back("saved", "file").await.unwrap(), b"kept\n");
    tenant.mesh.assert_undamaged().await;
    assert_eq!(tenant.objects("packs"), packs);
    let directory = &tenant.mesh.dev.directory;
    for path in ["logs", "objects"].iter().flat_map(|at| objects_in(directory.join(at)).into_keys())
    {
        let content = fs::read(&path).unwrap();
        assert!(![&old, &new].iter().any(|key| contains(&content, key.as_bytes())), "{path:?}");
    }
}
