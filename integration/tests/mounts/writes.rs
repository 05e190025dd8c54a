//! Writable mounts.

use berth_api::Reason;
use berth_client::{Command, MountDriver, command};

use super::{Owner, Store, for_each_driver};
use crate::harness::{Shell, eventually, eventually_none, refused};

/// Each is a column of the manual's table: what is done to `NAME/file`, which has `old`, and then a
/// script and what it gives if that worked.
const OPERATIONS: [(&str, &str, &str, &str); 7] = [
    ("rename", "mv file moved", "ls; cat moved", "moved\nold"),
    ("directory", "mv a b", "ls; cat b/file", "b\nfile\nold"),
    ("append", "printf er >> file", "cat file", "older"),
    ("truncate", "truncate -s 1 file", "cat file", "o"),
    ("permissions", "chmod 600 file", "stat -c %a file", "600"),
    ("symlink", "ln -s file link", "readlink link", "file"),
    ("link", "ln file link", "cat link", "old"),
];

for_each_driver!(the_manual_says_what_each_operation_does:
    s3fs = S3fs, gcsfuse = Gcsfuse; slow rclone = Rclone);
async fn the_manual_says_what_each_operation_does(driver: MountDriver) {
    let owner = Owner::for_driver(driver).await;
    for (name, ..) in OPERATIONS {
        owner.put(&format!("{name}/file"), "old").await;
    }
    owner.put("directory/a/file", "old").await;
    owner.mounted(owner.writable(driver)).await;
    let mut errors = Vec::new();
    for (name, change, ..) in OPERATIONS {
        errors.push(owner.said("box", &format!("cd /data/{name}; {change}")).await);
    }
    // A second driver shows what is in the bucket, and not what the first has cached.
    owner.delete_sandbox("box", true).await.unwrap();
    owner.create_mount("again", owner.live(driver)).await.unwrap();
    owner.attach("box", "again", "").await.unwrap();
    let mut row = format!("| {driver} |");
    for ((name, _, look, expected), error) in OPERATIONS.into_iter().zip(errors) {
        let worked = owner.said("box", &format!("cd /data/{name}; {look}")).await == expected;
        if !worked {
            assert_eq!(
                owner.get(&format!("{name}/file")).await.as_deref(),
                Some("old"),
                "{name} lost data"
            );
        }
        row += &match error.rsplit(": ").next().unwrap() {
            "" if worked => " works |".into(),
            "" => " ignored |".into(),
            error => format!(" {error} |"),
        };
    }
    assert!(include_str!("../../../docs/mounts.md").contains(&row), "{row}");
}

for_each_driver!(a_result_is_stored_though_its_sandbox_is_deleted_at_once);
async fn a_result_is_stored_though_its_sandbox_is_deleted_at_once(driver: MountDriver) {
    let owner = Owner::for_driver(driver).await;
    owner.mounted(owner.writable(driver)).await;
    owner.sh("box", "echo early > /data/early").await;
    eventually("a closed file is stored", async || {
        owner.get("early").await.as_deref() == Some("early\n")
    })
    .await;
    // Large enough for several parts, except where the emulator cannot take those.
    let megabytes = if driver == MountDriver::Gcsfuse { 3 } else { 30 };
    let script = format!(
        "cd /data; mkdir out; head -c {megabytes}000000 /dev/zero > out/large; echo done > out/result"
    );
    let outcome = owner
        .run("box", Command { user: "agent".into(), ..command(["sh", "-ec", &script]) })
        .await
        .unwrap();
    assert_eq!(outcome.exit.code, 0, "{}", String::from_utf8_lossy(&outcome.stderr));
    Shell::start(&owner, "box", "exec 7> /data/open; echo unclosed >&7").await;
    owner.delete_sandbox("box", true).await.unwrap();

    assert_eq!(owner.get("out/result").await.as_deref(), Some("done\n"));
    assert_eq!(owner.get("out/large").await.unwrap().len(), megabytes * 1_000_000);
    assert_eq!(owner.get("open").await.as_deref(), Some("unclosed\n"));
}

for_each_driver!(a_deletion_names_the_write_that_is_not_stored:
    rclone = Rclone; slow s3fs = S3fs);
async fn a_deletion_names_the_write_that_is_not_stored(driver: MountDriver) {
    let mut store = Store::start();
    let owner = Owner::with_store(&store).await;
    owner.mounted(owner.writable(driver)).await;
    let shell = Shell::start(&owner, "box", "exec 7> /data/result; echo done >&7").await;
    store.minio.change_key().unwrap();
    shell.ask("exec 7>&-").await;

    let fault =
        refused(owner.delete_sandbox("box", true).await, Reason::WriteNotStored, "\"result\"");
    assert!(fault.message.contains("denied access"), "{fault}");
    refused(owner.get_sandbox("box").await, Reason::NotFound, "box");

    // A later sandbox is not blamed for it, and rclone still has it to send.
    owner.set_key(&store.minio.credential()).await;
    eventually("a new sandbox starts", async || owner.attach("later", "data", "").await.is_ok())
        .await;
    if driver == MountDriver::Rclone {
        let objects = berth_minio::Objects::open(
            &owner.objects.source.address,
            &store.minio.endpoint(),
            &store.minio.credential(),
        );
        let (objects, key) = (objects.unwrap(), format!("{}/result", super::PREFIX));
        eventually("it is stored", async || objects.get(&key).await.unwrap().is_some()).await;
    }
    owner.delete_sandbox("later", true).await.unwrap();
}

#[tokio::test]
async fn a_lost_append_is_reported_long_after_its_driver_has_gone() {
    let mut store = Store::start();
    let owner = Owner::with_store(&store).await;
    owner.put("a", "read when it is mounted").await;
    owner.put("log", "old").await;
    owner.mounted(owner.writable(MountDriver::Unspecified)).await;
    let shell = Shell::start(&owner, "box", "exec 7>> /data/log; echo new >&7").await;
    store.minio.change_key().unwrap();
    shell.ask("exec 7>&-").await;
    owner.pause_sandbox("box").await.unwrap();
    eventually_none("its driver ends", || owner.servers()).await;
    refused(owner.stop_sandbox("box").await, Reason::WriteNotStored, "\"log\"");
    assert!(
        owner.get_sandbox("box").await.unwrap().last_ending.unwrap().message.contains("\"log\"")
    );
    owner.delete_sandbox("box", true).await.unwrap();
}
