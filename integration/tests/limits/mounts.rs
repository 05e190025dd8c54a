//! How many data mounts and pins there may be.

use berth_api::mount::v1::mount::Pinning::Versions;
use berth_client::{
    Reason::{InvalidArgument, LimitExceeded},
    Sandbox, SandboxMount,
};

use super::{Capped, copy_row, ends_at};
use crate::{harness::refused, mounts::Owner};

#[tokio::test]
#[ignore = "slow: it starts a mesh of its own"]
async fn mounts_and_their_pins_end_at_a_thousand() {
    let owner = Owner::alone().await;
    let _cap = Capped::on(&owner.mesh).await;
    let make = async |id: &str| owner.create_mount(id, owner.pinned(Versions)).await;
    let repin = async |text: &str| {
        owner.put("file", text).await;
        owner.repin_mount("first").await
    };
    owner.put("file", "first").await;
    make("first").await.unwrap();

    let changed =
        "'digest', 'sha256:' || encode(sha256(int4send(n)), 'hex'), 'create_time', 'epoch'";
    copy_row(&owner.mesh, "data_mount.pins", "true", 998, changed).await;
    repin("last").await.unwrap();
    refused(repin("past").await, LimitExceeded, "pins are at most 1000");
    assert_eq!(owner.list_pins("first").await.unwrap().len(), 1000);

    let changed = "'uid', gen_random_uuid(), 'id', 'twin-' || n";
    copy_row(&owner.mesh, "data_mount.mounts", "true", 998, changed).await;
    make("last").await.unwrap();
    refused(make("past").await, LimitExceeded, "mounts are at most 1000");
    owner.delete_mount("last").await.unwrap();
    make("past").await.unwrap();
}

#[tokio::test]
#[ignore = "slow: it has a mesh of its own, and serves sixteen mounts"]
async fn a_sandbox_has_sixteen_mounts_at_paths_of_1024_bytes() {
    let owner = Owner::alone().await;
    let _cap = Capped::on(&owner.mesh).await;
    owner.put("file", "x").await;
    for number in 0..=16 {
        owner.create_mount(&format!("data-{number}"), owner.pinned(Versions)).await.unwrap();
    }
    let attach = async |id: String, paths: Vec<String>| {
        let mounts = Vec::from_iter(paths.iter().enumerate().map(|(number, path)| SandboxMount {
            mount: format!("data-{number}"),
            path: path.clone(),
            ..Default::default()
        }));
        let made = owner.try_sandbox(&id, Sandbox { mounts, ..Default::default() }).await?;
        let read = format!("cat {}/file", paths.join("/file "));
        assert_eq!(owner.sh(&id, &read).await, "x".repeat(paths.len()));
        Ok(made)
    };
    let many = async |count: usize| {
        attach(format!("many-{count}"), (0..count).map(|n| format!("/data/{n}")).collect()).await
    };
    ends_at(16, InvalidArgument, "the limit is 16", many).await;
    let long = async |bytes: usize| {
        let path = (0..bytes).map(|at| if at % 200 == 0 { '/' } else { 'x' }).collect();
        attach(format!("long-{bytes}"), vec![path]).await
    };
    ends_at(1024, InvalidArgument, "1024 bytes", long).await;
}
