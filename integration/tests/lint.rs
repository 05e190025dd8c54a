//! What in a workspace would not survive a stop, a fork or a move.

use berth_api::{
    Reason,
    scheduler::v1::sandbox::State,
    snapshot::v1::{finding::Problem, lint_response::Report},
};
use berth_client::{BeginSessionRequest, LintRequest, LintSummary, Volume};

use crate::{
    cli::User,
    exec::with_box,
    harness::{Tenant, all, refused},
};

impl Tenant {
    pub async fn findings(&self, name: &str) -> (Vec<(Problem, String)>, LintSummary) {
        let mut reports = all(self.lint(name).await.unwrap()).await;
        let Some(Report::Summary(summary)) = reports.pop().unwrap().report else { panic!() };
        let found = Vec::from_iter(reports.into_iter().map(|response| match response.report {
            Some(Report::Finding(it)) => (it.problem(), it.path.escape_ascii().to_string()),
            other => panic!("{other:?}"),
        }));
        assert_eq!(summary.findings, found.len() as u64);
        (found, summary)
    }
}

#[tokio::test]
async fn each_problem_is_printed_and_fails_the_command_until_it_is_mended() {
    let script = r#"
        berth sandbox create box --image busybox >/dev/null
        berth exec box -- sh -c 'mkdir -p src node_modules/a; echo 1 > /scratch/results.csv
            printf "set -e\ncat /scratch/results.csv\n" | tee src/run > node_modules/a/run
            echo API_TOKEN=q7Zk2Lm9Xw4Rb8Tn1Vc6Hd3J > .env; ln -s /tmp/out "$(printf "odd\033")"
            ln -s src/run inside; mkfifo pipe /tmp/pipe; seq 200000 > long'
        berth lint box 2>&1 || echo "exit $?"
        berth lint box --json > found || jq -c '.finding.problem // .summary.findings' found | sed -n '1p;$p'
        berth exec box -- sh -c 'rm odd* /scratch/results.csv; echo done > NOTES; touch -d 2001-01-01 NOTES'
        berth lint box --handoff NOTES --exclude .env --exclude src > found || cut -d: -f1,2 found
        berth exec box -- touch -d 2100-01-01 NOTES
        berth lint box --handoff /workspace/NOTES --exclude .env --exclude src 2>&1
        berth lint box --exclude ."#;
    let expected = r#".env:1: credential: this looks like a password or key; keep it as a secret, which a policy adds to requests
"odd\033": outside link: it leads to "/tmp/out", which does not go with the volume
src/run:2: absolute path: "/scratch/results.csv" is lost when the sandbox stops; use a path relative to /workspace
/scratch/results.csv: scratch work: it is lost when the sandbox stops; move what must be kept to /workspace
PROGRESS.md: missing handoff: it is missing or empty; write there what is done and what comes next
findings: 5; files: 2 read, 1 generated, 1 too large; scratch: listed
exit 1
"PROBLEM_CREDENTIAL"
"5"
NOTES: stale handoff
findings: 0; files: 1 read, 1 generated, 1 too large; scratch: listed
"#;
    assert_eq!(User::new().await.ok(script).await, expected);
}

#[tokio::test]
async fn only_a_running_sandbox_has_its_scratch_listed_and_none_is_woken() {
    let tenant = with_box().await;
    tenant.sh("box", "ln -s /root link; mkdir /tmp/work; echo done > PROGRESS.md").await;
    tenant.store("box", "saved").await;
    let link = (Problem::OutsideLink, "link".to_owned());
    let (found, summary) = tenant.findings("box").await;
    assert_eq!(found, [link.clone(), (Problem::ScratchWork, "/tmp/work".into())]);
    assert!(summary.scratch_listed);

    let has_only_the_link = async |name| {
        let (found, summary) = tenant.findings(name).await;
        assert_eq!((found, summary.scratch_listed), (vec![link.clone()], false), "{name}");
    };
    has_only_the_link("volumes/box").await;
    has_only_the_link("saved").await;
    tenant.pause_sandbox("box").await.unwrap();
    has_only_the_link("box").await;
    assert_eq!(tenant.state_of("box").await, State::Paused);
}

#[tokio::test]
async fn the_handoff_that_a_session_named_is_the_default() {
    let tenant = with_box().await;
    tenant.sh("box", "echo done > NOTES; touch -d 2001-01-01 NOTES; echo later > work").await;
    assert_eq!(tenant.findings("box").await.0, [(Problem::MissingHandoff, "PROGRESS.md".into())]);

    let (sandbox, handoff) = ("box".into(), "NOTES".into());
    let begin = BeginSessionRequest { sandbox, handoff, ..Default::default() };
    tenant.begin_session_with(begin).await.unwrap();
    for name in ["box", "volumes/box"] {
        assert_eq!(tenant.findings(name).await.0, [(Problem::StaleHandoff, "NOTES".into())]);
    }
    let named = LintRequest { name: "box".into(), handoff: "work".into(), ..Default::default() };
    let reports = all(tenant.lint_with(named).await.unwrap()).await;
    assert!(matches!(reports[0].report, Some(Report::Summary(_))), "{reports:?}");
}

#[tokio::test]
async fn a_bad_request_names_its_cause() {
    let (tenant, stranger) = (Tenant::new().await, Tenant::new().await);
    let volume = tenant.create_volume("data", Volume::default()).await.unwrap();
    let good = LintRequest { name: "volumes/data".into(), ..Default::default() };
    for (asked, cause) in [
        (LintRequest { handoff: "/tmp/notes".into(), ..good.clone() }, "handoff"),
        (LintRequest { handoff: ".".into(), ..good.clone() }, "handoff"),
        (LintRequest { excluded_paths: vec!["..".into()], ..good }, "excluded_paths"),
    ] {
        refused(tenant.lint_with(asked).await.map(drop), Reason::InvalidArgument, cause);
    }
    assert_eq!(tenant.findings("data").await.0, [(Problem::MissingHandoff, "PROGRESS.md".into())]);
    refused(stranger.lint("volumes/data").await.map(drop), Reason::NotFound, "data");
    refused(stranger.lint(&volume.name).await.map(drop), Reason::NotFound, "data");
}
