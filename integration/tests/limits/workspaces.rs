//! How much a merge, a diff or a lint takes on.

use berth_api::limits::MIB;
use berth_client::{
    DiffRequest, MergeRequest,
    Reason::{InvalidArgument, LimitExceeded},
};
use bytes::Bytes;

use super::{Capped, ends_at};
use crate::harness::{Mesh, NO_TIMER, all, refused};

fn merging() -> MergeRequest {
    MergeRequest { from: "try".into(), into: "box".into(), ..Default::default() }
}

fn diffing() -> DiffRequest {
    DiffRequest { from: "box".into(), to: "try".into(), ..Default::default() }
}

/// `box` after `base`, and its fork `try`, on a mesh whose peaks are theirs alone.
async fn forked_alone(base: &str) -> Capped {
    let tenant = Capped::on(&Mesh::with(&[NO_TIMER])).await;
    tenant.sandbox("box").await;
    tenant.sh("box", base).await;
    tenant.branch("box", "try").await;
    tenant
}

#[tokio::test]
#[ignore = "slow: it merges a hundred thousand files"]
async fn a_merge_ends_at_a_hundred_thousand_paths() {
    let tenant = forked_alone("true").await;
    // Far faster than a guest would make them.
    let volume = tenant.get_volume("try").await.unwrap().uid;
    let directory = tenant.pool().join("volumes").join(volume);
    for number in 0..=100_000 {
        std::fs::File::create(directory.join(number.to_string())).unwrap();
    }
    refused(tenant.merge("try", "box").await, LimitExceeded, "100000 files");
    assert_eq!(tenant.sh("box", "ls").await, "");

    tenant.sh("try", "rm 0").await;
    let merged = tenant.merge("try", "box").await.unwrap();
    assert_eq!((merged.change_count, merged.changes.len()), (100_000, 1000));
    assert_eq!(tenant.sh("box", "echo * | wc -w").await, "100000");
}

#[tokio::test]
#[ignore = "slow: it merges 64 MiB of text"]
async fn a_merge_ends_at_64_mib_of_names_and_merged_text() {
    // Each of sixteen files comes to 4 MiB, with its name and the two bytes that the target adds.
    let base = format!(
        "(seq 5; head -c {} /dev/zero | tr '\\0' x; echo; seq 5) > a
        for name in b c d e f g h i j k l m n o p; do cp a $name; done",
        4 * MIB - 24
    );
    let tenant = forked_alone(&base).await;
    tenant.sh("try", "for name in ?; do printf t | dd of=$name conv=notrunc; done; touch z").await;
    tenant.sh("box", "for name in ?; do echo o >> $name; done").await;
    refused(tenant.merge("try", "box").await, LimitExceeded, "67108864 bytes");

    tenant.sh("try", "rm z").await;
    assert_eq!(tenant.merge("try", "box").await.unwrap().change_count, 16);
    let merged = tenant.sh("box", "head -n 1 p; tail -n 1 p; stat -c %s p").await;
    assert_eq!(merged, format!("t\no\n{}", 4 * MIB - 1));
}

#[tokio::test]
#[ignore = "slow: it writes two thousand files"]
async fn a_merge_lists_a_thousand_conflicts() {
    let tenant = Capped::with_box().await;
    tenant.branch("box", "try").await;
    for side in ["box", "try"] {
        tenant.sh(side, &format!("for n in $(seq 1001); do echo {side} > $n; done")).await;
    }
    for (keep_paths, count) in [(vec!["1".into()], 1000), (Vec::new(), 1001)] {
        let asked = MergeRequest { dry_run: true, keep_paths, ..merging() };
        let found = tenant.merge_with(asked).await.unwrap();
        assert_eq!((found.conflict_count, found.conflicts.len()), (count, 1000));
    }
}

#[tokio::test]
async fn the_paths_that_a_merge_or_a_diff_names_end_at_a_hundred() {
    let tenant = Capped::with_box().await;
    tenant.branch("box", "try").await;
    for field in ["keep_paths", "take_paths", "paths", "excluded_paths"] {
        let name = async |count: usize| {
            let paths = Vec::from_iter((0..count).map(|n| Bytes::from(n.to_string())));
            let merge = async |asked| tenant.merge_with(asked).await.map(drop);
            let diff = async |asked| tenant.diff_with(asked).await.map(drop);
            match field {
                "keep_paths" => merge(MergeRequest { keep_paths: paths, ..merging() }).await,
                "take_paths" => merge(MergeRequest { take_paths: paths, ..merging() }).await,
                "paths" => diff(DiffRequest { paths, ..diffing() }).await,
                _ => diff(DiffRequest { excluded_paths: paths, ..diffing() }).await,
            }
        };
        ends_at(100, InvalidArgument, "100 paths", name).await;
    }
}

#[tokio::test]
async fn a_patch_ends_at_4_mib_or_200_000_lines_and_looks_for_a_zero_in_8000_bytes() {
    let tenant = Capped::with_box().await;
    tenant.branch("box", "try").await;
    let text = |bytes: u64| format!("head -c {bytes} /dev/zero | tr '\\0' x");
    for (write, start) in [
        (text(4 * MIB), "@@ "),
        (text(4 * MIB + 1), "Files "),
        ("seq 200000".into(), "@@ "),
        ("seq 200001".into(), "Files "),
        (format!("{}; printf '\\0'", text(7999)), "Binary files "),
        (format!("{}; printf '\\0'", text(8000)), "@@ "),
    ] {
        tenant.sh("try", &format!("({write}) > file")).await;
        let parts = tenant.diff_with(DiffRequest { patch: true, ..diffing() }).await.unwrap();
        let patch = String::from_utf8_lossy(&all(parts).await[0].patch).into_owned();
        assert!(patch.lines().any(|line| line.starts_with(start)), "{write}: {patch:.200}");
    }
}

#[tokio::test]
async fn a_lint_reads_files_of_one_mib() {
    let tenant = Capped::with_box().await;
    for (size, expected) in [(MIB, (1, 0)), (MIB + 1, (0, 1))] {
        tenant.sh("box", &format!("yes | head -c {size} > file")).await;
        let (_, summary) = tenant.findings("box").await;
        assert_eq!((summary.read_files, summary.large_files), expected);
    }
}
