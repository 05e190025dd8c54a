//! Forks, restores and merges under a registered workflow.

use berth_api::{
    Reason,
    policy::v1::{Way, effect::State},
};
use berth_client::{EditOptions, ForkSandboxRequest, MergeRequest, RestoreSandboxRequest};

use super::{
    mentions,
    sealed::{sealed, sealed_with_store},
    site::Site,
};
use crate::harness::{eventually, refused};

const SHIP: &str =
    "results:\n  shipped: { calls: [approve, deploy], before: [[approve, deploy]] }\n";

impl Site {
    /// Makes `box`, whose actions are at `/receipt/TEST/ACTION`.
    async fn start_actor(&self, test: &str) {
        let rule = |action| {
            format!(
                "host: api.test, paths: [/receipt/{test}/{action}], effect: {{ action: {action} }}"
            )
        };
        self.start_with(
            "box",
            &["approve", "deploy", "report"].map(rule).each_ref().map(String::as_str),
        )
        .await;
    }

    /// Each request differs, and so is the same action only by its name.
    async fn act(&self, sandbox: &str, path: &str) -> (u16, String) {
        self.post(sandbox, path, "-d $RANDOM$$").await
    }
}

fn spelled(ways: &[Way]) -> Vec<String> {
    let mut ways = Vec::from_iter(ways.iter().map(|way| way.calls.join(", ")));
    ways.sort();
    ways
}

fn fork(source: &str, id: &str, parallel: bool, then: &str) -> ForkSandboxRequest {
    let edit = Some(EditOptions { parallel, then: then.into(), give_up: false });
    ForkSandboxRequest { source: source.into(), sandbox_id: id.into(), edit, ..Default::default() }
}

#[test]
fn a_workflow_with_no_safe_way_or_a_mistake_is_refused() {
    sealed(async |site| {
        site.start_actor("refused").await;
        let paper = "results:\n  shipped: { calls: [deploy, approve] }\n  reported: { calls: [deploy, report] }
orders: [[approve, deploy], [deploy, report]]";
        refused(site.register_workflow("box", paper).await, Reason::UnsafeEdit, "no safe way");
        for (document, cause) in [
            ("result: {}", "unknown field"),
            ("results: { a: { calls: [x], before: [[x, y]] } }", "\"y\""),
        ] {
            refused(site.register_workflow("box", document).await, Reason::InvalidArgument, cause);
        }
        refused(site.get_workflow("box").await, Reason::NotFound, "no workflow");
        let saved = format!("\u{feff}\r\n{}", SHIP.replace('\n', "\r\n"));
        assert_eq!(
            spelled(&site.register_workflow("box", saved).await.unwrap().ways),
            ["box:approve, box:deploy"]
        );
        refused(site.register_workflow("box", SHIP).await, Reason::AlreadyExists, "box");
    });
}

#[test]
fn the_proxy_enforces_the_ways_that_a_restore_leaves() {
    sealed(async |site| {
        site.start_actor("restore").await;
        site.register_workflow("box", SHIP).await.unwrap();
        site.create_snapshot("box", "start", <_>::default()).await.unwrap();
        let (status, said) = site.act("box", "restore/deploy").await;
        assert_eq!((status, site.sent("restore/deploy")), (403, 0));
        mentions(&said, &["\"deploy\" is not among the next calls"]);

        // A verdict waits for the call that is in flight.
        site.hold("restore/approve", true);
        let impatient = site.with_retry_for(<_>::default());
        let (approved, _) = tokio::join!(site.act("box", "restore/approve"), async {
            eventually("it has been sent", async || site.sent("restore/approve") == 1).await;
            refused(
                impatient.restore_sandbox("box", "start").await,
                Reason::Unavailable,
                "waits for effect-",
            );
            site.hold("restore/approve", false);
        });
        site.create_snapshot("box", "approved", <_>::default()).await.unwrap();
        refused(
            site.restore_sandbox("box", "start").await,
            Reason::UnsafeEdit,
            "consent to give up \"shipped\"",
        );
        let restore = async |snapshot: &str| {
            let edit = Some(EditOptions { give_up: true, ..Default::default() });
            let request = RestoreSandboxRequest {
                name: "box".into(),
                snapshot: snapshot.into(),
                edit,
                ..Default::default()
            };
            spelled(&site.restore_with(request).await.unwrap().review.unwrap().ways)
        };
        assert_eq!(restore("approved").await, ["box:deploy"]);
        assert_eq!(restore("start").await, ["box:approve (recorded), box:deploy"]);
        assert_eq!(site.act("box", "restore/deploy").await.0, 403);
        assert_eq!(site.act("box", "restore/approve").await, approved);
        assert_eq!(site.act("box", "restore/deploy").await.0, 201);

        // A fork of a snapshot runs beside its source.
        let beside = site.fork(fork("approved", "beside", false, "")).await.unwrap();
        assert_eq!(spelled(&beside.review.unwrap().ways), ["beside:deploy (recorded)"]);
        assert_eq!(site.act("beside", "restore/deploy").await.0, 201);
        assert_eq!((site.sent("restore/approve"), site.sent("restore/deploy")), (1, 1));
        assert_eq!(spelled(&site.get_workflow("beside").await.unwrap().ways), [""]);
    });
}

