//! Pulls from the real `docker-registry`, on loopback.

use std::{
    fs::{self, File},
    io::ErrorKind,
    net::TcpListener,
    process::Stdio,
};

use berth_client::{Fault, Image, Reason, RegistrySource};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::fixture::{Layered, MANIFEST, digest};
use crate::harness::{Mesh, Tenant, eventually, refused};

const USER: &str = "reader";
const PASSWORD: &str = "correct-horse-battery";

/// A registry that holds [`Layered::of_agent`] as `team/agent:1`.
struct Registry {
    address: String,
    manifest_digest: String,
    _server: Child,
    _directory: TempDir,
}

impl Registry {
    async fn start(with_password: bool) -> Self {
        let directory = TempDir::new().unwrap();
        let at = |name| directory.path().join(name);
        let mut config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": at("data") } },
            "http": { "addr": "127.0.0.1:0" },
        });
        if with_password {
            let users = Command::new("htpasswd").args(["-Bbn", USER, PASSWORD]).output().await;
            fs::write(at("users"), users.expect("htpasswd is installed").stdout).unwrap();
            config["auth"] = json!({ "htpasswd": { "realm": "test", "path": at("users") } });
        }
        fs::write(at("config.yml"), config.to_string()).unwrap();
        let mut server = Command::new("docker-registry");
        server.arg("serve").arg(at("config.yml")).kill_on_drop(true);
        server.stdout(Stdio::null()).stderr(File::create(at("log")).unwrap());
        let server = server.spawn().expect("docker-registry is installed");

        let address = || {
            let log = fs::read_to_string(at("log")).unwrap();
            Some(log.split_once("listening on ")?.1.split_once('"')?.0.to_owned())
        };
        eventually("the registry listens", async || address().is_some()).await;
        let address = address().unwrap();
        let manifest_digest = push(&format!("http://{address}/v2/team/agent")).await.unwrap();
        Self { address, manifest_digest, _server: server, _directory: directory }
    }

    fn reference(&self, version: &str) -> String {
        format!("{}/team/agent{version}", self.address)
    }
}

async fn push(repository: &str) -> anyhow::Result<String> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    let send = async |request: reqwest::RequestBuilder| {
        request.basic_auth(USER, Some(PASSWORD)).send().await?.error_for_status()
    };
    let (manifest, blobs) = Layered::of_agent().blobs();
    for blob in blobs {
        let upload = send(http.post(format!("{repository}/blobs/uploads/"))).await?;
        let location = upload.headers()["location"].to_str()?;
        send(http.put(location).query(&[("digest", digest(&blob))]).body(blob)).await?;
    }
    let put = http.put(format!("{repository}/manifests/1")).header("content-type", MANIFEST);
    send(put.body(manifest.clone())).await?;
    Ok(digest(&manifest))
}

async fn pull(tenant: &Tenant, id: &str, reference: &str, password: &str) -> Result<Image, Fault> {
    let username = if password.is_empty() { "" } else { USER }.into();
    let source =
        RegistrySource { reference: reference.into(), username, password: password.into() };
    tenant.pull_image(id, source, <_>::default()).await
}

#[tokio::test]
async fn an_open_registry_serves_by_tag_and_by_digest() {
    let (tenant, registry) = (Tenant::new().await, Registry::start(false).await);
    let missing = pull(&tenant, "tagged", &registry.reference(":2"), "").await;
    refused(missing, Reason::NotFound, "team/agent");
    let misspelled = pull(&tenant, "tagged", &registry.reference(":no such"), "").await;
    refused(misspelled, Reason::InvalidArgument, "no such");

    for (id, version) in [("tagged", ":1"), ("pinned", &format!("@{}", registry.manifest_digest))] {
        let image = pull(&tenant, id, &registry.reference(version), "").await.unwrap();
        assert_eq!(image.digest, digest(&Layered::of_agent().config));
    }
    tenant.boot("pinned").await;
    assert_eq!(tenant.sh("pinned", "greet; id -un").await, "hello image\nagent");
}

#[tokio::test]
async fn a_password_opens_a_registry_and_is_kept_nowhere() {
    let mesh = Mesh::private(|dev| _ = dev.env("BERTH_LOG", "debug"));
    let (tenant, registry) = (Tenant::on(&mesh).await, Registry::start(true).await);
    let reference = registry.reference(":1");
    for wrong in ["", &format!("{PASSWORD}-staple")] {
        let denied = pull(&tenant, "confidential", &reference, wrong).await;
        let fault = refused(denied, Reason::RegistryDenied, &registry.address);
        assert!(!format!("{fault:?}").contains(PASSWORD));
    }
    let script =
        r#"echo "$0" | berth image import confidential "$1" --username "$2" --password-stdin"#;
    let mut import = tenant.shell(script);
    assert!(import.args([PASSWORD, &reference, USER]).output().await.unwrap().status.success());

    // In the logs and the databases.
    let is_kept = async |text: &str| {
        let mut grep = Command::new("grep");
        grep.args(["-rqsF", "--devices=skip", "--exclude-dir=hosts", text])
            .arg(&mesh.dev.directory);
        grep.status().await.unwrap().success()
    };
    assert!(is_kept("confidential").await);
    assert!(!is_kept(PASSWORD).await);
    assert!(!is_kept("cmVhZGVyOmNvcnJlY3QtaG9yc2UtYmF0dGVyeQ").await, "as in a Basic header");
    // What one tenant unlocked stays locked for the next.
    let other = Tenant::on(&mesh).await;
    refused(pull(&other, "copy", &reference, "").await, Reason::RegistryDenied, &registry.address);
}

#[tokio::test]
async fn a_blocked_address_is_never_dialled() {
    let mesh = Mesh::private(|dev| _ = dev.env("BERTH_EGRESS_BLOCK", "127.0.0.77/32"));
    let tenant = Tenant::on(&mesh).await;
    let stand_in = TcpListener::bind("127.0.0.77:0").unwrap();
    stand_in.set_nonblocking(true).unwrap();
    let reference = format!("{}/team/agent:1", stand_in.local_addr().unwrap());
    refused(pull(&tenant, "agent", &reference, "").await, Reason::RegistryDenied, "127.0.0.77");
    assert_eq!(stand_in.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    let allowed = Registry::start(false).await;
    pull(&tenant, "agent", &allowed.reference(":1"), "").await.unwrap();
}
