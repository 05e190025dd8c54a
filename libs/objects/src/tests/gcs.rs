//! GCS, against a test server and, for what it can do, an emulator that others wrote.

use std::{net::SocketAddr, process::Stdio, time::Duration};

use google_cloud_auth::credentials::anonymous;
use tempfile::TempDir;
use tokio::{
    net::{TcpSocket, TcpStream},
    process::Command,
};

use super::{
    PATIENT, assert_is, every_call_fails,
    faults::Rig,
    gcs_server::{BUCKET, Server},
    keys,
    proxy::{Fault, Proxy},
    remote, suite,
};
use crate::{Error, Store, gcs::Gcs, remote::Remote};

async fn open(address: SocketAddr, bucket: &str) -> Remote {
    let (nobody, endpoint) = (anonymous::Builder::new().build(), format!("http://{address}"));
    let gcs = Gcs::new(nobody, bucket, Some(&endpoint)).await.unwrap();
    remote(gcs, &format!("gs://{bucket}/"), "", PATIENT)
}

#[tokio::test]
async fn passes_the_suite_and_keeps_to_its_prefix() {
    let server = Server::start().await;
    let bucket = open(server.address, BUCKET).await;
    bucket.put("one/twofold", "another's".into()).await.unwrap();
    suite::all(&Remote { prefix: "one/two/".into(), ..bucket.clone() }).await;
    assert_eq!(bucket.get("one/two/range/digits").await.unwrap(), "0123456789");
}

#[tokio::test]
async fn survives_faults() {
    let server = Server::start().await;
    Rig::new(server.address, |address| open(address, BUCKET)).all().await;

    let store = open(server.address, BUCKET).await;
    store.put("grpc/key", "data".into()).await.unwrap();
    server.bucket.lock().unwrap().outages = 2;
    assert_eq!(keys(&store, "grpc/").await.unwrap(), ["grpc/key"]);
    server.bucket.lock().unwrap().outages = 2;
    store.delete("grpc/key").await.unwrap();
    assert_eq!(keys(&store, "grpc/").await.unwrap(), [""; 0]);

    store.put("rot", "good".into()).await.unwrap();
    server.bucket.lock().unwrap().objects.get_mut("rot").unwrap().data = "evil".into();
    assert_is(&store.get("rot").await.unwrap_err(), Error::Unavailable);
}

#[tokio::test]
async fn a_wrong_key_a_missing_bucket_and_an_outage_are_told_apart() {
    let server = Server::start().await;
    every_call_fails(&open(server.address, "absent").await, Error::Invalid, "does not exist").await;
    server.bucket.lock().unwrap().token = Some("secret");
    every_call_fails(&open(server.address, BUCKET).await, Error::Denied, "gs://berth/").await;

    let deaf = TcpSocket::new_v4().unwrap();
    deaf.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let store = open(deaf.local_addr().unwrap(), BUCKET).await;
    every_call_fails(&store, Error::Unavailable, "Connection refused").await;
}

#[tokio::test]
async fn an_emulator_understands_writes_and_reads() {
    let port = berth_sys::port::Port::any().unwrap();
    let address = port.address;
    let directory = TempDir::new().unwrap();
    let mut emulator = Command::new("gcp-storage-emulator")
        .args(["start", "--quiet", "--in-memory", "--host", "127.0.0.1"])
        .args(["--port", &address.port().to_string(), "--default-bucket", BUCKET])
        .current_dir(&directory)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("`make setup` installs gcp-storage-emulator");
    let listening = async {
        while TcpStream::connect(address).await.is_err() {
            assert!(emulator.try_wait().unwrap().is_none(), "the emulator ended");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENT, listening).await.unwrap();

    // It has no generations, and Google's client refuses a download without one.
    let proxy = Proxy::start(address, vec![Fault::AddHeader("x-goog-generation: 1"); 100]).await;
    let store = open(proxy.address, BUCKET).await;
    suite::round_trips(&store).await;
    suite::ranges(&store).await;
}
