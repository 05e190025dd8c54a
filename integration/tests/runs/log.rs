//! The event log.

use berth_api::{Reason, volume::v1::event::Kind};
use berth_client::{Command, Source, Volume, command};
use futures::TryStreamExt;

use crate::{
    cli::User,
    exec::with_box,
    harness::{Mesh, NO_TIMER, SHORT_LEASE, Tenant, all, eventually, in_time, refused, sql},
};

impl Tenant {
    async fn story(&self, volume: &str) -> Vec<String> {
        let events = all(self.events(volume, 0)).await;
        assert!(events.iter().map(|event| event.sequence).eq(1..=events.len() as u64));
        self.verify_events(volume, "").await.unwrap();
        events.iter().map(|event| format!("{:?} {}", event.kind(), event.text)).collect()
    }
}

#[tokio::test]
async fn a_restore_adds_to_the_log_and_a_fork_begins_with_its_parents() {
    let tenant = with_box().await;
    let env = [("TOKEN".to_owned(), "never logged".to_owned())].into();
    tenant.run("box", Command { env, ..command(["sh", "-c", "exit 3", "it's\n"]) }).await.unwrap();
    tenant.files("box").write("a b", Source::bytes("never logged"), None).await.unwrap();
    tenant.files("box").remove("missing", false).await.unwrap_err();
    tenant.create_snapshot("box", "saved", <_>::default()).await.unwrap();
    tenant.add_note("box", "after the snapshot").await.unwrap();
    tenant.restore_sandbox("box", "saved").await.unwrap();
    tenant.branch("saved", "early").await;
    tenant.fork_volume("volumes/box", "late", Volume::default()).await.unwrap();

    let shared = [
        r"Command sh -c 'exit 3' 'it'\''s\n'",
        "File write 'a b'",
        "File remove missing",
        "Snapshot saved",
    ];
    let own = [
        "Note after the snapshot",
        "Restore restored to saved",
        "Fork forked as early",
        "Fork forked as late",
    ];
    assert_eq!(tenant.story("box").await, [shared, own].concat());
    let events = all(tenant.events("box", 0)).await;
    assert_eq!(
        (&*events[0].details["exit"], &*events[2].details["error"]),
        ("3", "FILE_NOT_FOUND")
    );
    assert!(
        events[0].actor.starts_with("keys/") && !format!("{events:?}").contains("never logged")
    );

    // Their parent's part outlives it.
    tenant.delete_sandbox("box", true).await.unwrap();
    assert_eq!(tenant.story("early").await, [&shared[..], &own[2..3]].concat());
    assert_eq!(tenant.story("late").await, [shared, own].concat());
    assert_eq!(all(tenant.events("late", 2)).await[0].sequence, 7);
    refused(Tenant::new().await.add_note("late", "x").await, Reason::NotFound, "late");
}

#[tokio::test]
async fn a_check_finds_an_edit_a_gap_a_cut_end_and_a_rewrite() {
    let tenant = Tenant::new().await;
    for (number, (damage, at, cause)) in [
        ("UPDATE volume.events SET body = overlay(body PLACING 'X' FROM length(body) - 40) WHERE THIS AND sequence = 2", "2", "changed"),
        ("DELETE FROM volume.events WHERE THIS AND sequence = 2", "2", "missing"),
        ("DELETE FROM volume.events WHERE THIS AND sequence > 1", "2", "what follows"),
        ("UPDATE volume.logs SET (length, hash) = (SELECT 2, hash FROM volume.events WHERE THIS AND sequence = 2) WHERE uid = UID", "2", "recorded end"),
        ("DELETE FROM volume.events WHERE THIS; UPDATE volume.logs SET length = 0, hash = '' WHERE uid = UID", "0", "hash that you kept"),
    ]
    .into_iter()
    .enumerate()
    {
        let id = format!("log-{number}");
        let uid = tenant.create_volume(&id, Volume::default()).await.unwrap().uid;
        let first = tenant.add_note(&id, "one").await.unwrap().hash;
        tenant.add_note(&id, "two").await.unwrap();
        tenant.add_note(&id, "three").await.unwrap();
        assert_eq!(tenant.verify_events(&id, &first).await.unwrap().events, 3);
        sql(&tenant.mesh, &damage.replace("THIS", "log_uid = UID").replace("UID", &format!("'{uid}'"))).await;
        let fault = refused(tenant.verify_events(&id, &first).await, Reason::DataDamaged, cause);
        assert_eq!(fault.metadata["sequence"], at, "{damage}");
    }
}

#[tokio::test]
async fn racing_writers_make_one_chain_that_pages_and_follows_without_a_gap() {
    let tenant = Tenant::new().await;
    tenant.create_volume("data", Volume::default()).await.unwrap();
    let mut followed = tenant.watch_events("data", 0);
    let large = "x".repeat(16 << 10);
    futures::future::try_join_all((0..80).map(|_| tenant.add_note("data", &large))).await.unwrap();
    assert_eq!(tenant.story("data").await.len(), 80);
    for sequence in 1..=80 {
        assert_eq!(
            in_time("an event", followed.try_next()).await.unwrap().unwrap().sequence,
            sequence
        );
    }
    let once = tenant.with_request_id("once");
    assert_eq!(
        once.add_note("data", "a").await.unwrap(),
        once.add_note("data", "a").await.unwrap()
    );
    assert_eq!(in_time("a new event", followed.try_next()).await.unwrap().unwrap().text, "a");
    refused(tenant.add_note("data", &format!("{large}x")).await, Reason::InvalidArgument, "16384");
    tenant.delete_volume("data").await.unwrap();
    refused(in_time("the end", followed.try_next()).await, Reason::NotFound, "data");
}

#[tokio::test]
async fn a_lost_host_leaves_a_marked_gap_and_a_deleted_volume_no_log() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER, SHORT_LEASE])).await.patient();
    tenant.sandbox("box").await;
    let point = tenant.store("box", "saved").await.uid;
    tenant.add_note("box", "later than the point").await.unwrap();
    tenant.mesh.uncordon("host-2").await;
    tenant.mesh.destroy("host-1");
    tenant.await_recovery("box", &point).await;
    let kinds = Vec::from_iter(all(tenant.events("box", 0)).await.iter().map(|event| event.kind()));
    assert_eq!(kinds, [Kind::Snapshot, Kind::Note, Kind::Gap]);

    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.delete_snapshot("saved").await.unwrap();
    eventually("its events are gone", async || {
        sql(&tenant.mesh, "SELECT 1 FROM volume.events").await.is_empty()
    })
    .await;
}

#[tokio::test]
async fn the_command_lists_checks_and_escapes() {
    let script = r#"
        berth sandbox create box --image busybox >/dev/null
        berth exec box -- true
        berth note box "$(printf 'two\nlines \033[2J')" >/dev/null
        berth events box | cut -d' ' -f1,3- | sed 's/by keys.*//'
        berth events volumes/box --json -n 1 | jq -r '.events[].kind'
        berth events box --verify | cut -d, -f1
        berth events box --verify --hash 00 2>&1 | grep -o DATA_DAMAGED || true"#;
    let expected = "1 command box true (exit 0; \n2 note box two\\nlines \\u{1b}[2J (\nKIND_NOTE\nthe log is whole: 2 events\nDATA_DAMAGED\n";
    assert_eq!(User::new().await.ok(script).await, expected);
}
