//! S3 Files, with a stand-in for Amazon's helper that mounts a local directory. The real one is never run.

use std::{fs, os::unix::fs::PermissionsExt};

use berth_api::{Reason, mount::v1::Source};
use berth_client::{Client, Mount, MountDriver, Sandbox, SandboxMount};
use tempfile::TempDir;

use super::drivers::assert_reads_and_refuses_writes;
use crate::harness::{Mesh, Tenant, eventually, names, refused};

const HELPER: &str = r#"#!/bin/sh
home=$(dirname "$0")
echo "$1 $3 $4" >> "$home/calls"
[ -d "$home/files${1#*:}" ] || { echo "mount.nfs4: no such directory" >&2; exit 32; }
exec mount -o "bind,${4%%,*}" "$home/files${1#*:}" "$2"
"#;

#[tokio::test]
async fn it_mounts_as_the_host_only_what_an_operator_grants() {
    let home = TempDir::new().unwrap();
    let (helper, files) = (home.path().join("stand-in"), home.path().join("files"));
    fs::write(&helper, HELPER).unwrap();
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir_all(files.join("a/x/y")).unwrap();
    fs::write(files.join("a/x/y/z.txt"), "deep").unwrap();
    let mesh = Mesh::with(&[
        ("BERTH_S3FILES_HELPER", helper.to_str().unwrap()),
        ("BERTH_MOUNT_HOST_IDENTITY", "granted s3://data/sets fs-1 fsap-2"),
        ("BERTH_MOUNT_LINGER", "1s"),
    ]);
    let at = |address: &str, driver: MountDriver| Mount {
        source: Some(Source { address: address.into(), ..Default::default() }),
        driver: driver.into(),
        ..Default::default()
    };
    let stranger = Tenant::on(&mesh).await;
    refused(
        stranger.create_mount("data", at("s3://data/sets/a", MountDriver::S3files)).await,
        Reason::NotConfigured,
        "operator",
    );
    let owner = Tenant::named(&mesh, "granted", <_>::default()).await;
    let create = async |client: &Client, address| {
        client.create_mount("data", at(address, MountDriver::S3files)).await
    };
    refused(create(&owner, "s3://data/other").await, Reason::NotConfigured, "operator");
    assert!(!home.path().join("calls").exists());
    refused(
        create(&owner, "s3://data/sets/missing").await,
        Reason::MountFailed,
        "no such directory",
    );

    create(&owner, "s3://data/sets/a").await.unwrap();
    owner
        .create_mount("out", Mount { writable: true, ..at("s3://data/sets", MountDriver::S3files) })
        .await
        .unwrap();
    let mount = |name: &str| SandboxMount {
        mount: name.into(),
        path: format!("/{name}"),
        ..Default::default()
    };
    owner
        .try_sandbox(
            "box",
            Sandbox { mounts: vec![mount("data"), mount("out")], ..Default::default() },
        )
        .await
        .unwrap();
    assert_reads_and_refuses_writes(&owner).await;
    owner.sh("box", "echo done > /out/result").await;
    let calls = fs::read_to_string(home.path().join("calls")).unwrap();
    for call in ["fs-1:/a -o ro", "fs-1:/ -o rw"] {
        assert!(
            calls.contains(&format!("{call},nosuid,nodev,actimeo=60,accesspoint=fsap-2\n")),
            "{calls}"
        );
    }

    owner.delete_sandbox("box", true).await.unwrap();
    eventually("it is unmounted", async || names(&mesh.host_directory().join("mounts")).is_empty())
        .await;
    assert_eq!(names(&files), ["a", "result"]);
}
