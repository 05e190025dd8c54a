//! What a ledger holds, and what one effect may take.

use std::fs;

use berth_api::limits::MIB;
use berth_client::Reason::InvalidArgument;

use super::{
    Capped, copy_row, ends_at, sealed_and_capped,
    times::{SECOND, lasts},
};
use crate::{
    egress::site::Site,
    harness::{eventually, sql},
};

/// Runs a test in a world of its own, where `box` has these egress rules.
fn under(rules: &[&str], test: impl AsyncFnOnce(&Site) + Send) {
    sealed_and_capped(async |site| {
        site.set_secret("token", "sk-0123456789abcdefghij").await.unwrap();
        site.start_with("box", rules).await;
        test(site).await;
    });
}

async fn copy_the_effect(site: &Site, count: usize) {
    let changed = "'uid', gen_random_uuid(), 'id', 'twin-' || n, 'identity', int4send(n),
                   'attempt_uid', gen_random_uuid()";
    copy_row(&site.mesh, "policy.effects", "true", count, changed).await;
}

async fn is_denied(site: &Site, path: &str, cause: &str) {
    let (status, said) = site.post("box", path, "-d x").await;
    assert!(status == 403 && said.contains(cause), "{status} {said}");
    assert_eq!(site.sent(path), 0);
}

#[test]
#[ignore = "slow: it has a mesh of its own, and a hundred thousand rows"]
fn a_ledger_ends_at_a_hundred_thousand_effects() {
    under(&["host: api.test, effect: true"], async |site| {
        let first = site.post("box", "first", "-d x").await;
        copy_the_effect(site, 99_998).await;
        assert_eq!(site.post("box", "last", "-d x").await.0, 201);
        is_denied(site, "past", "100000 effects").await;

        // A repeat takes no room, and a stranger has a ledger of its own.
        assert_eq!(site.post("box", "first", "-d x").await, first);
        site.start("stranger", "box").await;
        assert_eq!(site.post("stranger", "past", "-d x").await.0, 201);
    });
}

#[test]
#[ignore = "slow: it starts a mesh of its own"]
fn effects_that_await_approval_end_at_a_hundred() {
    let rules = [
        "host: api.test, paths: [/receipt/first, /receipt/last, /receipt/past], approval: true",
        "host: api.test, paths: [/receipt/free], effect: true",
    ];
    under(&rules, async |site| {
        let ask = async |path| site.post("box", path, "-d x").await.0;
        assert_eq!(ask("first").await, 428);
        copy_the_effect(site, 98).await;
        assert_eq!(ask("last").await, 428);
        is_denied(site, "past", "100 of them").await;
        assert_eq!(ask("free").await, 201);

        // A copy's request is sealed for another row, and cannot be opened.
        let real = "SELECT min(id) FROM policy.effects WHERE state = 'pending' AND id !~ '^twin'";
        site.decide_effect(&sql(&site.mesh, real).await, false).await.unwrap();
        assert_eq!(ask("past").await, 428);
    });
}

#[test]
#[ignore = "slow: it starts a mesh of its own"]
fn an_effect_sends_32_mib_and_one_mib_of_its_answer_is_recorded() {
    let rule = r#"host: api.test, effect: true,
        inject: { header: Authorization, value: "Bearer {secret:token}" }"#;
    under(&[rule], async |site| {
        for (path, size, expected) in
            [("most", 32 * MIB, (201, 1)), ("past", 32 * MIB + 1, (413, 0))]
        {
            site.sh("box", &format!("truncate -s {size} /tmp/body")).await;
            let (status, said) = site.post("box", path, "--data-binary @/tmp/body").await;
            assert_eq!((status, site.sent(path)), expected, "{said}");
        }

        let files = site.mock.root.join("files");
        fs::create_dir_all(&files).unwrap();
        for (size, recorded) in [(MIB, MIB), (MIB + 1, 0)] {
            fs::write(files.join(size.to_string()), vec![b'x'; size as usize]).unwrap();
            let post = format!(
                "-d x -o /dev/null -w '%{{http_code}} %{{size_download}}' https://api.test/files/{size}"
            );
            assert_eq!(site.curl("box", &post).await, format!("200 {size}"));
            assert_eq!(site.curl("box", &post).await, format!("200 {recorded}"));
            assert_eq!(site.mock.seen(&format!("/files/{size}")).len(), 1);
        }
    });
}

