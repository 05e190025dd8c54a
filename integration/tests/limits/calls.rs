//! What one call may carry.

use berth_api::{
    file::v1::{ListDirectoryRequest, WriteFileRequest},
    volume::v1::GetVolumeRequest,
};
use berth_client::{
    Command, CreateManifestRequest, Fault, Labels, Manifest, Preview,
    Reason::{InvalidArgument, LimitExceeded, NotFound},
    Sandbox, SnapshotSchedule, Volume, command,
};
use futures::stream;
use prost::Message;

use super::{Capped, ends_at};
use crate::{
    exec::MIB,
    harness::{refused, seconds},
};

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

#[tokio::test]
async fn names_labels_and_request_ids_end_at_their_limits() {
    let tenant = Capped::new().await;
    let named = async |bytes: usize| tenant.create_volume(&text(bytes), Volume::default()).await;
    ends_at(63, InvalidArgument, "1 to 63", named).await;

    let count: fn(usize) -> Labels =
        |count| (0..count).map(|number| (number.to_string(), String::new())).collect();
    let key: fn(usize) -> Labels = |bytes| Labels::from([(text(bytes), String::new())]);
    let value: fn(usize) -> Labels = |bytes| Labels::from([(text(1), text(bytes))]);
    for (most, cause, labels) in
        [(64, "limit is 64", count), (128, "1 to 128", key), (256, "256 bytes", value)]
    {
        let labelled = async |size: usize| {
            let volume = Volume { labels: labels(size), ..Default::default() };
            tenant.create_volume(&format!("v{size}"), volume).await
        };
        ends_at(most, InvalidArgument, cause, labelled).await;
    }

    let identified =
        async |bytes: usize| tenant.with_request_id(&text(bytes)).set_secret("a", "value").await;
    ends_at(128, InvalidArgument, "128 bytes", identified).await;
}

#[tokio::test]
async fn variables_and_command_lines_end_at_their_limits() {
    let tenant = Capped::new().await;
    // Each counts with its name, its `=` and its NUL. Linux has a limit of its own for one string.
    let env = |bytes: usize| {
        let values = [("A", 1000), ("B", bytes - 1000)];
        Labels::from(values.map(|(name, bytes)| (name.to_owned(), text(bytes - 3))))
    };
    let of_sandbox = async |bytes: usize| {
        tenant.try_sandbox("box", Sandbox { env: env(bytes), ..Default::default() }).await
    };
    ends_at(128 << 10, InvalidArgument, "131072 bytes", of_sandbox).await;
    let of_command = async |bytes: usize| {
        tenant.run("box", Command { env: env(bytes), ..command(["true"]) }).await
    };
    ends_at(128 << 10, InvalidArgument, "131072 bytes", of_command).await;

    let line = async |bytes: usize| {
        let mut argv = vec!["true".to_owned()];
        argv.extend(vec![text((64 << 10) - 1); 15]);
        let used: usize = argv.iter().map(|argument| argument.len() + 1).sum();
        argv.push(text(bytes - used - 1));
        tenant.run("box", command(argv)).await
    };
    ends_at(MIB, InvalidArgument, "1048576 bytes", line).await;
}

#[tokio::test]
async fn a_message_ends_at_four_mib_for_a_sandbox_and_for_a_service() {
    let tenant = Capped::with_box().await;
    let with_data = |bytes: usize| WriteFileRequest {
        sandbox: "box".into(),
        path: "file".into(),
        data: vec![0_u8; bytes].into(),
        finish: true,
        ..Default::default()
    };
    let framing = with_data(3 * MIB).encoded_len() - 3 * MIB;
    let write = async |bytes: usize| {
        let requests = stream::iter([with_data(bytes - framing)]);
        tenant.raw().files().write_file(requests).await.map_err(Fault::from)
    };
    ends_at(4 * MIB, LimitExceeded, "4194304", write).await;

    // No name is that long, but a service that says so has read it.
    for (bytes, reason, cause) in
        [(4 * MIB, InvalidArgument, "not a valid name"), (4 * MIB + 1, LimitExceeded, "4194304")]
    {
        let request = GetVolumeRequest { name: text(bytes - 5) };
        assert_eq!(request.encoded_len(), bytes);
        let answer = tenant.raw().volumes().get_volume(request).await;
        refused(answer.map_err(Fault::from), reason, cause);
    }
}

#[tokio::test]
async fn a_page_has_a_hundred_items_unless_asked_and_never_over_a_thousand() {
    let tenant = Capped::with_box().await;
    tenant.sh("box", "cd /dev/shm && seq 1001 | xargs touch").await;
    for (page_size, expected) in [(0, 100), (1000, 1000), (1001, 1000)] {
        let (sandbox, path) = ("box".into(), "/dev/shm".into());
        let request = ListDirectoryRequest { sandbox, path, page_size, ..Default::default() };
        let page = tenant.raw().files().list_directory(request).await.unwrap().into_inner();
        assert_eq!((page.files.len(), page.next_page_token.is_empty()), (expected, false));
    }
}

#[tokio::test]
async fn a_fork_ends_at_a_hundred_children() {
    let tenant = Capped::new().await;
    // The count is checked before the source is looked for, so no sandbox has to start.
    for (count, reason, cause) in [(100, NotFound, "none"), (101, InvalidArgument, "at most 100")] {
        let forked = tenant.fork_sandbox("sandboxes/none", "child", count, Labels::new()).await;
        refused(forked, reason, cause);
    }
}

