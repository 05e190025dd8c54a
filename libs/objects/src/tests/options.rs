//! Opening stores as a service does. Cases that need variables run in a child process.

use std::{env, sync::Arc};

use axum::{Json, Router, routing::get};
use berth_minio::Minio;
use clap::Parser;
use serde_json::json;
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command};

use super::{PATIENT, assert_is, gcs_server::Server, keys};
use crate::{Error, Options, Result, Store};

const CHILD: &str = "BERTH_TEST_CHILD";

#[derive(Parser)]
struct Program {
    #[command(flatten)]
    store: Options,
}

async fn open(store: &str, endpoint: &str) -> Result<Option<Arc<dyn Store>>> {
    let options = Options {
        object_store: Some(store.into()),
        object_store_endpoint: Some(endpoint.into()),
        object_store_timeout: PATIENT,
    };
    options.open().await
}

/// In a child, writes to the store that the variables name, and says that the test is done.
async fn is_child() -> bool {
    if env::var_os(CHILD).is_some() {
        let store = Program::parse_from(["test"]).store.open().await.unwrap().unwrap();
        store.put("key", "data".into()).await.unwrap();
        assert_eq!(keys(&*store, "").await.unwrap(), ["key"]);
        println!("wrote to {store:?}");
    }
    env::var_os(CHILD).is_some()
}

/// Runs the calling test again with only these variables, and gives all that it said.
async fn child(variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let output = command.env_clear().env(CHILD, "1").envs(variables.iter().copied()).output();
    let output = output.await.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[track_caller]
fn assert_says(said: String, expected: &str) {
    assert!(said.contains(expected), "{said}");
}

#[tokio::test]
async fn a_path_and_a_file_url_name_the_same_directory() {
    let parent = TempDir::new().unwrap();
    let parent = parent.path().display();
    let store = open(&format!("{parent}/a b"), "").await.unwrap().unwrap();
    store.put("key", "data".into()).await.unwrap();
    let store = open(&format!("file://{parent}/a%20b/"), "").await.unwrap().unwrap();
    assert_eq!(store.get("key").await.unwrap(), "data");
    store.delete("key").await.unwrap();
    assert_eq!(keys(&*store, "").await.unwrap(), [""; 0]);
    assert!(open("", "").await.unwrap().is_none());
}

#[tokio::test]
async fn bad_settings_are_refused_without_being_repeated() {
    let stores =
        ["ftp://secret", "file://secret/path", "s3://", "s3://me:secret@b", "gs://b/../secret"];
    let endpoints = ["secret:9000", "http://me:secret@127.0.0.1", "http://127.0.0.1/?secret"];
    let stores = stores.into_iter().map(|store| (store, "http://127.0.0.1:1"));
    for (store, endpoint) in stores.chain(endpoints.map(|endpoint| ("s3://bucket", endpoint))) {
        let error = open(store, endpoint).await.unwrap_err();
        assert_is(&error, Error::Invalid);
        assert!(!error.to_string().contains("secret"), "{error}");
    }
}

#[tokio::test]
async fn minio_is_reached_by_variables() {
    if is_child().await {
        return;
    }
    let directory = TempDir::new().unwrap();
    let minio = Minio::start(&directory).unwrap();
    let given = minio.variables();
    let mut variables = Vec::from_iter(given.iter().map(|(name, value)| (&**name, &**value)));
    assert_says(child(&variables).await, "wrote to s3://berth/\n");
    variables.push(("BERTH_OBJECT_STORE", "s3://berth/some/prefix/"));
    assert_says(child(&variables).await, "wrote to s3://berth/some/prefix/\n");
}

#[tokio::test]
async fn gcs_uses_only_the_credentials_that_it_is_given() {
    if is_child().await {
        return;
    }
    // A stand-in for both a metadata server and the token endpoint of a credentials file.
    let token =
        || async { Json(json!({"access_token": "t", "token_type": "Bearer", "expires_in": 3600})) };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let issuer = listener.local_addr().unwrap().to_string();
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(get(token).post(token))).into_future(),
    );
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("credentials.json");
    let user = json!({
        "type": "authorized_user", "client_id": "id", "client_secret": "secret",
        "refresh_token": "refresh", "token_uri": format!("http://{issuer}/token"),
    });
    std::fs::write(&file, user.to_string()).unwrap();

    let server = Server::start().await;
    let endpoint = format!("http://{}/", server.address);
    let store = ("BERTH_OBJECT_STORE", "gs://berth/prefix");
    let with = async |more| child(&[store, ("BERTH_OBJECT_STORE_ENDPOINT", &endpoint), more]).await;
    let file_variable = "GOOGLE_APPLICATION_CREDENTIALS";
    assert_says(with((file_variable, "")).await, "wrote to gs://berth/prefix/");
    server.bucket.lock().unwrap().token = Some("t");
    assert_says(with((file_variable, "")).await, "Denied");
    assert_says(with((file_variable, file.to_str().unwrap())).await, "wrote to");
    assert_says(with((file_variable, "/no/such/file")).await, "Invalid");
    assert_says(with(("GCE_METADATA_HOST", &issuer)).await, "wrote to");
}
