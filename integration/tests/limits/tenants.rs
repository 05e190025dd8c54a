//! How much of each thing one tenant may have.

use std::time::{Duration, SystemTime};

use berth_api::scheduler::v1::GetUsageRequest;
use berth_client::{
    Labels, Preview,
    Reason::{InvalidArgument, LimitExceeded, Unavailable},
    ReplicationRule, Residency, Source,
};

use super::{Capped, ends_at, fill, uploads_at_once};
use crate::harness::{Mesh, NO_TIMER, all, eventually, refused, sql};

#[tokio::test]
async fn keys_policies_secrets_and_previews_end_at_a_thousand() {
    let tenant = Capped::with_box().await;
    for kind in ["keys", "policies", "secrets", "previews"] {
        let make = async |id: &str| match kind {
            "keys" => tenant.create_key("", id, Labels::new()).await.map(drop),
            "policies" => tenant.apply_policy(format!("name: {id}")).await.map(drop),
            "secrets" => tenant.set_secret(id, "value").await.map(drop),
            _ => {
                let preview = Preview { sandbox: "box".into(), port: 80, ..Default::default() };
                tenant.create_preview(id, preview).await.map(drop)
            }
        };
        make("first").await.unwrap();
        // Copies of that row stand in for a thousand calls.
        let own = format!("tenant_uid = '{}'", tenant.uid);
        let all_but_one = format!(
            "INSERT INTO policy.{kind} SELECT twin.*
             FROM (SELECT it FROM policy.{kind} AS it WHERE {own} AND id = 'first') AS model,
                 generate_series(1, 999 - (SELECT count(*) FROM policy.{kind} WHERE {own})) AS n,
                 jsonb_populate_record(it,
                     jsonb_build_object('uid', gen_random_uuid(), 'id', 'twin-' || n)) AS twin"
        );
        sql(&tenant.mesh, &all_but_one).await;
        make("last").await.unwrap();
        refused(make("past").await, LimitExceeded, &format!("1000 {kind}"));

        let twins = format!("DELETE FROM policy.{kind} WHERE {own} AND id LIKE 'twin-%'");
        sql(&tenant.mesh, &twins).await;
        make("past").await.unwrap();
    }
}

#[tokio::test]
async fn the_call_that_made_a_key_may_be_repeated_fifteen_times() {
    let tenant = Capped::new().await;
    let once = tenant.with_request_id("once");
    for _ in 0..=15 {
        once.create_key("", "repeated", Labels::new()).await.unwrap();
    }
    let past = once.create_key("", "repeated", Labels::new()).await;
    refused(past.map(drop), LimitExceeded, "16 tokens");
}

#[tokio::test]
async fn replication_rules_end_at_thirty_two() {
    let tenant = Capped::new().await;
    let admin = tenant.mesh.admin();
    let with_rules = async |count: usize| {
        let replicate = vec![ReplicationRule::default(); count];
        let (name, residency) =
            (tenant.id.clone(), Some(Residency { replicate, ..Default::default() }));
        let asked = berth_client::Tenant { name, residency, ..Default::default() };
        admin.update_tenant(asked, &["residency"]).await
    };
    ends_at(32, InvalidArgument, "32 rules", with_rules).await;
}

#[tokio::test]
async fn usage_ends_at_ten_thousand_sums() {
    let tenant = Capped::new().await;
    let sums = async |count: usize| {
        let rows = format!(
            "DELETE FROM scheduler.usage WHERE tenant_uid = '{uid}' AND labels ? 'n';
             INSERT INTO scheduler.usage (hour, tenant_uid, labels, cpu_seconds, memory_byte_seconds,
                 stored_byte_seconds, egress_bytes)
             SELECT now() - interval '60 days', '{uid}', jsonb_build_object('n', n::text), 1, 0, 0, 0
             FROM generate_series(1, {count}) AS n",
            uid = tenant.uid
        );
        sql(&tenant.mesh, &rows).await;
        // It ends before what the tenant really uses.
        let request = GetUsageRequest {
            label: "n".into(),
            start_time: Some(SystemTime::UNIX_EPOCH.into()),
            end_time: Some((SystemTime::now() - Duration::from_hours(24)).into()),
            ..Default::default()
        };
        tenant.get_usage(request).await.inspect(|found| assert_eq!(found.len(), count))
    };
    ends_at(10_000, LimitExceeded, "10000 sums", sums).await;
}

#[tokio::test]
#[ignore = "slow: it restarts the scheduler of a mesh of its own"]
async fn usage_is_kept_for_400_days() {
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    let rows = format!(
        "INSERT INTO scheduler.usage (hour, tenant_uid, labels, cpu_seconds, memory_byte_seconds,
             stored_byte_seconds, egress_bytes)
         SELECT now() - interval '400 days' + n * interval '1 hour', '{}', '{{}}', 0, 0, 0, n + 2
         FROM unnest(ARRAY[-1, 1]) AS n",
        tenant.uid
    );
    sql(&tenant.mesh, &rows).await;
    // It prunes as it starts.
    tenant.mesh.crash("scheduler").await;
    let kept = "SELECT sum(egress_bytes) FROM scheduler.usage";
    eventually("only the newer is left", async || sql(&tenant.mesh, kept).await == "3").await;
}

#[tokio::test]
async fn imports_end_at_four_at_once() {
    let tenant = Capped::new().await;
    let import = async |number: usize, tar: Source| {
        tenant.import_image(&format!("image-{number}"), tar, Labels::new()).await
    };
    uploads_at_once(4, LimitExceeded, "4 images", import).await;
}

#[tokio::test]
#[ignore = "slow: it takes every import of a mesh of its own"]
async fn the_imports_of_all_tenants_end_at_sixteen_at_once() {
    let (mesh, mut tenants) = (Mesh::with(&[]), Vec::new());
    for _ in 0..5 {
        tenants.push(Capped::on(&mesh).await);
    }
    let import = async |number: usize, tar: Source| {
        tenants[number / 4].import_image(&format!("image-{number}"), tar, Labels::new()).await
    };
    uploads_at_once(16, Unavailable, "other imports", import).await;
}

#[tokio::test]
async fn exports_end_at_sixteen_and_those_that_nobody_reads_keep_little_memory() {
    // A peak on the shared mesh may be that of another test.
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.sandbox("box").await;
    // Far more than the buffers on the way hold, and 512 MiB for all of them.
    tenant.sh("box", "dd if=/dev/urandom of=big iflag=fullblock bs=1M count=32").await;
    tenant.stop_sandbox("box").await.unwrap();
    let peaks = || ["gateway", "volume", "host-1"].map(|name| tenant.mesh.peak_memory(name));
    let before = peaks();

    let mut open = fill(16, "16 exports", async || tenant.export("volumes/box").await).await;
    // The others have had at least as long as the last takes.
    assert!(all(open.pop().unwrap()).await.concat().len() > 32 << 20);
    for (before, after) in before.into_iter().zip(peaks()) {
        assert!(after < before + (192 << 20), "the peak rose from {before} to {after}");
    }
}
