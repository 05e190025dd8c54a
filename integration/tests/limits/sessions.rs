//! What a session, its briefing and its volume's log may hold.

use berth_api::{
    limits::{GIB, MIB},
    policy::v1::Scope,
};
use berth_client::{
    BeginSessionRequest,
    Reason::{InvalidArgument, LimitExceeded},
    Volume,
};

use super::{Capped, copy_row, ends_at};
use crate::harness::{refused, sql};

fn taking_over() -> BeginSessionRequest {
    BeginSessionRequest { sandbox: "box".into(), take_over: true, ..Default::default() }
}

#[tokio::test]
async fn steps_end_at_ten_thousand_and_go_on_in_a_fork() {
    let tenant = Capped::with_box().await;
    tenant.open_session("box").await;
    let step = async |title: &str| tenant.step_session("box", "", title).await;
    ends_at(256, InvalidArgument, "256 bytes", async |bytes| step(&"x".repeat(bytes)).await).await;

    let own = format!("tenant_id = '{}'", tenant.id);
    copy_row(&tenant.mesh, "volume.steps", &own, 9998, "'uid', md5(n::text)").await;
    step("last").await.unwrap();
    refused(step("past").await, LimitExceeded, "10000 steps");

    tenant.end_session("box", "").await.unwrap();
    tenant.branch("box", "fork").await;
    tenant.open_session("fork").await;
    tenant.step_session("fork", "", "past").await.unwrap();
}

#[tokio::test]
async fn a_log_of_one_gib_takes_no_note_and_no_session_from_inside() {
    let tenant = Capped::with_box().await;
    // The log's own count stands in for the events.
    let fill = async |volume: &str, bytes: u64| {
        let uid = tenant.get_volume(volume).await.unwrap().uid;
        let count = format!("UPDATE volume.logs SET bytes = {bytes} WHERE uid = '{uid}'");
        sql(&tenant.mesh, &count).await;
    };
    let cause = "1073741824 bytes of events";
    tenant.create_volume("data", Volume::default()).await.unwrap();
    fill("data", GIB - 1).await;
    tenant.add_note("data", "last").await.unwrap();
    // It has counted that note.
    refused(tenant.add_note("data", "past").await, LimitExceeded, cause);
    fill("data", GIB).await;
    refused(tenant.add_note("data", "past").await, LimitExceeded, cause);

    tenant.sh("box", "berth session begin").await;
    fill("box", GIB).await;
    for command in ["session begin --take-over", "note past"] {
        let said = tenant.sh("box", &format!("! berth {command} 2>&1")).await;
        assert!(said.contains(cause), "{said}");
    }
    tenant.begin_session_with(taking_over()).await.unwrap();
}

#[tokio::test]
async fn a_session_narrows_its_scope_by_a_hundred_paths() {
    let tenant = Capped::with_box().await;
    let narrow = async |count: usize| {
        let read_only = (0..count).map(|n| format!("path-{n}")).collect();
        let scope = Some(Scope { read_only, ..Default::default() });
        tenant.begin_session_with(BeginSessionRequest { scope, ..taking_over() }).await
    };
    ends_at(100, InvalidArgument, "100 paths", narrow).await;
}

#[tokio::test]
#[ignore = "slow: it reads a handoff of 64 MiB twice"]
async fn a_briefing_shows_256_kib_of_the_handoff_and_digests_64_mib() {
    let tenant = Capped::with_box().await;
    let shown = 256 << 10;
    for size in [shown, shown + 1, 64 * MIB, 64 * MIB + 1] {
        let write = format!(
            "truncate -s {size} PROGRESS.md; head -c {} PROGRESS.md | sha256sum | cut -c-64",
            64 * MIB
        );
        let digest = tenant.sh("box", &write).await;
        let briefing = tenant.open_session("box").await;
        assert_eq!((briefing.handoff.len() as u64, briefing.handoff_cut), (shown, size > shown));
        assert_eq!(briefing.handoff_digest, digest, "of {size} bytes");
        tenant.end_session("box", "").await.unwrap();
    }
}

#[tokio::test]
async fn drift_and_the_events_of_a_briefing_end_at_a_thousand_and_at_twenty() {
    let tenant = Capped::with_box().await;
    tenant.sh("box", "echo old > PROGRESS.md; touch -d 2001-01-01 PROGRESS.md").await;
    for _ in 0..=20 {
        tenant.add_note("box", "note").await.unwrap();
    }
    for (write, more) in [("seq 1000 | xargs touch", false), ("touch 1001", true)] {
        tenant.sh("box", write).await;
        let briefing = tenant.open_session("box").await;
        let drift = briefing.drift.unwrap();
        assert_eq!((drift.paths.len(), drift.more, briefing.events.len()), (1000, more, 20));
        tenant.end_session("box", "").await.unwrap();
    }
}
