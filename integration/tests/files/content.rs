use berth_api::file::v1::WriteFileRequest;
use berth_client::{Fault, Reason, Resources, Sandbox, Source, Volume};
use futures::{StreamExt, TryStreamExt, stream};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::fails_with;
use crate::{
    exec::{MIB, random, with_box},
    harness::{Mesh, NO_TIMER, Tenant, eventually, refused},
    images::fixture::Layered,
};

#[tokio::test]
async fn two_hundred_mib_go_in_and_out_exactly_in_flat_memory() {
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER])).await;
    let resources = Some(Resources { memory_bytes: 128 << 20, ..<_>::default() });
    tenant.try_sandbox("box", Sandbox { resources, ..<_>::default() }).await.unwrap();
    let peaks = || ["gateway", "host-1"].map(|name| tenant.mesh.peak_memory(name));
    let (files, data, before) = (tenant.files("box"), random(200 * MIB), peaks());

    let written = files.write("big", Source::bytes(data.clone()), None).await.unwrap();
    assert_eq!(written.size_bytes, data.len() as u64);
    let add = async |hash: Sha256, chunk| Ok(hash.chain_update(chunk));
    let read = files.read("big").await.unwrap().try_fold(Sha256::new(), add).await.unwrap();
    assert_eq!(read.finalize(), Sha256::digest(&data));
    for (before, after) in before.into_iter().zip(peaks()) {
        assert!(after - before < 32 << 20, "the peak rose from {before} to {after}");
    }
}

#[tokio::test]
async fn a_read_takes_a_range_and_sees_what_a_command_wrote() {
    let tenant = with_box().await;
    let files = tenant.files("box");
    tenant.sh("box", "printf 0123456789 >/tmp/digits; ln -s /tmp/digits link").await;
    for (offset, limit, expected) in
        [(0, 0, "0123456789"), (2, 3, "234"), (8, 9, "89"), (99, 0, "")]
    {
        let chunks = files.read_range("link", offset, limit).await.unwrap();
        assert_eq!(chunks.map_ok(Vec::from).try_concat().await.unwrap(), expected.as_bytes());
    }
    refused(files.read_to_vec("missing").await, Reason::FileNotFound, "/workspace/missing");
    refused(files.read_to_vec("a\0b").await, Reason::InvalidArgument, "path");
    fails_with(files.read_to_vec("/tmp").await, Errno::ISDIR);
    fails_with(files.write("/tmp", Source::bytes(""), None).await, Errno::ISDIR);
}

#[tokio::test]
async fn an_upload_belongs_to_the_images_user_and_an_overwrite_keeps_the_mode() {
    let tenant = Tenant::new().await;
    tenant.import("agent", Layered::of_agent().oci()).await.unwrap();
    tenant.boot("agent").await;
    let files = tenant.files("agent");
    files.write("new/plain", Source::bytes(""), None).await.unwrap();
    files.write("new/run", Source::bytes("#!/bin/sh\necho old"), Some(0o750)).await.unwrap();
    files.write("new/run", Source::bytes("#!/bin/sh\necho new"), None).await.unwrap();
    files.make_directory("made", None).await.unwrap();
    files.write_tree("copy", Source::stream(files.read_tree("new").await.unwrap())).await.unwrap();

    let found = tenant.sh("agent", "new/run; stat -c '%n %U:%G %a' * */*").await;
    let expected = [
        "new",
        "copy agent:agent 755",
        "made agent:agent 755",
        "new agent:agent 755",
        "copy/plain agent:agent 644",
        "copy/run agent:agent 750",
        "new/plain agent:agent 644",
        "new/run agent:agent 750",
    ];
    assert_eq!(found, expected.join("\n"));
}

#[tokio::test]
async fn a_write_through_a_link_replaces_what_it_points_to() {
    let tenant = with_box().await;
    tenant.sh("box", "echo old >real; ln -s real link").await;
    tenant.files("box").write("link", Source::bytes("new"), None).await.unwrap();
    assert_eq!(tenant.sh("box", "readlink link; cat real").await, "real\nnew");
}

#[tokio::test]
async fn an_overwrite_that_is_cut_halfway_leaves_the_old_content() {
    let tenant = with_box().await;
    tenant.sh("box", "echo old >note").await;
    let (sandbox, path) = ("box".into(), "note".into());
    let half = WriteFileRequest { sandbox, path, data: random(MIB), ..<_>::default() };
    let state = async || tenant.sh("box", "ls -A; cat note").await;

    let unfinished = tenant.raw().files().write_file(stream::iter([half.clone()])).await;
    refused(unfinished.map_err(Fault::from), Reason::UploadCut, "finish");
    assert_eq!(state().await, "note\nold");

    // This time the client goes away, once its half has reached the sandbox.
    let (sender, messages) = futures::channel::mpsc::unbounded();
    let mut files = tenant.raw().files();
    tokio::select! {
        reply = files.write_file(stream::iter([half]).chain(messages)) => panic!("{reply:?}"),
        () = eventually("half has arrived", async || state().await != "note\nold") => {}
    }
    assert_eq!(tenant.sh("box", "cat note").await, "old");
    drop(sender);
    eventually("the half is discarded", async || state().await == "note\nold").await;
}

#[tokio::test]
async fn an_overwrite_that_does_not_fit_says_so_and_leaves_the_old_content() {
    let tenant = Tenant::new().await;
    let volume = Volume { size_bytes: 32 << 20, ..<_>::default() };
    tenant.create_volume("small", volume).await.unwrap();
    tenant.try_sandbox("box", Sandbox { volume: "small".into(), ..<_>::default() }).await.unwrap();
    tenant.sh("box", "echo old >note").await;
    let written = tenant.files("box").write("note", Source::bytes(random(64 * MIB)), None).await;
    refused(written, Reason::NoSpace, "note");
    assert_eq!(tenant.sh("box", "ls -A; cat note").await, "note\nold");
}
