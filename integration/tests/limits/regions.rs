//! How many regions there may be, how long one may be away, and how many rows a report on a whole
//! region has.

use std::{convert::Infallible, fs, future::ready, time::SystemTime};

use axum::{Router, body::Body, routing::post};
use berth_api::scheduler::v1::{Meter, ReadMetersResponse};
use berth_client::Residency;
use berth_sys::port::Port;
use bytes::Bytes;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use prost::Message;
use tokio::net::TcpListener;
use uuid::Uuid;

use super::Capped;
use crate::harness::{Mesh, NO_TIMER, eventually, in_time, sql};

#[tokio::test]
#[ignore = "slow: it starts a mesh of its own"]
async fn regions_end_at_sixteen() {
    let nobody = Port::any().unwrap();
    let names = |count: usize| Vec::from_iter((1..=count).map(|number| format!("r{number:02}")));
    let peers = |count| {
        let peers =
            names(count).into_iter().map(|name| format!("{name}=http://{}", nobody.address));
        Vec::from_iter(peers).join(",")
    };
    let own = [("BERTH_REGION", "r01"), ("BERTH_REGION_TOKEN", "the-token-of-all-regions")];
    let mesh = Mesh::private(|dev| _ = dev.envs(own).env("BERTH_PEERS", peers(16)));
    let residency = Some(Residency { regions: names(16), ..Default::default() });
    let asked = berth_client::Tenant { residency: residency.clone(), ..Default::default() };
    let made = mesh.admin().create_tenant("everywhere", asked).await.unwrap();
    assert_eq!(made.tenant.unwrap().residency, residency);

    let (manifest, port) = (&mesh.dev.manifest, Port::any().unwrap());
    let mut replica = mesh.replica("policy", port.address);
    replica
        .env_clear()
        .envs([manifest.credentials("policy")])
        .envs(own)
        .env("BERTH_PEERS", peers(17));
    replica.env("BERTH_DATABASE_URL", manifest.database_url());
    replica.env("BERTH_ADMIN_TOKEN", &manifest.admin_token);
    let ended = in_time("it refuses to start", replica.output()).await.unwrap();
    let said = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    assert!(!ended.status.success() && said.contains("15 other regions"), "{said}");
}

#[tokio::test]
#[ignore = "slow: it waits for a sweep"]
async fn a_revoked_key_is_remembered_for_ninety_days() {
    let tenant = Capped::new().await;
    let (mesh, uid) = (&tenant.mesh, &tenant.uid);
    // This stamp is all that keeps another region's older copy of a key from being taken.
    let revoked = format!(
        "INSERT INTO policy.stamps
         SELECT '{uid}', 'key', id, extract(epoch FROM now() - interval '90 days' + spare) * 1e9
         FROM (VALUES ('within', interval '10 minutes'), ('past', '-1 second')) AS ages (id, spare)"
    );
    sql(mesh, &revoked).await;
    let left = format!(
        "SELECT subject FROM policy.stamps
         WHERE tenant_uid = '{uid}' AND subject IN ('within', 'past')"
    );
    eventually("the older is forgotten", async || !sql(mesh, &left).await.contains("past")).await;
    assert_eq!(sql(mesh, &left).await, "within");
}

#[tokio::test]
#[ignore = "slow: it lists ten thousand tenants"]
async fn a_recovery_gives_ten_thousand_findings_and_counts_the_rest() {
    let mesh = Mesh::with(&[NO_TIMER]);
    mesh.await_serving().await;
    let recover = async || mesh.admin().recover_region(SystemTime::now()).await.unwrap();
    // Each tenant that only the bucket knows is one more finding.
    for _ in recover().await.findings.len()..10_001 {
        let tenant = mesh.dev.directory.join(format!("objects/v1/tenants/{}", Uuid::now_v7()));
        fs::create_dir_all(&tenant).unwrap();
        fs::write(tenant.join("key"), "").unwrap();
    }
    let done = recover().await;
    assert_eq!((done.findings.len(), done.omitted), (10_000, 1));
}

#[tokio::test]
#[ignore = "slow: it takes the host of a mesh of its own"]
async fn the_meters_are_those_of_the_ten_thousand_sandboxes_with_the_most_memory() {
    let mesh = Mesh::with(&[NO_TIMER, ("BERTH_DEV_TLS", "false"), ("BERTH_HOST_LEASE", "10m")]);
    let tenant = Capped::on(&mesh).await;
    tenant.sandbox("box").await;

    // A stand-in for the host's agent claims one too many, the least first.
    let meters = (0..=10_000).map(|memory_bytes| Meter { memory_bytes, ..Default::default() });
    let answer = ReadMetersResponse { meters: meters.collect(), silent_hosts: Vec::new() };
    let length = (answer.encoded_len() as u32).to_be_bytes();
    let frame = Bytes::from([&[0], &length[..], &answer.encode_to_vec()].concat());
    let read = async move || {
        let ok = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        Body::new(Full::new(frame).with_trailers(ready(Some(Ok::<_, Infallible>(ok)))))
    };
    let agent = Router::new().route("/berth.mesh.v1.HostMeshService/ReadMeters", post(read));
    mesh.take_down("host-1");
    let listener = TcpListener::bind(mesh.dev.manifest.processes["host-1"].address).await.unwrap();
    let mut read = ReadMetersResponse::default();
    let answered = eventually("the stand-in is asked", async || {
        read = tenant.read_meters("").await.unwrap();
        read.silent_hosts.is_empty()
    });
    tokio::select! { () = answered => {}, _ = axum::serve(listener, agent) => {} }
    assert!(read.meters.iter().map(|meter| meter.memory_bytes).eq((1..=10_000).rev()));
    mesh.bring_up("host-1");
    mesh.await_service("host-1").await;
}