#[tokio::test]
async fn lengths_of_time_end_at_a_year_and_periodic_snapshots_at_a_thousand() {
    const YEAR: usize = 365 * 24 * 60 * 60;
    let tenant = Capped::with_box().await;
    for (field, most, cause) in [
        ("idle_timeout", YEAR, "365 days"),
        ("time_limit", YEAR, "365 days"),
        ("interval", YEAR, "365 days"),
        ("keep_age", YEAR, "365 days"),
        ("keep_count", 1000, "more than 1000"),
    ] {
        let set = async |value: usize| {
            let mut sandbox = Sandbox { name: "box".into(), ..Default::default() };
            let mut schedule =
                SnapshotSchedule { interval: seconds(YEAR as i64), ..Default::default() };
            let time = seconds(value as i64);
            match field {
                "idle_timeout" => sandbox.idle_timeout = time,
                "time_limit" => sandbox.time_limit = time,
                "interval" => schedule.interval = time,
                "keep_age" => schedule.keep_age = time,
                _ => schedule.keep_count = value as u32,
            }
            sandbox.snapshot_schedule = Some(schedule);
            let fields = ["idle_timeout", "time_limit", "snapshot_schedule"];
            tenant.update_sandbox(sandbox, &fields).await
        };
        ends_at(most, InvalidArgument, cause, set).await;
    }
}

#[tokio::test]
async fn each_part_of_a_policy_ends_at_its_limit() {
    fn list(count: usize, item: fn(usize) -> String) -> String {
        format!("[{}]", Vec::from_iter((1..=count).map(item)).join(", "))
    }
    let tenant = Capped::new().await;
    for (part, most, cause) in [
        ("bytes", 256 << 10, "262144 bytes"),
        ("egress", 1000, "limit is 1000"),
        ("scope", 1000, "1000 paths"),
        ("ports", 100, "limit is 100"),
        ("methods", 100, "limit is 100"),
        ("paths", 100, "limit is 100"),
    ] {
        let apply = async |size: usize| {
            let rule = |items: String| format!("egress: [{{ host: a.test, {part}: {items} }}]");
            let name = "name: edge\n";
            let rest = match part {
                "bytes" => format!("#{}", text(size - name.len() - 1)),
                "egress" => format!("egress: {}", list(size, |n| format!("{{ host: h{n}.test }}"))),
                "scope" => format!("scope: {{ hidden: {} }}", list(size, |n| format!("p{n}"))),
                "ports" => rule(list(size, |n| n.to_string())),
                "methods" => rule(list(size, |n| "M".repeat(n))),
                _ => rule(list(size, |n| format!("/p{n}"))),
            };
            tenant.apply_policy(format!("{name}{rest}")).await
        };
        ends_at(most, InvalidArgument, cause, apply).await;
    }
}

#[tokio::test]
async fn a_schedule_that_names_no_count_keeps_ten_snapshots() {
    let tenant = Capped::new().await;
    let schedule = SnapshotSchedule { interval: seconds(3600), ..Default::default() };
    let asked = Sandbox { snapshot_schedule: Some(schedule), ..Default::default() };
    let made = tenant.try_sandbox("box", asked).await.unwrap();
    assert_eq!(made.snapshot_schedule.unwrap().keep_count, 10);
}

#[tokio::test]
async fn a_policy_names_32_secrets_and_looks_inside_200_hosts() {
    let tenant = Capped::new().await;
    let apply = async |count: usize, keys: fn(usize) -> String| {
        let rules = (0..count).map(|n| format!("\n  - {{ host: h{n}.test, {} }}", keys(n)));
        tenant.apply_policy(format!("name: edge\negress:{}", String::from_iter(rules))).await
    };
    for number in 0..=32 {
        tenant.set_secret(&format!("s{number}"), "value").await.unwrap();
    }
    let inject = |n| format!("inject: {{ header: Key, value: '{{secret:s{n}}}' }}");
    ends_at(32, InvalidArgument, "32 secrets", async |count| apply(count, inject).await).await;
    let inspect = async |count| apply(count, |_| "methods: [GET]".into()).await;
    ends_at(200, InvalidArgument, "200 hosts", inspect).await;
}

#[tokio::test]
async fn a_preview_ends_at_thirty_days_and_the_settings_of_a_manifest_at_64_kib() {
    let tenant = Capped::with_box().await;
    let preview = async |ttl: usize| {
        let (sandbox, ttl) = ("box".into(), seconds(ttl as i64));
        let asked = Preview { sandbox, port: 80, ttl, ..Default::default() };
        tenant.create_preview("", asked).await
    };
    ends_at(30 * 24 * 3600, InvalidArgument, "30 days", preview).await;

    let declare = async |bytes: usize| {
        // They count as protobuf, which takes 14 bytes to frame one model and one long setting.
        let settings = [("key".into(), text(bytes - "modelkey".len() - 14))].into();
        let declared = Manifest { model: "model".into(), settings, ..Default::default() };
        assert_eq!(declared.encoded_len(), bytes);
        let (source, manifest) = ("box".into(), Some(declared));
        let asked = CreateManifestRequest { source, manifest, ..Default::default() };
        tenant.create_manifest_with(asked).await
    };
    ends_at(64 << 10, InvalidArgument, "65536 bytes", declare).await;
}
