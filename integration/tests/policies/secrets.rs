//! Secrets at rest.

use std::{fs, process::Stdio};

use berth_api::{
    Fault, Reason,
    mesh::v1::policy_mesh_service_client::PolicyMeshServiceClient,
    policy::v1::{
        ApplyPolicyRequest, SetSecretRequest, policy_service_client::PolicyServiceClient,
        secret_service_client::SecretServiceClient,
    },
    scheduler::v1::Sandbox,
};
use berth_service::Member;
use tokio::process::Command;

use super::{CODER, WITH_SECRET};
use crate::harness::{Mesh, NO_TIMER, Setting, Tenant, all, eventually, labels, refused, sql};

const MASTER_KEY: &str = "BERTH_MASTER_KEY";

#[tokio::test]
async fn a_secret_is_rotated_and_revoked_and_never_stored_in_the_clear() {
    const VALUE: &str = "a-telling-value-of-a-secret";
    let (tenant, other) = (Tenant::new().await, Tenant::new().await);
    let (once, team) = (tenant.with_request_id("once"), labels(&[("team", "a")]));
    let first = once.set_secret_with("token", "first", team.clone()).await.unwrap();
    let second = tenant.set_secret("token", VALUE).await.unwrap();
    assert_eq!((first.version, second.version, &second.uid), (1, 2, &first.uid));
    assert_eq!(once.set_secret_with("token", "first", team.clone()).await.unwrap(), second);
    let reused = once.set_secret_with("token", "other", team.clone()).await;
    refused(reused, Reason::RequestIdReused, "once");
    assert_eq!(all(tenant.list_secrets(team)).await, [second]);
    tenant.set_secret("longest", vec![0; 64 << 10]).await.unwrap();
    for length in [0, (64 << 10) + 1] {
        refused(
            tenant.set_secret("token", vec![1; length]).await,
            Reason::InvalidArgument,
            "64 KiB",
        );
    }

    refused(other.get_secret(&first.name).await, Reason::NotFound, "token");
    refused(other.delete_secret(&first.name).await, Reason::NotFound, "token");
    refused(other.apply_policy(CODER).await, Reason::InvalidArgument, "does not exist");
    tenant.apply_policy(CODER).await.unwrap();
    assert!(tenant.check_url("", WITH_SECRET).await.unwrap().allowed);

    let dev = &tenant.mesh.dev;
    let mut dump = Command::new("pg_dump");
    let dump = dump.args(["--schema=policy", &dev.manifest.database_url()]).output().await.unwrap();
    let mut texts = vec![String::from_utf8(dump.stdout).unwrap()];
    assert!(texts[0].contains(&first.uid));
    let log = |name| fs::read_to_string(dev.directory.join(format!("logs/{name}.log"))).unwrap();
    texts.extend(["gateway", "policy", "postgres"].map(log));
    let hex = String::from_iter(VALUE.bytes().map(|byte| format!("{byte:02x}")));
    assert!(!texts.iter().any(|text| text.contains(VALUE) || text.contains(&hex)));

    tenant.delete_secret("token").await.unwrap();
    refused(tenant.get_secret("token").await, Reason::NotFound, "token");
    let answer = tenant.check_url("", WITH_SECRET).await.unwrap();
    assert!(!answer.allowed && answer.explanation.contains("\"token\" does not exist"));
}

#[tokio::test]
async fn deleting_a_tenant_destroys_its_secrets_with_their_key() {
    let tenant = Tenant::new().await;
    let admin = tenant.mesh.admin();
    tenant.delete_image("busybox").await.unwrap();
    tenant.set_secret("token", "value").await.unwrap();
    refused(admin.delete_tenant(&tenant.id, false).await, Reason::TenantNotEmpty, "secrets");
    tenant.apply_policy(CODER).await.unwrap();
    refused(admin.delete_tenant(&tenant.id, false).await, Reason::TenantNotEmpty, "policies");

    let count = |table| {
        format!("(SELECT count(*) FROM policy.{table} WHERE tenant_uid = '{}')", tenant.uid)
    };
    let counts = format!("SELECT {}", ["vaults", "secrets", "policies"].map(count).join(", "));
    assert_eq!(sql(&tenant.mesh, &counts).await, "1|1|1");
    admin.delete_tenant(&tenant.id, true).await.unwrap();
    assert_eq!(sql(&tenant.mesh, &counts).await, "0|0|0");
}

