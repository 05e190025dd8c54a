//! What a host is told.

use std::time::Duration;

use berth_api::{
    Fault, Reason,
    mesh::v1::{Grant, WatchGrantRequest},
    scheduler::v1::Sandbox,
};
use rustix::process::Signal;
use tokio::time::timeout;
use tonic::Streaming;

use super::CODER;
use crate::harness::{Mesh, Tenant, in_time, refused};

/// Under the poll that makes up for a lost notice.
const PROMPT: Duration = Duration::from_secs(4);

/// Each watch must soon have this version, and this value of the secret.
async fn told(watches: &mut [Streaming<Grant>], version: u64, token: Option<&str>) {
    for grants in watches {
        let arrival = async {
            while let Some(grant) = grants.message().await.unwrap() {
                let value = grant.secrets.get("token").map(|value| &value[..]);
                if (grant.policy_version, value) == (version, token.map(str::as_bytes)) {
                    return;
                }
            }
            panic!("the watch ended");
        };
        timeout(PROMPT, arrival).await.unwrap_or_else(|_| panic!("no {version} with {token:?}"));
    }
}

#[tokio::test]
async fn a_host_learns_only_the_secrets_of_its_own_sandboxes() {
    let (tenant, other) = (Tenant::new().await, Tenant::new().await);
    let (sandbox, theirs) = tokio::join!(tenant.coder("ours"), other.coder("theirs"));
    tenant.set_secret("unnamed", "value").await.unwrap();
    let (grant, mut later) = tenant.watch_grant("policy", &sandbox).await;
    assert_eq!(grant.secrets, [("token".into(), "ours".into())].into());
    assert_eq!(grant.egress, tenant.get_policy("coder").await.unwrap().egress);
    assert!(!grant.issuer_certificate.is_empty() && !grant.issuer_key.is_empty());
    assert_ne!(
        other.watch_grant("policy", &theirs).await.0.root_certificate,
        grant.root_certificate
    );

    let spare = tenant.apply_policy("name: spare\negress: [{ preset: npm }]").await.unwrap();
    let (own, foreign) = (tenant.claim(&sandbox).await, other.claim(&theirs).await);
    let but = |change: &dyn Fn(&mut WatchGrantRequest)| {
        let mut claim = own.clone();
        change(&mut claim);
        claim
    };
    for (host, claim, reason, cause) in [
        ("host-2", own.clone(), Reason::NotAllowed, "cannot act as"),
        ("host-2", but(&|it| it.host = "host-2".into()), Reason::NotAllowed, "does not run"),
        ("host-1", but(&|it| it.policy_uid = spare.uid.clone()), Reason::NotAllowed, "another"),
        (
            "host-1",
            but(&|it| it.policy_uid = foreign.policy_uid.clone()),
            Reason::NotAllowed,
            "another",
        ),
        ("host-1", but(&|it| it.tenant_uid = other.uid.clone()), Reason::NotFound, "sandbox"),
    ] {
        let watch = tenant.as_host(host, "policy").watch_grant(claim).await;
        refused(watch.map(drop).map_err(Fault::from), reason, cause);
    }

    // A watch that is left open brings nothing more once the sandbox has another policy.
    let rebound = Sandbox { policy: "spare".into(), ..sandbox };
    let rebound = tenant.update_sandbox(Sandbox { etag: String::new(), ..rebound }, &["policy"]);
    let rebound = rebound.await.unwrap();
    tenant.set_secret("token", "rotated").await.unwrap();
    let end = loop {
        match in_time("the watch ends", later.message()).await {
            Ok(grant) => assert!(grant.unwrap().secrets.is_empty()),
            Err(status) => break Fault::from(status),
        }
    };
    assert_eq!(end.reason, Reason::NotAllowed);
    let (plain, _) = tenant.watch_grant("policy", &rebound).await;
    assert!(plain.secrets.is_empty() && plain.issuer_key.is_empty());
    assert_eq!(plain.root_certificate, grant.root_certificate);

    other.stop_sandbox("box").await.unwrap();
    let watch = other.as_host("host-1", "policy").watch_grant(foreign).await;
    refused(watch.map(drop).map_err(Fault::from), Reason::NotAllowed, "does not run");
}

#[tokio::test]
async fn a_change_reaches_every_replica_and_takes_keys_back_with_no_scheduler() {
    let mesh = Mesh::private(|dev| _ = dev.args(["--replicas", "2"]));
    let tenant = Tenant::on(&mesh).await;
    let sandbox = tenant.coder("first").await;
    let mut watches = Vec::new();
    for replica in ["policy", "policy-2"] {
        watches.push(tenant.watch_grant(replica, &sandbox).await.1);
    }
    tenant.set_secret("token", "second").await.unwrap();
    told(&mut watches, 1, Some("second")).await;
    tenant.apply_policy(CODER.replace("pypi", "npm")).await.unwrap();
    told(&mut watches, 2, Some("second")).await;
    tenant.delete_secret("token").await.unwrap();
    told(&mut watches, 2, None).await;
    tenant.set_secret("token", "third").await.unwrap();
    told(&mut watches, 2, Some("third")).await;

    let schedulers = |signal| ["scheduler", "scheduler-2"].map(|name| mesh.signal(name, signal));
    schedulers(Signal::STOP);
    tenant.set_secret("token", "fourth").await.unwrap();
    told(&mut watches, 2, None).await;
    tenant.apply_policy(CODER).await.unwrap();
    told(&mut watches, 3, None).await;
    schedulers(Signal::CONT);
    told(&mut watches, 3, Some("fourth")).await;

    mesh.admin().delete_tenant(&tenant.id, true).await.unwrap();
    for mut grants in watches {
        let end = in_time("the watch ends", grants.message()).await;
        refused(end.map_err(Fault::from), Reason::NotFound, "");
    }
}
