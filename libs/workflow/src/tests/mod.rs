mod brute;
mod contracts;
mod edits;
mod paper;
mod random;
mod refusals;
mod runs;

use std::collections::BTreeSet;

use crate::{Answer, Call, Contract, Malformed, Orders, Required, Run};

/// Results such as `normal: approve<deploy notify`. A call `a/b` performs action `b`, and any other
/// the action of its own name.
fn try_contract(results: &[&str]) -> Result<Contract, Malformed> {
    let mut calls = Vec::new();
    let mut parse = |text: &&str| {
        let (name, chains) = text.split_once(':').unwrap();
        let mut result = Required { name: name.into(), ..Default::default() };
        for chain in chains.split_whitespace() {
            let mut earlier = None;
            for word in chain.split('<') {
                let (name, action) = word.split_once('/').unwrap_or((word, word));
                let call = Call { name: name.into(), action: action.into() };
                if !result.calls.contains(&call.name) {
                    result.calls.push(name.into());
                }
                if !calls.contains(&call) {
                    calls.push(call);
                }
                result
                    .before
                    .extend(earlier.replace(name).map(|it: &str| (it.into(), name.into())));
            }
        }
        result
    };
    let results: Vec<_> = results.iter().map(&mut parse).collect();
    Contract::new(calls, &results)
}

fn contract(results: &[&str]) -> Contract {
    try_contract(results).unwrap()
}

fn orders(listed: &[&str]) -> Orders {
    Orders::listed(listed.iter().map(|order| order.split_whitespace())).unwrap()
}

/// A call that gets a recorded answer is in brackets.
#[track_caller]
fn assert_ways(run: &Run, expected: &[&str]) {
    let show = |step: &crate::Step| match step.answer {
        Answer::Fresh => step.call.to_owned(),
        Answer::Recorded => format!("({})", step.call),
    };
    let ways = run.ways().iter().map(|way| way.iter().map(show).collect::<Vec<_>>().join(" "));
    assert_eq!(ways.collect::<BTreeSet<_>>(), expected.iter().map(|&way| way.into()).collect());
}
