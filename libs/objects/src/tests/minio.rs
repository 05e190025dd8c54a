//! S3, against a real MinIO.

use std::net::SocketAddr;

use aws_config::BehaviorVersion;
use aws_sdk_s3::config::Credentials;
use berth_minio::{ACCESS_KEY, BUCKET, Minio, REGION};
use tempfile::TempDir;

use super::{
    PATIENT, SmallDisk, assert_is, every_call_fails, faults::Rig, fills_and_recovers, keys, noise,
    proxy::Fault, remote, suite,
};
use crate::{Error, LARGEST_OBJECT, Store, remote::Remote, s3::S3};

async fn open(address: SocketAddr, bucket: &str, secret: &str) -> Remote {
    let settings = aws_config::defaults(BehaviorVersion::latest())
        .empty_test_environment()
        .region(REGION)
        .credentials_provider(Credentials::new(ACCESS_KEY, secret, None, None, "test"));
    let s3 = S3::new(settings, bucket, Some(&format!("http://{address}"))).await;
    remote(s3, &format!("s3://{bucket}/"), "", PATIENT)
}

fn start() -> (TempDir, Minio) {
    let directory = TempDir::new().unwrap();
    let minio = Minio::start(&directory).unwrap();
    (directory, minio)
}

#[tokio::test]
async fn passes_the_suite_and_keeps_to_its_prefix() {
    let (_directory, minio) = start();
    let bucket = open(minio.address(), BUCKET, minio.secret_key()).await;
    bucket.put("one/twofold", "another's".into()).await.unwrap();
    let store = Remote { prefix: "one/two/".into(), ..bucket.clone() };
    store.service.write("one/two/folder/", "".into(), true).await.unwrap();
    suite::all(&store).await;
    assert_eq!(bucket.get("one/two/range/digits").await.unwrap(), "0123456789");

    store.service.write("huge", noise(LARGEST_OBJECT as usize + 1), true).await.unwrap();
    assert_is(&bucket.get("huge").await.unwrap_err(), Error::Invalid);
    assert_is(&bucket.get_range("huge", 0..u64::MAX).await.unwrap_err(), Error::Invalid);
}

#[tokio::test]
async fn survives_faults() {
    let (_directory, minio) = start();
    let rig = Rig::new(minio.address(), |address| open(address, BUCKET, minio.secret_key()));
    rig.all().await;

    let error = |code| Fault::Answer(400, format!("<Error><Code>{code}</Code></Error>"));
    let script = vec![error("RequestTimeout"), error("XMinioAdminBucketQuotaExceeded")];
    let (store, _proxy) = rig.through(script).await;
    assert_is(&store.put("key", "data".into()).await.unwrap_err(), Error::Full);

    // This server says yes to anything, a write with a condition too.
    let (store, _proxy) = rig.through(vec![Fault::Answer(200, "x".into()); 2]).await;
    assert!(!store.create("key", "data".into()).await.unwrap());

    // Wrong answers that must not pass for a range, a missing object or a listing's end.
    let page = |token| {
        let body =
            format!("<ListBucketResult><IsTruncated>true</IsTruncated>{token}</ListBucketResult>");
        Fault::Answer(200, body)
    };
    let again = page("<NextContinuationToken>same</NextContinuationToken>");
    let whole = Fault::Answer(200, "whole".into());
    let script =
        vec![whole.clone(), whole, Fault::Answer(404, "".into()), page(""), again.clone(), again];
    let (store, proxy) = rig.through(script).await;
    assert_is(&store.get_range("key", 1..100).await.unwrap_err(), Error::Invalid);
    assert_is(&store.get_range("key", 0..2).await.unwrap_err(), Error::Invalid);
    assert_is(&store.get("key").await.unwrap_err(), Error::Invalid);
    assert_is(&keys(&store, "").await.unwrap_err(), Error::Invalid);
    assert_is(&keys(&store, "").await.unwrap_err(), Error::Invalid);
    assert_eq!(proxy.faults_left(), 0);
}

#[tokio::test]
async fn a_wrong_key_a_missing_bucket_and_an_outage_are_told_apart() {
    let (_directory, mut minio) = start();
    let store = open(minio.address(), BUCKET, "not-the-secret").await;
    let said = every_call_fails(&store, Error::Denied, "s3://berth/").await;
    assert!(!format!("{said} {store:?}").contains("not-the-secret"));

    let store = open(minio.address(), "absent", minio.secret_key()).await;
    every_call_fails(&store, Error::Invalid, "NoSuchBucket").await;

    let store = open(minio.address(), BUCKET, minio.secret_key()).await;
    store.put("key", "kept".into()).await.unwrap();
    minio.stop();
    every_call_fails(&store, Error::Unavailable, "Connection refused").await;
    minio.start_again().unwrap();
    assert_eq!(store.get("key").await.unwrap(), "kept");
}

#[tokio::test]
async fn a_full_disk_is_named_and_leaves_no_part() {
    let disk = SmallDisk::new(4);
    let minio = Minio::start(disk.path()).unwrap();
    fills_and_recovers(&open(minio.address(), BUCKET, minio.secret_key()).await, &disk).await;
}
