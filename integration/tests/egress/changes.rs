//! Policies and secrets that change under a running sandbox.

use std::time::{Duration, Instant};

use berth_api::policy::v1::audit_event::Verdict;
use berth_client::ForkSandboxRequest;

use super::{API, OPEN, VERSIONS, mentions, sealed::sealed, site::Site};
use crate::harness::{eventually, in_time};

const OTHER: &str = "host: other.test";

async fn reaches(site: &Site, sandbox: &str, host: &str) -> bool {
    site.curl(sandbox, &format!("https://{host}/")).await == "ok"
}

#[test]
fn a_change_holds_within_a_second_and_cuts_what_it_no_longer_allows() {
    sealed(async |site| {
        site.start_with("box", &[OPEN]).await;
        // How long after each change the last request began that still met the old rules.
        let mut lags = Vec::new();
        for open in [false, true, false, true, false] {
            site.allow("box", if open { &[OPEN] } else { &[] }).await;
            let (applied, mut lag) = (Instant::now(), Duration::ZERO);
            eventually("it holds", async || {
                let began = applied.elapsed();
                let holds = reaches(site, "box", "open.test").await == open;
                lag = if holds { lag } else { began };
                holds
            })
            .await;
            lags.push(lag);
        }
        lags.sort();
        // The median, since a busy machine may stall any one of them.
        assert!(lags[2] < Duration::from_secs(1), "{lags:?}");

        site.allow("box", &[OPEN, OTHER, "host: api.test, paths: [/endless]"]).await;
        eventually("it holds", async || reaches(site, "box", "open.test").await).await;
        let download = async |arguments: &str| {
            site.begin("box", &format!("curl -sSN {arguments}/endless"), "tick").await
        };
        let mut doomed =
            vec![download("https://open.test").await, download("http://open.test").await];
        for version in VERSIONS {
            doomed.push(download(&format!("{version} https://api.test")).await);
        }
        let spared = download("https://other.test").await;
        site.allow("box", &[OTHER, "host: api.test, paths: [/else]"]).await;
        for download in doomed {
            let outcome = in_time("it is cut", download.outcome()).await.unwrap();
            assert_ne!(outcome.exit.code, 0, "it passed for complete");
        }
        let cut = site.audited("box", |it| it.port == 443 && it.message.contains("cut")).await;
        assert!(cut.verdict() == Verdict::Denied && cut.received_bytes > 0, "{cut:?}");
        assert_eq!(spared.handle().get().await.unwrap().exit, None);
    });
}

#[test]
fn a_kept_connection_follows_a_rotation_and_a_revocation() {
    sealed(async |site| {
        site.set_secret("token", "first-value").await.unwrap();
        site.start_with("box", &[API]).await;
        let mut callers = Vec::new();
        let paths = VERSIONS.map(|version| format!("/kept{version}/"));
        for (version, path) in VERSIONS.iter().zip(&paths) {
            let url = format!("https://api.test{path}[1-9999]");
            let script =
                format!("curl -sSN {version} --rate 10/s --fail-early --fail-with-body {url}");
            callers.push(site.begin("box", &script, "ok").await);
        }
        site.set_secret("token", "second-value").await.unwrap();
        for path in &paths {
            let rotated =
                async || site.mock.credentials(path).ends_with(&["Bearer second-value".into()]);
            eventually("it has the new value", rotated).await;
        }
        site.delete_secret("token").await.unwrap();
        for (caller, path) in callers.into_iter().zip(&paths) {
            assert_ne!(in_time("it is refused", caller.outcome()).await.unwrap().exit.code, 0);
            let seen = site.mock.seen(path);
            assert!(seen.iter().all(|request| request.connection == seen[0].connection));
            let mut credentials = site.mock.credentials(path);
            credentials.dedup();
            assert_eq!(credentials, ["Bearer first-value", "Bearer second-value"]);
        }
        let answer = site.curl("box", "https://api.test/revoked").await;
        mentions(&answer, &["egress denied", "secret \"token\" does not exist"]);
        assert_eq!(site.mock.seen("/revoked"), []);
    });
}

#[test]
fn no_restore_or_fork_revives_the_past_and_a_fork_may_have_its_own_policy() {
    sealed(async |site| {
        site.set_secret("token", "old-value").await.unwrap();
        site.start_with("box", &[API, OPEN]).await;
        assert_eq!(site.curl("box", "https://open.test/ https://api.test/past").await, "ok\nok");
        site.save_memory("box", "past").await.unwrap();
        site.set_secret("token", "new-value").await.unwrap();
        site.allow("box", &[API]).await;
        site.allow("own", &[OTHER]).await;

        site.restore_sandbox("box", "past").await.unwrap();
        site.fork_live("past", "heir").await.unwrap();
        for sandbox in ["box", "heir"] {
            assert!(!reaches(site, sandbox, "open.test").await, "{sandbox}");
            assert_eq!(site.curl(sandbox, "https://api.test/past").await, "ok", "{sandbox}");
        }
        let expected = ["Bearer old-value", "Bearer new-value", "Bearer new-value"];
        assert_eq!(site.mock.credentials("/past"), expected);

        let fork = ForkSandboxRequest {
            source: "box".into(),
            sandbox_id: "stranger".into(),
            policy: "own".into(),
            memory: true,
            ..Default::default()
        };
        site.fork(fork).await.unwrap();
        for (sandbox, its, anothers) in
            [("stranger", "other.test", "api.test"), ("box", "api.test", "other.test")]
        {
            assert!(reaches(site, sandbox, its).await, "{sandbox}");
            assert!(!reaches(site, sandbox, anothers).await, "{sandbox}");
        }

        // Nor does a change pass by one that is paused.
        site.pause_sandbox("stranger").await.unwrap();
        site.allow("own", &[OPEN]).await;
        assert!(!reaches(site, "stranger", "other.test").await);
        assert!(reaches(site, "stranger", "open.test").await);
    });
}