#[tokio::test]
async fn with_no_master_key_only_what_needs_one_is_refused() {
    let tenant = Tenant::new().await;
    let manifest = &tenant.mesh.dev.manifest;
    let port = berth_sys::port::Port::any().unwrap();
    let address = port.address;
    let mut replica = tenant.mesh.replica("policy", address);
    replica.env_clear().envs([manifest.credentials("policy")]);
    replica.env("BERTH_DATABASE_URL", manifest.database_url());
    replica.env("BERTH_REDIS_URL", manifest.redis_url());
    replica.env("BERTH_ADMIN_TOKEN", &manifest.admin_token);
    let _replica = replica.stderr(Stdio::null()).spawn().unwrap();
    let url = [format!("http://{address}").parse().unwrap()];
    let dial = |caller| manifest.dialer(&caller).unwrap().dial(Member::Policy, &url);
    let peer = dial(Member::Gateway).acting_for(&tenant.caller());
    let apply = async |rule: &str| {
        let document = format!("name: web\negress: [{rule}]").into();
        let request = ApplyPolicyRequest { document, ..Default::default() };
        PolicyServiceClient::new(peer.clone()).apply_policy(request).await.map_err(Fault::from)
    };

    eventually("it takes a policy", async || apply("{ host: a.test }").await.is_ok()).await;
    refused(apply("{ host: a.test, methods: [GET] }").await, Reason::NotConfigured, MASTER_KEY);
    let set = SetSecretRequest { secret_id: "token".into(), value: "v".into(), ..<_>::default() };
    let set = SecretServiceClient::new(peer.clone()).set_secret(set).await;
    refused(set.map_err(Fault::from), Reason::NotConfigured, MASTER_KEY);

    let bound = Sandbox { policy: "web".into(), ..Default::default() };
    let claim = tenant.claim(&tenant.try_sandbox("box", bound).await.unwrap()).await;
    // Its host has asked the replica that has a master key, which made a root.
    let forget = format!("DELETE FROM policy.vaults WHERE tenant_uid = '{}'", tenant.uid);
    sql(&tenant.mesh, &forget).await;
    let mut host = PolicyMeshServiceClient::new(dial(Member::Host("host-1".into())));
    let grant = host.watch_grant(claim).await.unwrap().into_inner().message().await.unwrap();
    assert!(
        grant.is_some_and(|grant| grant.egress.len() == 1 && grant.root_certificate.is_empty())
    );
}

#[tokio::test]
#[ignore = "slow: restarts a mesh three times"]
async fn secrets_outlast_a_rotation_of_the_master_key() {
    let (old, new) = ("1a".repeat(32), "2b".repeat(32));
    let mut tenant = Tenant::on(&Mesh::with(&[NO_TIMER, (MASTER_KEY, &old)])).await;
    let sandbox = tenant.coder("value").await;
    let (before, _) = tenant.watch_grant("policy", &sandbox).await;
    tenant.await_image("busybox").await;

    // Only a sandbox that runs has a grant.
    let restart = async |tenant: &mut Tenant, keys: &[Setting<'_>]| {
        tenant.stop_sandbox("box").await.unwrap();
        tenant.restart_mesh_with(keys);
        tenant.start_sandbox("box").await.unwrap();
    };
    restart(&mut tenant, &[(MASTER_KEY, &new)]).await;
    refused(tenant.set_secret("token", "other").await, Reason::DataDamaged, "master key");
    refused(tenant.mesh.admin().rewrap_keys().await, Reason::DataDamaged, "master key");
    let (locked, _) = tenant.watch_grant("policy", &sandbox).await;
    assert!(locked.egress == before.egress && locked.secrets.is_empty());

    restart(&mut tenant, &[(MASTER_KEY, &new), ("BERTH_OLD_MASTER_KEYS", &old)]).await;
    let first = tenant.mesh.admin().rewrap_keys().await.unwrap();
    let second = tenant.mesh.admin().rewrap_keys().await.unwrap();
    assert_eq!([first.rewrapped, first.total, second.rewrapped, second.total], [2, 2, 0, 2]);

    restart(&mut tenant, &[(MASTER_KEY, &new)]).await;
    let (after, _) = tenant.watch_grant("policy", &sandbox).await;
    assert_eq!((after.secrets, after.root_certificate), (before.secrets, before.root_certificate));
    assert!(!after.issuer_key.is_empty());
}