#[test]
#[ignore = "slow: it waits for a hundred seconds"]
fn an_answer_is_awaited_for_a_hundred_seconds() {
    under(&["host: api.test, effect: true"], async |site| {
        site.hold("silent", true);
        let post = async { assert!(site.post("box", "silent", "-m 300 -d x").await.0 >= 400) };
        lasts("the wait for an answer", 100 * SECOND, post).await;
        assert_eq!((site.post("box", "silent", "-d x").await.0, site.sent("silent")), (409, 1));
    });
}

#[test]
#[ignore = "slow: it sends 64 MiB, and waits for thirty seconds"]
fn a_sandbox_has_64_mib_of_bodies_under_way_and_a_repeat_waits_thirty_seconds() {
    under(&["host: api.test, effect: true"], async |site| {
        site.start("other", "box").await;
        site.sh("box", &format!("truncate -s {} /tmp/body", 32 * MIB)).await;
        let held = async |sandbox, path, body| {
            site.hold(path, true);
            assert_eq!(site.post(sandbox, path, &format!("-m 300 {body}")).await.0, 201);
        };
        let arrives = async |path| eventually(path, async || site.sent(path) == 1).await;

        let past = async {
            arrives("first").await;
            arrives("second").await;
            let (status, said) = site.post("box", "past", "-d x").await;
            assert_eq!((status, site.sent("past")), (429, 0), "{said}");
            assert_eq!(site.post("other", "past", "-d x").await.0, 201);
            site.hold("first", false);
            site.hold("second", false);
        };
        let large = "--data-binary @/tmp/body";
        tokio::join!(held("box", "first", large), held("box", "second", large), past);

        let repeat = async {
            arrives("slow").await;
            let again = async { assert_eq!(site.post("box", "slow", "-m 300 -d x").await.0, 409) };
            lasts("a repeat", 30 * SECOND, again).await;
            site.hold("slow", false);
        };
        tokio::join!(held("box", "slow", "-d x"), repeat);
    });
}

#[test]
#[ignore = "slow: it has a mesh of its own, and sends a hundred effects"]
fn an_edit_lists_a_hundred_of_the_effects_that_it_crosses() {
    under(&["host: api.test, effect: true"], async |site| {
        site.create_snapshot("box", "before", <_>::default()).await.unwrap();
        // Copies of a row would not open.
        for (id, paths, more) in [("edge", "[1-100]", false), ("past", "101", true)] {
            site.curl("box", &format!("-d x 'http://api.test/receipt/{paths}'")).await;
            let forked = site.fork_sandbox("before", id, 0, <_>::default()).await.unwrap();
            let review = forked.review.unwrap();
            assert_eq!((review.crossed.len(), review.more_crossed), (100, more));
        }
    });
}

#[tokio::test]
async fn a_workflow_shows_twenty_ways() {
    let tenant = Capped::with_box().await;
    for count in [19, 20, 21] {
        let results = (0..count).map(|n| format!("\n  result-{n}: {{ calls: [call-{n}] }}"));
        let document = format!("results:{}", String::from_iter(results));
        let ways = tenant.register_workflow("box", document).await.unwrap().ways;
        assert_eq!(ways.len(), count.min(20));
        tenant.delete_workflow("box").await.unwrap();
    }
}

#[tokio::test]
async fn a_workflow_file_ends_at_256_kib() {
    let tenant = Capped::with_box().await;
    let register = async |size: usize| {
        let mut document = b"results:\n  shipped: { calls: [deploy] }\n#".to_vec();
        document.resize(size, b'x');
        tenant.register_workflow("box", document).await?;
        tenant.delete_workflow("box").await
    };
    ends_at(256 << 10, InvalidArgument, "262144 bytes", register).await;
}
