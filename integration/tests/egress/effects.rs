//! Actions that no restore, fork or crash repeats, and approvals.

use std::time::SystemTime;

use berth_api::{Reason, name::id_of, policy::v1::effect::State, volume::v1::event::Kind};
use berth_client::{Client, Effect, Key, Residency, Sandbox, command};
use berth_dev::Manifest;
use futures::future::join_all;
use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use super::{
    API, BEARER, TOKEN, VERSIONS, mentions,
    sealed::{sealed, sealed_alone, sealed_with_store},
    site::Site,
};
use crate::harness::{all, eventually, refused};

impl Site {
    /// Posts to `/receipt/PATH`, and gives the status and the body.
    pub async fn post(&self, sandbox: &str, path: &str, options: &str) -> (u16, String) {
        let said = self
            .curl(
                sandbox,
                &format!(
                    "-X POST -w '\\n%{{http_code}}' {options} 'https://api.test/receipt/{path}'"
                ),
            )
            .await;
        let (body, status) = said.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), body.trim().into())
    }

    pub fn sent(&self, path: &str) -> usize {
        self.mock.seen(&format!("/receipt/{path}")).len()
    }

    pub fn hold(&self, path: &str, held: bool) {
        let path = format!("/receipt/{path}");
        self.mock
            .held
            .send_modify(|all| _ = if held { all.insert(path) } else { all.remove(&path) });
    }

    pub async fn effects(&self, state: State) -> Vec<Effect> {
        all(self.list_effects("", state)).await
    }
}

#[test]
fn a_restore_or_a_fork_gets_the_recorded_answer_and_says_what_it_crosses() {
    sealed_with_store(async |site| {
        site.set_secret("token", TOKEN).await.unwrap();
        site.start_with(
            "box",
            &[API, "host: api.test, paths: [/receipt/once, /echo], effect: true"],
        )
        .await;
        site.create_snapshot("box", "unpaid", <_>::default()).await.unwrap();
        let pay = "-H 'Idempotency-Key: order-7' -d amount=5";
        let paid = site.post("box", "once", pay).await;
        assert_eq!(
            (paid.0, site.mock.credentials("/receipt/once")),
            (201, vec![BEARER.to_owned()])
        );

        let crossed = site.restore_sandbox("box", "unpaid").await.unwrap().review.unwrap().crossed;
        assert_eq!(
            Vec::from_iter(crossed.iter().map(|it| (&*it.url, it.status))),
            [("https://api.test/receipt/once", 201)]
        );
        let forked = site.fork_sandbox("unpaid", "child", 0, <_>::default()).await.unwrap();
        assert_eq!(forked.review.unwrap().crossed, crossed);
        assert_eq!(site.fork_sandbox("box", "live", 0, <_>::default()).await.unwrap().review, None);
        for (sandbox, options) in [
            ("box", VERSIONS[0]),
            ("child", VERSIONS[1]),
            ("live", "-H 'Transfer-Encoding: chunked' -H 'Expect: 100-continue'"),
        ] {
            assert_eq!(
                site.post(sandbox, "once", &format!("{options} {pay}")).await,
                paid,
                "{sandbox}"
            );
        }
        let (status, said) =
            site.post("box", "once", "-H 'Idempotency-Key: order-7' -d amount=500").await;
        assert_eq!((status, site.sent("once")), (422, 1), "{said}");
        let story =
            Vec::from_iter(site.logged("box", Kind::Effect).await.into_iter().map(|it| it.text));
        assert_eq!(
            story,
            ["sent and answered", "not sent again"]
                .map(|end| format!("POST https://api.test/receipt/once: {end}"))
        );

        // Another key is another action, a read is none, and a stranger has a ledger of its own.
        assert_ne!(
            site.post("child", "once", "-H 'Idempotency-Key: order-8' -d amount=5").await,
            paid
        );
        assert_ne!(
            site.curl("box", "https://api.test/receipt/once").await,
            site.curl("box", "https://api.test/receipt/once").await
        );
        site.start("stranger", "box").await;
        assert_ne!(site.post("stranger", "once", pay).await, paid);
        site.start("adopter", "box").await;
        site.restore_sandbox("adopter", "unpaid").await.unwrap();
        assert_eq!(site.post("adopter", "once", pay).await, paid);
        let merged = site.merge("child", "box").await.unwrap().review.unwrap().crossed;
        assert_eq!(Vec::from_iter(merged.iter().map(|it| &it.sandbox)), ["child"]);

        for _ in 0..2 {
            let echoed = site.curl("box", "-d x https://api.test/echo/plain/effect").await;
            assert!(echoed.starts_with("<Bearer ") && !echoed.contains(TOKEN), "{echoed}");
        }
    });
}

