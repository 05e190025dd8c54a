use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    time::{Duration, SystemTime},
};

use futures::future::try_join_all;
use tempfile::TempDir;

use super::{SmallDisk, assert_is, every_call_fails, fills_and_recovers, keys, suite};
use crate::{Directory, Error, LARGEST_OBJECT, Store, directory::STAGING};

#[tokio::test]
async fn passes_the_suite() {
    let parent = TempDir::new().unwrap();
    let root = parent.path().join("store");
    suite::all(&Directory::new(&root)).await;
    assert_eq!(fs::read_dir(&parent).unwrap().count(), 1, "a key escaped");
    assert_eq!(fs::read_dir(root.join(STAGING)).unwrap().count(), 0);
    assert!(!root.join("page").exists(), "an empty directory was left");
    assert_eq!(fs::metadata(&root).unwrap().permissions().mode() & 0o077, 0);
}

#[tokio::test]
async fn what_a_crash_left_is_never_listed_and_is_removed_once_stale() {
    let root = TempDir::new().unwrap();
    let [stale, fresh] = ["stale", "fresh"].map(|name| root.path().join(STAGING).join(name));
    fs::create_dir(root.path().join(STAGING)).unwrap();
    let yesterday = SystemTime::now() - Duration::from_hours(24);
    File::create(&stale).unwrap().set_modified(yesterday).unwrap();
    File::create(&fresh).unwrap();

    let store = Directory::new(root.path());
    assert_eq!(keys(&store, "").await.unwrap(), [""; 0]);
    store.put("key", "data".into()).await.unwrap();
    assert_eq!((stale.exists(), fresh.exists()), (false, true));
}

#[tokio::test]
async fn a_root_that_is_gone_is_unavailable_until_it_returns() {
    let parent = TempDir::new().unwrap();
    let [root, away] = ["store", "away"].map(|name| parent.path().join(name));
    let store = Directory::new(&root);
    store.put("key", "kept".into()).await.unwrap();
    fs::rename(&root, &away).unwrap();
    every_call_fails(&store, Error::Unavailable, root.to_str().unwrap()).await;
    assert!(!root.exists());
    fs::rename(&away, &root).unwrap();
    assert_eq!(store.get("key").await.unwrap(), "kept");
}

#[tokio::test]
async fn a_full_disk_is_named_and_leaves_no_part() {
    let disk = SmallDisk::new(1);
    fills_and_recovers(&Directory::new(disk.path()), &disk).await;
}

#[tokio::test]
async fn writes_succeed_while_deletions_remove_their_directories() {
    let disk = SmallDisk::new(1);
    let store = Directory::new(disk.path());
    let churn = async |worker| {
        let key = format!("a/b/c/{worker}");
        for _ in 0..200 {
            assert!(store.create(&key, "data".into()).await?);
            assert!(keys(&store, "a/").await?.contains(&key));
            store.delete(&key).await?;
        }
        Ok::<_, Error>(())
    };
    try_join_all((0..4).map(churn)).await.unwrap();
}

#[tokio::test]
async fn what_does_not_fit_the_layout_is_refused() {
    let root = TempDir::new().unwrap();
    let store = Directory::new(root.path());
    store.put("a/b", "data".into()).await.unwrap();
    for key in ["a", "a/b/c"] {
        assert_is(&store.put(key, "data".into()).await.unwrap_err(), Error::Invalid);
        assert_is(&store.create(key, "data".into()).await.unwrap_err(), Error::Invalid);
    }
    File::create(root.path().join("huge")).unwrap().set_len(LARGEST_OBJECT + 1).unwrap();
    assert_is(&store.get("huge").await.unwrap_err(), Error::Invalid);
}
