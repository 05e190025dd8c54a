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
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{sleep, timeout};

use super::{Capped, copy_row, ends_at, queues::QUIET, store::with_silent_store};
use crate::harness::{NO_TIMER, Tenant, eventually, in_time, refused, sql};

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

#[tokio::test]
#[ignore = "slow: its image has git, and it writes a thousand files"]
async fn an_end_lists_a_thousand_uncommitted_paths() {
    let tenant = Capped::new().await;
    tenant.git_sandbox("box", "").await;
    // The handoff is one of them.
    for write in ["git init --quiet; seq 999 | xargs touch", "touch 1000"] {
        tenant.open_session("box").await;
        tenant.sh("box", write).await;
        assert_eq!(tenant.end_session("box", "").await.unwrap().uncommitted.len(), 1000);
    }
    assert_eq!(tenant.sh("box", "git status --porcelain | wc -l").await, "1001");
}

#[tokio::test]
#[ignore = "slow: it waits for what must not happen"]
async fn a_replica_works_on_twenty_four_calls_and_on_eight_for_one_tenant() {
    let (mesh, mut tenants) = (with_silent_store(NO_TIMER).await, Vec::new());
    for ids in [&["box", "free"][..], &["box"], &["box"], &["free"]] {
        let tenant = Capped::on(&mesh).await;
        for id in ids {
            tenant.sandbox(id).await;
        }
        tenants.push(tenant);
    }
    // With no session, it is refused as soon as it has a place.
    let ask = async |tenant: &Tenant| _ = tenant.ack_session("free", "", "none").await.unwrap_err();
    let mut begun = FuturesUnordered::new();
    for (busy, count, asking, waits) in
        [(0, 7, 0, false), (0, 1, 0, true), (1, 8, 3, false), (2, 7, 3, false), (2, 1, 3, true)]
    {
        // The first waits for the store, and the others for the first, each in a place of its own.
        begun.extend((0..count).map(|_| tenants[busy].begin_session_with(taking_over())));
        let probe = async {
            if waits {
                let is_full = async || timeout(QUIET, ask(&tenants[asking])).await.is_err();
                eventually("a call waits", is_full).await;
            } else {
                sleep(QUIET).await;
                in_time("a place is free", ask(&tenants[asking])).await;
            }
        };
        tokio::select! { ended = begun.next() => panic!("{ended:?}"), () = probe => {} }
    }
}
