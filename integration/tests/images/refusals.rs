use berth_api::snapshot::v1::ImportImageRequest;
use berth_client::{Fault, Reason};
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use serde_json::json;
use tar::EntryType;

use super::fixture::{Layered, Tar, compress};
use crate::harness::{Tenant, busybox, refused};

/// Each archive is refused, and leaves no image and a name that is free.
async fn all_are_refused(reason: Reason, archives: &[(Bytes, &str)]) {
    let tenant = Tenant::new().await;
    for (archive, cause) in archives {
        refused(tenant.import("bad", archive.clone()).await, reason, cause);
    }
    nothing_is_left(&tenant).await;
}

async fn nothing_is_left(tenant: &Tenant) {
    let images: Vec<_> = tenant.list_images(<_>::default()).try_collect().await.unwrap();
    let uids = Vec::from_iter(images.into_iter().map(|image| image.uid));
    assert_eq!(uids, [tenant.get_image("busybox").await.unwrap().uid]);
    tenant.import("bad", Tar::new().file("fine", "").finish()).await.unwrap();
}

fn half(archive: Bytes) -> Bytes {
    archive.slice(..archive.len() / 2)
}

fn flipped(archive: Bytes, place: impl Fn(usize) -> usize) -> Bytes {
    let mut bytes = archive.to_vec();
    bytes[place(archive.len())] ^= 1;
    bytes.into()
}

#[tokio::test]
async fn a_cut_archive_makes_no_image() {
    let small = Tar::new().file("a", "").file("b", "").finish();
    let mut archives = vec![
        (half(busybox()), "cut short"),
        (small.slice(..512), "cut short"),
        (half(Layered::of_agent().oci()), "cut short"),
    ];
    archives
        .extend(["gzip", "zstd", "xz"].map(|tool| (half(compress(tool, &busybox())), "cut short")));
    all_are_refused(Reason::BadArchive, &archives).await;
}

#[tokio::test]
async fn a_corrupt_archive_makes_no_image() {
    let mut forged = Layered::of_agent();
    forged.layers[0] = flipped(busybox(), |length| length / 2);
    let archives = [
        (Bytes::new(), "empty"),
        ("<html>Not found</html>".repeat(100).into(), "tar"),
        // The checksum that follows the last entry.
        (flipped(compress("gzip", &busybox()), |length| length - 6), "gzip"),
        (forged.docker_save(), "sha256:"),
        (forged.oci(), "sha256:"),
    ];
    all_are_refused(Reason::BadArchive, &archives).await;
}

#[tokio::test]
async fn an_entry_that_points_outside_the_root_makes_no_image() {
    let climbing = Tar::new().file("etc/../../escaped", "").finish();
    let archives = [
        (climbing.clone(), "escaped"),
        (Layered::new(json!({}), vec![climbing]).docker_save(), "escaped"),
        (Tar::new().link(EntryType::Link, "twin", "../outside").finish(), "outside"),
    ];
    all_are_refused(Reason::UnsafeArchive, &archives).await;
}

#[tokio::test]
async fn a_link_in_an_image_never_leads_to_the_host() {
    let outside = tempfile::tempdir_in("/var/tmp").unwrap();
    let path = outside.path().to_str().unwrap();
    let layer = Tar::new()
        .file(&format!(".{path}/first"), "")
        .link(EntryType::Symlink, "door", path)
        .file("door/second", "");
    let tenant = Tenant::new().await;
    let image = Layered::new(json!({}), vec![busybox(), layer.finish()]);
    tenant.import("linked", image.oci()).await.unwrap();
    tenant.boot("linked").await;
    assert_eq!(tenant.sh("linked", &format!("ls {path}")).await, "first\nsecond");
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn an_archive_past_the_limits_makes_no_image() {
    let layers = (0..257).map(|n| Tar::new().file(&n.to_string(), "").finish()).collect();
    let huge = Tar::new().entry("huge", b"", |header| header.set_size(65 << 30)).finish();
    let archives = [
        (Layered::new(json!({}), layers).docker_save(), "256 layers"),
        (Layered::new(json!({}), vec![huge]).oci(), "bytes unpacked"),
    ];
    all_are_refused(Reason::LimitExceeded, &archives).await;
}

#[tokio::test]
async fn an_upload_without_finish_makes_no_image() {
    let tenant = Tenant::new().await;
    let data = Tar::new().file("whole", "").finish();
    let request = ImportImageRequest { image_id: "bad".into(), data, ..<_>::default() };
    let reply = tenant.raw().images().import_image(stream::iter([request])).await;
    refused(reply.map_err(Fault::from), Reason::UploadCut, "finish");
    nothing_is_left(&tenant).await;
}
