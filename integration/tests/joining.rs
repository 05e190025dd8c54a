//! How a machine becomes a host.

use std::{fs, path::Path};

use berth_api::{
    Fault, Reason,
    mesh::v1::{RenewCertificateRequest, policy_mesh_service_client::PolicyMeshServiceClient},
    scheduler::v1::host::State,
};
use berth_client::Client;
use berth_dev::{Applicant, Member};
use tempfile::TempDir;

use crate::harness::{Mesh, Tenant, eventually, refused, seconds};

#[tokio::test]
async fn a_token_makes_one_machine_one_host_which_then_renews_its_own_certificate() {
    let mesh = Mesh::with(&[("BERTH_RENEW_CERTIFICATE", "true")]);
    let (admin, tenant, other) = (mesh.admin(), Tenant::on(&mesh).await, TempDir::new().unwrap());
    let tls = mesh.dev.directory.join("tls/host-1");
    let join = async |token: &str, directory: &Path| {
        let mut berth = tenant.berth();
        let output = berth
            .env("BERTH_TOKEN", token)
            .args(["host", "join", "--tls-dir"])
            .arg(directory)
            .output();
        let output = output.await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    mesh.take_down("host-1");
    fs::remove_dir_all(&tls).unwrap();
    let replaced = admin.create_join_token("host-1", None).await.unwrap().token;
    let token = admin.create_join_token("host-1", None).await.unwrap().token;
    let machine = Client::new(mesh.endpoint(), &token).unwrap();
    refused(machine.get_host("host-1").await, Reason::NotAllowed, "admin");
    refused(machine.join(b"no key".into()).await, Reason::InvalidArgument, "public_key");
    refused(
        admin.create_join_token("host-1", seconds(8 * 86_400)).await,
        Reason::InvalidArgument,
        "week",
    );
    assert!(join(&replaced, &tls).await.contains("BAD_TOKEN"));
    assert!(join(&tenant.token, &tls).await.contains("berth host token"));
    for _ in 0..2 {
        assert_eq!(join(&token, &tls).await, "joined as host host-1\n");
    }
    assert!(join(&token, other.path()).await.contains("another machine has used it"));
    assert!(!other.path().join("cert.pem").exists());

    let read = |name| fs::read_to_string(tls.join(name)).unwrap();
    let (key, first) = (read("key.pem"), read("cert.pem"));
    mesh.bring_up("host-1");
    mesh.await_host("host-1", State::Ready).await;
    eventually("it has a new certificate", async || read("cert.pem") != first).await;
    assert_eq!(read("key.pem"), key);
    tenant.sandbox("box").await;
    assert_eq!(tenant.sh("box", "echo joined").await, "joined");

    // A new token retires the machine.
    let own = RenewCertificateRequest {
        host: "host-1".into(),
        public_key: Applicant::open(&tls).unwrap().public_key().into(),
    };
    let renew = async || {
        let policy = mesh.dev.dial("policy", &Member::Host("host-1".into())).unwrap();
        let renewed = PolicyMeshServiceClient::new(policy).renew_certificate(own.clone()).await;
        renewed.map_err(Fault::from)
    };
    renew().await.unwrap();
    admin.create_join_token("host-1", None).await.unwrap();
    refused(renew().await, Reason::NotAllowed, "must join again");
}
