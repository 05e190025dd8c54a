//! Bad contracts and orders, and the limits.

use super::{assert_ways, contract, orders, try_contract};
use crate::{
    BRANCHES, BranchId, CALLS, Call, Contract, Fork, Malformed, NAME_BYTES, Orders, RESULTS,
    Refusal, Required, Run, TRANSITIONS, TooLarge, WORK,
};

const FIRST: BranchId = BranchId::FIRST;

fn numbered(count: usize, separator: &str) -> String {
    (0..count).map(|number| format!("c{number}")).collect::<Vec<_>>().join(separator)
}

fn one_result(count: usize, separator: &str) -> Result<Contract, Malformed> {
    try_contract(&[&format!("all: {}", numbered(count, separator))])
}

fn alternatives(count: usize) -> Result<Contract, Malformed> {
    let results: Vec<_> = (0..count).map(|number| format!("r{number}: c{}", number % 7)).collect();
    try_contract(&results.iter().map(String::as_str).collect::<Vec<_>>())
}

fn limit_met<T>(outcome: Result<T, Refusal>) -> (&'static str, usize) {
    let Err(Refusal::TooLarge(TooLarge { what, limit })) = outcome else { panic!("no limit") };
    (what, limit)
}

#[test]
fn a_bad_contract_names_its_fault() {
    let long = format!("r: {}/a", "x".repeat(NAME_BYTES + 1));
    for (results, message) in [
        (&[][..], "there must be at least one result"),
        (&[": a"], "the name of each result must have 1 to 128 bytes"),
        (&[&*long], "the name of each call must have 1 to 128 bytes"),
        (&["r: a/"], "the name of each action must have 1 to 128 bytes"),
        (&["r: a", "r: b"], r#"result "r" is listed twice"#),
        (&["r: a/x", "s: a/y"], r#"call "a" is listed twice"#),
        (&["r: a<b<c<a"], r#"the calls of result "r" wait for each other"#),
        (&["r: a<a"], r#"the calls of result "r" wait for each other"#),
        (
            &["r: a b", "s: a"],
            r#"once result "s" is finished, the same calls could go on to result "r""#,
        ),
    ] {
        let error = try_contract(results).unwrap_err().to_string();
        assert!(error.starts_with(message), "{results:?}: {error}");
    }

    let calls = || ["a", "b"].map(|name| Call { name: name.into(), action: name.into() }).to_vec();
    for (needed, before, message) in [
        (&["a"][..], None, r#"call "b" is in no result"#),
        (&["a", "b", "a"], None, r#"call "a" is listed twice"#),
        (&["a", "c"], None, r#"result "r" needs "c", which is not a call"#),
        (&["a"], Some(("b", "a")), r#"result "r" orders "b", which is not one of its calls"#),
    ] {
        let result = Required {
            name: "r".into(),
            calls: needed.iter().map(|&call| call.into()).collect(),
            before: before.into_iter().map(|(a, b)| (a.into(), b.into())).collect(),
        };
        assert_eq!(Contract::new(calls(), &[result]).unwrap_err().to_string(), message);
    }
}

#[test]
fn bad_orders_name_their_fault() {
    let fault = |made: Result<Orders, Malformed>| made.unwrap_err().to_string();
    let split = Orders::automaton([(0, "a", 1), (0, "a", 1), (0, "a", 2)]);
    assert_eq!(fault(split), r#"state 0 has two transitions for "a""#);
    assert_eq!(fault(Orders::listed([[""]])), "the name of each label must have 1 to 128 bytes");
    let relabelled = Orders::any().with_label("a", "x").unwrap().with_label("a", "y");
    assert_eq!(fault(relabelled), r#"action "a" is listed twice"#);

    let looping = |count| Orders::automaton((0..count).map(|state| (state, "a", 0)));
    looping(TRANSITIONS).unwrap();
    assert_eq!(fault(looping(TRANSITIONS + 1)), "the workflow has more than 10000 transitions");
    assert_eq!(fault(Orders::listed([std::iter::repeat("a")])), fault(looping(usize::MAX)));
}

#[test]
fn an_automaton_may_loop() {
    let reads_then_write = Orders::automaton([(0, "read", 0), (0, "write", 1)]).unwrap();
    let labelled = reads_then_write.with_label("a", "read").unwrap().with_label("b", "read");
    let mut run = Run::begin(contract(&["done: a b write"]), labelled.unwrap()).unwrap();
    assert_ways(&run, &["a b write", "b a write"]);
    assert!(matches!(run.call(FIRST, "write"), Err(Refusal::Unsafe(_))));

    let mut run = Run::begin(contract(&["done: a b"]), orders(&["a b"])).unwrap();
    assert_eq!(run.call(FIRST, "b"), Err(Refusal::Forbidden("b".into())));
}

#[test]
fn calls_and_results_are_limited_across_branches() {
    let nothing = Contract::finished();
    let error = |what, limit| Err(TooLarge { what, limit }.into());
    assert_eq!(one_result(CALLS + 1, "<"), error("calls", CALLS));
    assert_eq!(alternatives(RESULTS + 1), error("results", RESULTS));

    let mut run = Run::begin(one_result(CALLS, "<").unwrap(), Orders::any()).unwrap();
    assert_ways(&run, &[&numbered(CALLS, " ")]);
    assert_eq!(limit_met(run.fork(FIRST, Fork::Choice, [&nothing; 2])), ("calls", CALLS));

    let mut run = Run::begin(alternatives(RESULTS).unwrap(), Orders::any()).unwrap();
    assert_eq!(run.ways().first_steps().count(), 7);
    for form in [Fork::Choice, Fork::Parallel] {
        assert_eq!(limit_met(run.fork(FIRST, form, [&nothing; 2])), ("results", RESULTS));
    }
}

#[test]
fn branches_are_limited() {
    let nothing = Contract::finished();
    let (mut run, mut branch) = (Run::begin(nothing.clone(), Orders::any()).unwrap(), FIRST);
    for _ in 1..BRANCHES {
        branch = run.fork(branch, Fork::Parallel, [&nothing; 2]).unwrap().left;
    }
    assert_eq!(limit_met(run.fork(branch, Fork::Parallel, [&nothing; 2])), ("branches", BRANCHES));
}

#[test]
fn work_is_limited_by_points_and_not_by_ways() {
    let unordered = |count| Run::begin(one_result(count, " ").unwrap(), Orders::any());
    let run = unordered(16).unwrap();
    assert_eq!(run.ways().nodes.len(), 1 << 16);
    assert_eq!(run.ways().iter().next().unwrap().len(), 16);
    assert_eq!(limit_met(unordered(CALLS)).1, WORK);
}