#[test]
fn with_no_key_the_rule_says_what_one_action_is_however_its_path_is_spelled() {
    sealed(async |site| {
        let rules = [
            "host: api.test",
            "host: api.test, paths: [/receipt/fields], effect: { fields: [order] }",
            "host: api.test, paths: [/receipt/whole], effect: { key: none }",
        ];
        site.start_with("box", &rules).await;
        let first = site.post("box", "fields", r#"-d '{"order": "7", "nonce": 1}'"#).await;
        assert_eq!(site.post("box", "fields", r#"-d '{"nonce": 2, "order": "7"}'"#).await, first);
        assert_eq!(site.post("box", "fields", "-d order=7").await, first);
        assert_ne!(site.post("box", "fields", "-d order=8").await, first);
        let (status, said) = site.post("box", "fields", "-d other=7").await;
        assert_eq!((status, site.sent("fields")), (400, 2), "{said}");

        let first = site.post("box", "whole?a", "-H 'Idempotency-Key: 1' -d x").await;
        assert_eq!(site.post("box", "whole?a", "-H 'Idempotency-Key: 2' -d x").await, first);
        assert_ne!(site.post("box", "whole?b", "-d x").await, first);
        for path in ["/whole", "%77hole", "WHOLE", "whole.json", "whole;x"] {
            let post = async || site.post("box", path, "--path-as-is -d x").await;
            assert_eq!(post().await, post().await, "{path}");
        }
        let plain =
            site.curl("box", "--http2-prior-knowledge -d x http://api.test/receipt/whole/h2").await;
        assert_eq!(site.sent("whole/h2"), 0, "{plain}");
    });
}

#[test]
fn of_forks_that_race_one_sends_and_all_get_its_answer() {
    sealed(async |site| {
        site.start_with("box", &["host: api.test, effect: true"]).await;
        site.fork_sandbox("box", "try", 3, <_>::default()).await.unwrap();
        site.hold("race", true);
        let racers = join_all(
            ["box", "try-1", "try-2", "try-3", "box"].map(|id| site.post(id, "race", "-d x")),
        );
        let release = async {
            eventually("one has been sent", async || site.sent("race") == 1).await;
            refused(
                site.settle_effect(&site.effects(State::Sending).await[0].name, false).await,
                Reason::WrongEffectState,
                "on its way",
            );
            site.hold("race", false);
        };
        let (answers, ()) = tokio::join!(racers, release);
        assert!(answers.iter().all(|it| it.0 == 201 && *it == answers[0]), "{answers:?}");
        assert_eq!(site.sent("race"), 1);
    });
}

#[test]
fn an_outcome_that_is_lost_stays_unknown_until_a_person_settles_it() {
    sealed_alone(&[], async |site| {
        site.start_with("box", &["host: api.test, effect: true"]).await;
        for (path, done) in [("proxy", true), ("stop", false)] {
            site.hold(path, true);
            let script = format!("curl -s -d x https://api.test/receipt/{path}");
            site.start_process("box", command(["sh", "-c", &script])).await.unwrap();
            eventually("it has been sent", async || site.sent(path) == 1).await;
            if done {
                kill_process(site.mesh.proxy_of("host-1").unwrap(), Signal::KILL).unwrap();
            } else {
                site.stop_sandbox("box").await.unwrap();
                site.start_sandbox("box").await.unwrap();
            }
            eventually("it is unknown", async || site.effects(State::Unknown).await.len() == 1)
                .await;
            site.hold(path, false);
            let (status, said) = site.post("box", path, "-d x").await;
            assert_eq!((status, site.sent(path)), (409, 1), "{said}");

            site.settle_effect(&site.effects(State::Unknown).await[0].name, done).await.unwrap();
            let expected = if done { (200, 1) } else { (201, 2) };
            assert_eq!((site.post("box", path, "-d x").await.0, site.sent(path)), expected);
        }

        // With no ledger, nothing goes out.
        site.mesh.take_down("volume");
        assert_eq!((site.post("box", "down", "-d x").await.0, site.sent("down")), (503, 0));
        site.mesh.bring_up("volume");
        eventually("it goes out", async || site.post("box", "down", "-d x").await.0 == 201).await;
    });
}

#[test]
fn a_grant_that_a_backup_has_is_not_good_after_a_recovery_since_it_may_have_been_used() {
    sealed_with_store(async |site| {
        site.start_with("box", &["host: api.test, approval: true"]).await;
        let ask = async |path| site.post("box", path, "-d x").await.0;
        assert_eq!((ask("before").await, ask("after").await), (428, 428));
        let [before, after] = &site.effects(State::Pending).await[..] else { panic!() };
        site.decide_effect(&before.name, true).await.unwrap();
        let backup = SystemTime::now();
        site.decide_effect(&after.name, true).await.unwrap();

        let findings = site.mesh.admin().recover_region(backup).await.unwrap().findings;
        let doubted = findings.iter().filter(|it| it.resource.starts_with("effects/"));
        let doubted = Vec::from_iter(doubted.map(|it| id_of(&it.resource)));
        assert_eq!(doubted, [id_of(&before.name)]);
        assert_eq!(site.get_effect(&before.name).await.unwrap().state(), State::Unknown);
        assert_eq!((ask("before").await, site.sent("before")), (409, 0));
        assert_eq!(ask("after").await, 201);
    });
}

#[test]
fn a_grant_is_good_for_one_action_while_its_sandbox_sleeps() {
    sealed(async |site| {
        site.start_with("box", &["host: api.test, approval: true"]).await;
        let ask = async |key: u8, amount: u32| {
            site.post("box", "approved", &format!("-H 'Idempotency-Key: {key}' -d amount={amount}"))
                .await
        };
        let (status, said) = ask(1, 5).await;
        assert_eq!((status, ask(1, 5).await.0, ask(2, 6).await.0), (428, 428, 428), "{said}");
        let [first, second] = &site.effects(State::Pending).await[..] else { panic!() };
        mentions(&said, &[first.name.rsplit('/').next().unwrap(), "approval"]);
        assert_eq!(first.body, "amount=5");

        let key = Key { sandbox: "box".into(), ..Default::default() };
        let bound =
            site.with_token(site.create_key_with("", "bound", key).await.unwrap().token).unwrap();
        refused(bound.decide_effect(&first.name, true).await, Reason::NotAllowed, "key");
        site.pause_sandbox("box").await.unwrap();
        let script = format!(
            "berth approval list | wc -l; berth approval grant {} | cut -c-7; berth approval deny {} | cut -c-6",
            first.name, second.name
        );
        assert_eq!(
            String::from_utf8(site.shell(&script).output().await.unwrap().stdout).unwrap(),
            "3\ngranted\ndenied\n"
        );

        assert_eq!((ask(1, 5000).await.0, ask(2, 6).await.0, site.sent("approved")), (422, 403, 0));
        let sent = ask(1, 5).await;
        assert_eq!(
            (sent.0, ask(1, 5).await, ask(3, 5).await.0, site.sent("approved")),
            (201, sent.clone(), 428, 1)
        );
        refused(site.decide_effect(&first.name, false).await, Reason::WrongEffectState, "answered");
        site.settle_effect(&second.name, false).await.unwrap();
        assert_eq!(ask(2, 7).await.0, 428);

        // No read passes for an action.
        assert_eq!(site.post("box", "approved", "-X GET -d x").await.0, 400);
        site.curl("box", "-H 'X-HTTP-Method-Override: POST' https://api.test/receipt/override")
            .await;
        assert!(
            !site.mock.seen("/receipt/override")[0].headers.contains_key("x-http-method-override")
        );
    });
}

#[test]
fn a_volume_takes_its_ledger_to_another_region_where_its_policy_and_secret_work() {
    let store = TempDir::new().unwrap();
    let settings =
        [("BERTH_OBJECT_STORE", store.path().to_str().unwrap()), ("BERTH_DEV_REGIONS", "2")];
    sealed_alone(&settings, async |site| {
        let regions = vec!["region-1".into(), "region-2".into()];
        let residency = Some(Residency { regions, replicate: vec![<_>::default()] });
        let tenant = berth_client::Tenant { name: site.id.clone(), residency, ..<_>::default() };
        site.mesh.admin().update_tenant(tenant, &["residency"]).await.unwrap();
        site.set_secret("token", TOKEN).await.unwrap();
        let rules = [API, "host: api.test, paths: [/receipt/paid, /receipt/new], effect: true"];
        let policy = site.start_with("box", &rules).await.policy;
        assert_eq!(site.post("box", "paid", "-d amount=5").await.0, 201);

        let second =
            Manifest::load(&site.mesh.dev.directory.join("regions/region-2")).unwrap().unwrap();
        let abroad = Client::new(second.url("gateway"), &site.token).unwrap();
        eventually("the image is there", async || abroad.get_image("tools").await.is_ok()).await;
        abroad.promote_volume("box", false).await.unwrap();
        let new = Sandbox { image: "tools".into(), volume: "box".into(), policy, ..<_>::default() };
        abroad.create_sandbox("box", new).await.unwrap();
        for path in ["paid", "new"] {
            let url = format!("https://api.test/receipt/{path}");
            let outcome =
                abroad.run("box", command(["curl", "-fsS", "-d", "amount=5", &url])).await.unwrap();
            assert_eq!(outcome.exit.code, 0, "{outcome:?}");
            assert_eq!(site.mock.credentials(&format!("/receipt/{path}")), [BEARER]);
        }
        eventually("both are in the first region's ledger", async || {
            site.effects(State::Answered).await.len() == 2
        })
        .await;
    });
}