#[test]
fn the_first_of_two_alternatives_to_act_is_chosen_and_a_merge_hands_its_work_on() {
    sealed_with_store(async |site| {
        site.start_actor("choice").await;
        site.register_workflow("box", SHIP).await.unwrap();
        let forked =
            site.with_request_id("once").fork(fork("box", "try", false, "")).await.unwrap();
        assert_eq!(
            site.with_request_id("once").fork(fork("box", "try", false, "")).await.unwrap().review,
            forked.review
        );
        assert_eq!(
            spelled(&forked.review.unwrap().ways),
            ["box:approve, box:deploy", "try:approve, try:deploy"]
        );
        // A fork that fails leaves no branch, and holds nothing up.
        refused(site.fork(fork("box", "try", false, "")).await, Reason::AlreadyExists, "try");

        assert_eq!(site.act("try", "choice/approve").await.0, 201);
        assert_eq!(site.act("box", "choice/deploy").await.0, 403);
        refused(site.merge("box", "try").await, Reason::UnsafeEdit, "already made a call");
        let edit = Some(EditOptions { give_up: true, ..Default::default() });
        let merged = site
            .merge_with(MergeRequest {
                from: "try".into(),
                into: "box".into(),
                edit,
                ..Default::default()
            })
            .await;
        assert_eq!(spelled(&merged.unwrap().review.unwrap().ways), ["box:deploy"]);
        assert_eq!(
            (site.act("try", "choice/deploy").await.0, site.act("box", "choice/deploy").await.0),
            (403, 201)
        );
    });
}

#[test]
fn parallel_branches_join_and_an_addition_that_no_order_allows_is_refused() {
    sealed_with_store(async |site| {
        site.start_actor("join").await;
        let document =
            "results: { approved: { calls: [approve] } }\norders: [[approve, deploy, report]]
additions: { ship: { shipped: { calls: [deploy] } }, tell: { told: { calls: [report] } } }";
        site.register_workflow("box", document).await.unwrap();
        refused(
            site.fork(fork("box", "early", true, "tell")).await,
            Reason::UnsafeEdit,
            "\"report\", which no order allows",
        );
        refused(site.get_sandbox("early").await, Reason::NotFound, "early");
        site.fork(fork("box", "shipper", true, "ship")).await.unwrap();
        let edit = Some(EditOptions { then: "tell".into(), ..Default::default() });
        site.merge_with(MergeRequest {
            from: "shipper".into(),
            into: "box".into(),
            edit,
            ..Default::default()
        })
        .await
        .unwrap();
        for (sandbox, action, status) in [
            ("box", "approve", 201),
            ("box", "report", 403),
            ("shipper", "deploy", 403),
            ("shipper", "approve", 201),
            ("shipper", "deploy", 201),
            ("box", "report", 201),
        ] {
            assert_eq!(
                site.act(sandbox, &format!("join/{action}")).await.0,
                status,
                "{sandbox} {action}"
            );
        }
        assert_eq!(site.sent("join/"), 3);
        site.delete_workflow("shipper").await.unwrap();
        refused(site.get_workflow("box").await, Reason::NotFound, "no workflow");
    });
}

#[test]
fn the_ledger_remembers_across_the_beginning_and_the_end_of_a_workflow() {
    sealed(async |site| {
        site.start_actor("across").await;
        let approved = site.post("box", "across/approve", "-d 1").await;
        site.register_workflow("box", SHIP).await.unwrap();
        assert_eq!(site.post("box", "across/approve", "-d 1").await, approved);
        assert_eq!(site.act("box", "across/approve").await, approved);
        let deployed = site.post("box", "across/deploy", "-d 1").await;
        site.delete_workflow("box").await.unwrap();
        assert_eq!(site.post("box", "across/deploy", "-d 1").await, deployed);
        assert_eq!((deployed.0, site.sent("across/")), (201, 2));
    });
}

#[test]
fn an_action_that_did_not_happen_holds_up_the_next_and_no_loser_can_send_it() {
    sealed(async |site| {
        let rules = [
            "host: api.test, paths: [/status], effect: { action: approve, approval: true }",
            "host: api.test, paths: [/receipt/held], effect: { action: deploy }",
        ];
        site.start_with("box", &rules).await;
        site.register_workflow("box", SHIP).await.unwrap();
        site.fork(fork("box", "loser", false, "")).await.unwrap();
        let approve = async |sandbox| {
            site.curl(sandbox, "-X POST -o /dev/null -w '%{http_code}' https://api.test/status/500")
                .await
        };
        assert_eq!(approve("box").await, "428");
        let name = site.effects(State::Pending).await.remove(0).name;
        site.decide_effect(&name, true).await.unwrap();
        assert_eq!(approve("box").await, "500");
        site.settle_effect(&name, false).await.unwrap();
        assert_eq!((approve("loser").await, approve("box").await), ("403".into(), "428".into()));
        assert_eq!((site.act("box", "held").await.0, site.sent("held")), (409, 0));
    });
}
