//! The examples of arXiv 2608.22928.

use super::{assert_ways, contract, orders};
use crate::{
    Answer::{Fresh, Recorded},
    BranchId, Consent, Contract, Fork, Orders, Pair, Refusal, Run, Side,
};

const FIRST: BranchId = BranchId::FIRST;
const EITHER_SUPPLIER: [&str; 2] = ["reserve approve pay-l ship", "reserve approve pay-r ship"];

/// The budget is reserved, and approval is next.
fn laptop(allowed: &[&str]) -> Run {
    let mut run = Run::begin(contract(&["approved: reserve<approve"]), orders(allowed)).unwrap();
    assert_eq!(run.call(FIRST, "reserve"), Ok(Fresh));
    run
}

fn compare_suppliers(run: &mut Run) -> Result<Pair, Refusal> {
    assert_eq!(run.call(FIRST, "approve"), Ok(Fresh));
    let added = [&contract(&["left: pay-l<ship"]), &contract(&["right: pay-r<ship"])];
    run.fork(FIRST, Fork::Choice, added)
}

/// Two actions of which only one may be sent.
fn one_of_d_and_e() -> Orders {
    orders(&["a"]).with_label("d", "a").unwrap().with_label("e", "a").unwrap()
}

fn forked(form: Fork, left: &str, right: &str) -> (Run, Pair) {
    let mut run = Run::begin(Contract::finished(), one_of_d_and_e()).unwrap();
    let pair = run.fork(FIRST, form, [&contract(&[left]), &contract(&[right])]).unwrap();
    (run, pair)
}

#[test]
fn two_plans_that_are_safe_alone_are_not_safe_together() {
    let (normal, emergency) = ("normal: deploy approve", "emergency: deploy report");
    let begin =
        |results| Run::begin(contract(results), orders(&["approve deploy", "deploy report"]));
    let (alone, other, both) = ([normal], [emergency], [normal, emergency]);
    assert_ways(&begin(&alone).unwrap(), &["approve deploy"]);
    assert_ways(&begin(&other).unwrap(), &["deploy report"]);
    assert_eq!(
        begin(&both).unwrap_err().to_string(),
        r#"there is no safe way to result "emergency": for example, after "deploy", result "normal" can only go on with "approve", which no order allows"#
    );
}

#[test]
fn a_fork_between_suppliers_pays_one_of_them() {
    let mut run = laptop(&EITHER_SUPPLIER);
    let pair = compare_suppliers(&mut run).unwrap();
    assert_ways(&run, &["pay-l ship", "pay-r ship"]);
    assert_eq!(run.call(pair.left, "ship"), Err(Refusal::NotNext("ship".into())));
    assert_eq!(run.call(pair.left, "pay-l"), Ok(Fresh));
    assert_eq!(run.call(pair.right, "pay-r"), Err(Refusal::NoBranch));
    assert_ways(&run, &["ship"]);
}

#[test]
fn a_fork_is_refused_if_one_supplier_cannot_be_paid() {
    let mut run = laptop(&EITHER_SUPPLIER[..1]);
    assert_eq!(
        compare_suppliers(&mut run).unwrap_err().to_string(),
        r#"there is no safe way to result "right": result "right" can only go on with "pay-r", which no order allows"#
    );
    assert_ways(&run, &[""]);
}

#[test]
fn keeping_one_supplier_takes_consent() {
    let mut run = laptop(&EITHER_SUPPLIER);
    let Pair { group, .. } = compare_suppliers(&mut run).unwrap();
    let mut select = |consent| run.merge_select(group, Side::Left, &Contract::finished(), consent);
    assert_eq!(select(Consent::Withheld), Err(Refusal::WouldDrop(vec!["right".into()])));
    select(Consent::Given).unwrap();
    assert_ways(&run, &["pay-l ship"]);
}

#[test]
fn a_restored_approval_is_not_asked_for_again() {
    let (mut run, nothing) = (laptop(&EITHER_SUPPLIER), Contract::finished());
    let before_approval = run.checkpoint(FIRST).unwrap();
    let suppliers = compare_suppliers(&mut run).unwrap();
    run.merge_select(suppliers.group, Side::Right, &nothing, Consent::Given).unwrap();
    assert_eq!(run.call(suppliers.right, "pay-r"), Ok(Fresh));

    let restored = run.restore_live(suppliers.right, &before_approval).unwrap();
    assert_ways(&run, &["ship (approve)", "(approve) ship"]);
    assert_eq!(run.call(restored.right, "approve"), Ok(Recorded));
    run.merge_join(restored.group, &nothing).unwrap();
    assert_eq!(run.call(restored.left, "ship"), Ok(Fresh));
    assert_ways(&run, &[""]);
}

#[test]
fn a_call_that_sends_nothing_can_still_change_a_verdict() {
    let mut run = laptop(&EITHER_SUPPLIER);
    let (before_approval, nothing) = (run.checkpoint(FIRST).unwrap(), Contract::finished());
    run.call(FIRST, "approve").unwrap();
    let restored = run.restore_replace(FIRST, &before_approval, Consent::Withheld).unwrap();
    let pair = run.fork(restored, Fork::Choice, [&nothing; 2]).unwrap();
    let select = |mut run: Run| run.merge_select(pair.group, Side::Right, &nothing, Consent::Given);
    select(run.clone()).unwrap();
    assert_eq!(run.call(pair.left, "approve"), Ok(Recorded));
    assert_eq!(select(run), Err(Refusal::OtherChosen));
}

#[test]
fn the_verdict_depends_on_the_form_of_the_fork() {
    let select = |form| {
        let (mut run, pair) = forked(form, "x: x/d", "y: y/d");
        run.merge_select(pair.group, Side::Left, &Contract::finished(), Consent::Given).map(drop)
    };
    assert_eq!(select(Fork::Choice), Ok(()));
    assert_eq!(select(Fork::Parallel), Err(Refusal::NotAChoice));
}

#[test]
fn the_verdict_depends_on_which_calls_share_an_action() {
    let restore = |right| {
        let (mut run, pair) = forked(Fork::Choice, "x: x/d", right);
        run.restore_live(pair.left, &run.checkpoint(pair.right).unwrap()).map(|_| run)
    };
    assert_ways(&restore("y: y/d").unwrap(), &["x (y)", "y (x)", "y"]);
    assert!(matches!(restore("y: y/e"), Err(Refusal::Unsafe(_))));
}

#[test]
fn the_verdict_depends_on_which_action_was_sent() {
    let restore = |left| {
        let (mut run, pair) = forked(Fork::Choice, left, "x: x/d");
        let checkpoint = run.checkpoint(pair.right).unwrap();
        run.call(pair.left, "c").unwrap();
        run.restore_replace(pair.left, &checkpoint, Consent::Withheld).map(|_| run)
    };
    assert_ways(&restore("c: c/d").unwrap(), &["(x)"]);
    assert!(matches!(restore("c: c/e"), Err(Refusal::Unsafe(_))));
}
