//! `suite` is what every back end must pass, and `faults` what S3 and GCS must survive.

mod directory;
mod faults;
mod gcs;
mod gcs_server;
mod minio;
mod options;
mod proxy;
mod suite;

use std::{path::Path, process::Command, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::{
    Error, Result, Store,
    remote::{Remote, Service},
};

/// For attempts that should succeed, on a busy machine too.
const PATIENT: Duration = Duration::from_secs(120);

fn remote(service: impl Service, bucket: &str, prefix: &str, timeout: Duration) -> Remote {
    Remote { service: Arc::new(service), bucket: bucket.into(), prefix: prefix.into(), timeout }
}

fn noise(length: usize) -> Bytes {
    let block = Vec::from_iter((0..length.min(65_521)).map(|_| rand::random::<u8>()));
    Bytes::from(block.repeat(length.div_ceil(block.len().max(1)))).slice(..length)
}

async fn keys(store: &dyn Store, prefix: &str) -> Result<Vec<String>> {
    let mut keys: Vec<_> = store.list(prefix).map_ok(|object| object.key).try_collect().await?;
    keys.sort();
    Ok(keys)
}

/// Makes each kind of call, all of which must fail with this kind of error, and name the store.
async fn every_call_fails(store: &dyn Store, kind: fn(String) -> Error, name: &str) -> String {
    let errors = tokio::join!(
        store.put("key", "data".into()),
        store.create("key", "data".into()),
        store.get("key"),
        store.get_range("key", 1..2),
        keys(store, ""),
        store.delete("key"),
    );
    let (a, b, c, d, e, f) = errors;
    let errors = [a.err(), b.err(), c.err(), d.err(), e.err(), f.err()].map(Option::unwrap);
    for error in &errors {
        assert_is(error, kind);
        assert!(error.to_string().contains(name), "{error}");
    }
    format!("{errors:?}")
}

#[track_caller]
fn assert_is(error: &Error, kind: fn(String) -> Error) {
    let expected = kind(String::new());
    assert!(std::mem::discriminant(error) == std::mem::discriminant(&expected), "{error:?}");
}

/// Writes until the store's disk is full, then makes it larger.
async fn fills_and_recovers(store: &dyn Store, disk: &SmallDisk) {
    let size = 100_000;
    let mut written = Vec::new();
    let error = loop {
        let key = format!("fill/{:03}", written.len());
        match store.put(&key, noise(size)).await {
            Ok(()) => written.push(key),
            Err(error) => break error,
        }
        assert!(written.len() < 100, "it never fills");
    };
    assert_is(&error, Error::Full);
    // MinIO has the right code only for objects small enough to keep with their metadata.
    let error = store.put("fill/large", noise(1 << 20)).await.unwrap_err();
    assert!(error.to_string().contains("is full"), "{error}");
    assert_eq!(keys(store, "").await.unwrap(), written, "part of an object was left");
    assert_eq!(store.get(&written[0]).await.unwrap().len(), size);
    let grown = Command::new("mount").args(["-o", "remount,size=32m"]).arg(disk.path()).status();
    assert!(grown.unwrap().success());
    store.put("fill/large", noise(1 << 20)).await.unwrap();
}

/// A file system in memory.
struct SmallDisk(TempDir);

impl SmallDisk {
    fn new(mib: u32) -> Self {
        let directory = TempDir::new().unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={mib}m"), "tmpfs"]).arg(directory.path());
        assert!(mount.status().unwrap().success(), "mounting needs root");
        Self(directory)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(self.path()).status().ok();
    }
}
