//! What tenants are told that they have used.

use berth_api::{
    Reason,
    scheduler::v1::{GetUsageRequest, Usage},
};
use berth_client::Sandbox;

use crate::{
    egress::sealed::sealed_alone,
    harness::{Tenant, eventually, labels, refused},
};

const FORMULA: &str = "=1+1,\"two\"";
/// From long ago, so that the end of a month changes nothing.
const START: prost_types::Timestamp = prost_types::Timestamp { seconds: 0, nanos: 0 };

async fn of_team(tenant: &Tenant, team: &str) -> Usage {
    let request =
        GetUsageRequest { label: "team".into(), start_time: Some(START), ..<_>::default() };
    let sums = tenant.get_usage(request).await.unwrap();
    sums.into_iter().find(|sum| sum.label_value == team).unwrap_or_default()
}

/// The sums, after a whole report that began after this call.
async fn settled(tenant: &Tenant, team: &str) -> Usage {
    for _ in 0..2 {
        let before = of_team(tenant, "").await.stored_byte_seconds;
        eventually("a report", async || of_team(tenant, "").await.stored_byte_seconds > before)
            .await;
    }
    of_team(tenant, team).await
}

async fn printed(tenant: &Tenant, script: &str) -> String {
    String::from_utf8(tenant.shell(script).output().await.unwrap().stdout).unwrap()
}

#[test]
fn compute_stops_counting_in_a_pause_storage_goes_on_and_no_restart_counts_twice() {
    sealed_alone(&[("BERTH_USAGE_INTERVAL", "1s")], async |site| {
        let (mesh, first) = (&site.mesh, site.start_with("box", &["host: open.test"]).await);
        site.update_sandbox(Sandbox { labels: labels(&[("team", "red")]), ..first }, &["labels"])
            .await
            .unwrap();
        site.sh("box", "head -c 3000000 /dev/urandom > file; sync").await;
        site.curl("box", "--data-binary @file -o /dev/null https://open.test/file").await;
        let busy = settled(site, "red").await;
        assert!(busy.cpu_seconds > 0.01 && busy.memory_byte_seconds > 1e6, "{busy:?}");
        assert!((3_000_000..4_000_000).contains(&busy.egress_bytes), "{busy:?}");

        for process in ["host-1", "scheduler"] {
            mesh.crash(process).await;
            mesh.await_serving().await;
        }
        let after = settled(site, "red").await;
        let [meter] = &site.read_meters("").await.unwrap().meters[..] else {
            panic!("no one meter")
        };
        assert!(
            (busy.cpu_seconds..=meter.cpu_seconds + 1e-6).contains(&after.cpu_seconds),
            "{after:?}"
        );
        assert!(
            (busy.egress_bytes..=meter.egress_bytes).contains(&after.egress_bytes),
            "{after:?}"
        );
        let top = printed(site, "berth top").await;
        assert_eq!(
            Vec::from_iter(top.lines().nth(1).unwrap().split_whitespace().take(3)),
            [&site.id, "box", "host-1"]
        );

        site.pause_sandbox("box").await.unwrap();
        let (paused, later) = (settled(site, "red").await, settled(site, "red").await);
        assert_eq!(
            Usage { stored_byte_seconds: paused.stored_byte_seconds, ..later.clone() },
            paused
        );
        assert!(later.stored_byte_seconds >= paused.stored_byte_seconds + 3e6, "{later:?}");

        // One that is gone before its host has said a word of it.
        let brief = Sandbox { labels: labels(&[("team", FORMULA)]), ..<_>::default() };
        site.try_sandbox("brief", brief).await.unwrap();
        site.delete_sandbox("brief", true).await.unwrap();
        assert!(settled(site, FORMULA).await.cpu_seconds > 0.0);
        let csv =
            printed(site, "berth usage --from 2020-01-01 --label team --period Day --csv").await;
        assert!(
            csv.starts_with("tenant,") && csv.contains("T00:00:00Z,\"'=1+1,\"\"two\"\"\","),
            "{csv}"
        );

        let ours = GetUsageRequest {
            tenant_uid: site.uid.clone(),
            start_time: Some(START),
            ..<_>::default()
        };
        let other = Tenant::on(mesh).await;
        refused(other.get_usage(ours.clone()).await, Reason::NotFound, "tenant");
        assert_eq!(of_team(&other, "red").await, Usage::default());
        assert!(mesh.admin().get_usage(ours).await.unwrap()[0].cpu_seconds > later.cpu_seconds);
    });
}
