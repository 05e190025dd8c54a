//! How much of a volume's log a host keeps: for its guest to read, and on its way to be stored.

use berth_api::{limits::MIB, volume::v1::event::Kind};
use futures::{StreamExt, stream};

use super::Capped;
use crate::harness::{Mesh, NO_TIMER, eventually};

const EVENTS: &str = "/run/berth/events.jsonl";

#[tokio::test]
#[ignore = "slow: it logs 8 MiB"]
async fn the_events_in_a_sandbox_end_at_8_mib_and_lose_their_older_half() {
    let tenant = Capped::with_box().await;
    tenant.open_session("box").await;
    // Unlike a read, this is not logged.
    let size = async || tenant.files("box").stat(EVENTS, true).await.map_or(0, |it| it.size_bytes);

    // JSON spells each of these characters in six bytes. The rest of a line has under 700.
    let mut filled = 0;
    while filled < 8 * MIB - 1024 {
        let count = ((8 * MIB - filled - 700) / 6).min(16 << 10);
        tenant.add_note("box", &"\u{1}".repeat(count as usize)).await.unwrap();
        eventually("the file grows", async || size().await > filled + 6 * count).await;
        filled = size().await;
    }
    assert!(filled <= 8 * MIB);

    let past = "x".repeat(1025);
    tenant.add_note("box", &past).await.unwrap();
    eventually("the older half goes", async || (3 * MIB..5 * MIB).contains(&size().await)).await;
    let kept = String::from_utf8(tenant.files("box").read_to_vec(EVENTS).await.unwrap()).unwrap();
    assert!(kept.starts_with('{') && kept.contains(&past));
}

#[tokio::test]
#[ignore = "slow: it makes five thousand calls"]
async fn five_thousand_calls_wait_for_the_log_and_a_gap_stands_for_the_next() {
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.sandbox("box").await;
    tenant.mesh.take_down("volume");
    let files = tenant.files("box");
    let call = async |_| _ = files.remove("/tmp/absent", false).await;
    stream::iter(0..=5000).for_each_concurrent(32, call).await;

    tenant.mesh.bring_up("volume");
    tenant.mesh.await_service("volume").await;
    let has_gap = async || {
        let last = tenant.events("box", 1).next().await;
        last.is_some_and(|event| event.is_ok_and(|event| event.kind() == Kind::Gap))
    };
    eventually("the log ends with a gap", has_gap).await;
    assert_eq!(tenant.logged("box", Kind::File).await.len(), 5000);
}
