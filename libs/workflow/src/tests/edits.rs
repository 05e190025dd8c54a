//! What each edit leaves for calls and later edits to name.

use super::{assert_ways, contract, orders};
use crate::{Answer, BranchId, Consent, Contract, Fork, Orders, Refusal, Run};

const FIRST: BranchId = BranchId::FIRST;

#[test]
fn an_allowed_call_that_would_strand_a_result_is_refused() {
    let release = contract(&["normal: deploy approve", "emergency: deploy report"]);
    let allowed = orders(&["approve deploy", "report deploy", "deploy report"]);
    let mut run = Run::begin(release, allowed).unwrap();
    assert_ways(&run, &["approve deploy", "report deploy"]);
    let Err(Refusal::Unsafe(stuck)) = run.call(FIRST, "deploy") else { panic!("it was sent") };
    assert_eq!((&*stuck.stranded, stuck.forbidden), ("normal", vec!["approve".into()]));
    assert_eq!(run.call(FIRST, "report"), Ok(Answer::Fresh));
}

#[test]
fn parallel_forks_send_each_action_once() {
    let mut run = Run::begin(contract(&["paid: pay"]), orders(&["pay"])).unwrap();
    let pair = run.fork(FIRST, Fork::Parallel, [&Contract::finished(); 2]).unwrap();
    assert_eq!(run.call(FIRST, "pay"), Err(Refusal::NoBranch));
    assert_eq!(run.call(pair.right, "pay"), Ok(Answer::Fresh));
    assert_eq!(run.call(pair.left, "pay"), Ok(Answer::Recorded));
}

#[test]
fn what_a_join_adds_waits_for_both_arms() {
    let mut run = Run::begin(Contract::finished(), Orders::any()).unwrap();
    let pair =
        run.fork(FIRST, Fork::Parallel, [&contract(&["a: a"]), &contract(&["b: b"])]).unwrap();
    let merged = run.merge_join(pair.group, &contract(&["c: c"])).unwrap();
    assert_ways(&run, &["a b c", "b a c"]);
    assert_eq!(run.merge_join(pair.group, &Contract::finished()), Err(Refusal::NoGroup));
    run.call(pair.left, "a").unwrap();
    assert_eq!(run.call(merged, "c"), Err(Refusal::NoBranch));
    run.call(pair.right, "b").unwrap();
    assert_eq!(run.call(merged, "c"), Ok(Answer::Fresh));
}

#[test]
fn a_restore_over_unfinished_work_takes_consent() {
    let mut run = Run::begin(contract(&["shipped: pay<ship"]), Orders::any()).unwrap();
    let start = run.checkpoint(FIRST).unwrap();
    run.call(FIRST, "pay").unwrap();
    let refusal = run.restore_replace(FIRST, &start, Consent::Withheld).unwrap_err();
    assert_eq!(refusal.to_string(), r#"it takes consent to give up "shipped""#);
    run.restore_replace(FIRST, &start, Consent::Given).unwrap();
    assert_ways(&run, &["(pay) ship"]);
}

#[test]
fn finished_work_counts_towards_no_limit() {
    let step = contract(&["left: a", "right: b"]);
    let (mut run, mut branch) = (Run::begin(Contract::finished(), Orders::any()).unwrap(), FIRST);
    for _ in 0..2 * crate::CALLS {
        let pair = run.fork(branch, Fork::Parallel, [&step; 2]).unwrap();
        branch = run.merge_join(pair.group, &Contract::finished()).unwrap();
        run.call(pair.left, "a").unwrap();
        run.call(pair.right, "b").unwrap();
    }
    assert_eq!(run.record.tree.branches(), 1);
}
