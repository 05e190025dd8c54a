use berth_client::Reason;
use serde_json::json;
use tar::EntryType;

use super::fixture::{Layered, Tar, compress, digest};
use crate::harness::{Tenant, busybox, refused};

#[tokio::test]
async fn a_root_tarball_is_the_same_image_however_it_is_compressed() {
    let tenant = Tenant::new().await;
    let plain = tenant.get_image("busybox").await.unwrap();
    assert_eq!(plain.digest, digest(&busybox()));
    for program in ["gzip", "zstd", "xz"] {
        let image = tenant.import(program, compress(program, &busybox())).await.unwrap();
        assert_eq!((&image.digest, image.size_bytes), (&plain.digest, plain.size_bytes));
        tenant.boot(program).await;
        assert_eq!(tenant.sh(program, "id -u agent").await, "1000");
    }
}

#[tokio::test]
async fn layers_and_whiteouts_apply_in_order_as_under_docker() {
    let lower = Tar::new()
        .file("app/kept", "old")
        .file("app/replaced", "old")
        .file("app/removed", "old")
        .file("app/tree/below", "old")
        .file("app/opaque/hidden", "old")
        .link(EntryType::Symlink, "alias", "/app");
    let upper = Tar::new()
        .file("app/replaced", "new")
        .file("app/.wh.removed", "")
        .file("app/.wh.tree", "")
        .file("app/opaque/fresh", "new")
        .file("app/opaque/.wh..wh..opq", "")
        .link(EntryType::Link, "app/twin", "app/kept")
        .entry("alias/owned", b"new", |header| {
            header.set_uid(1000);
            header.set_mode(0o4750);
        });
    let layered = Layered::new(json!({}), vec![busybox(), lower.finish(), upper.finish()]);
    let tenant = Tenant::new().await;
    for (id, archive) in [
        ("saved", layered.docker_save()),
        ("saved-gzip", compress("gzip", &layered.docker_save())),
        ("oci", layered.oci()),
    ] {
        assert_eq!(tenant.import(id, archive).await.unwrap().digest, digest(&layered.config));
        tenant.boot(id).await;
        let files =
            tenant.sh(id, "cd /app; grep -r . * | sort | xargs; ls -A . opaque | xargs").await;
        assert_eq!(
            files,
            "kept:old opaque/fresh:new owned:new replaced:new twin:old\n\
             .: kept opaque owned replaced twin opaque: fresh"
        );
        assert_eq!(tenant.sh(id, "stat -c '%u %a' /app/owned").await, "1000 4750");
        assert_eq!(tenant.sh(id, "echo -n er >>/app/kept; cat /app/twin").await, "older");
    }
}

#[tokio::test]
async fn deleting_an_image_leaves_its_sandboxes_and_snapshots_whole() {
    let tenant = Tenant::new().await;
    tenant.sandbox("main").await;
    tenant.create_snapshot("main", "base", <_>::default()).await.unwrap();
    tenant.delete_image("busybox").await.unwrap();
    refused(tenant.try_sandbox("late", <_>::default()).await, Reason::NotFound, "busybox");
    // Another image takes the name, and must not be mistaken for the old one.
    tenant.import("busybox", Tar::new().file("other", "").finish()).await.unwrap();

    tenant.stop_sandbox("main").await.unwrap();
    tenant.start_sandbox("main").await.unwrap();
    tenant.fork_sandbox("base", "child", 0, <_>::default()).await.unwrap();
    for sandbox in ["main", "child"] {
        assert_eq!(tenant.sh(sandbox, "test ! -e /other && id -u agent").await, "1000");
    }
}
