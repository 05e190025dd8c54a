//! Small random workflows, in the forms that the checker and [`brute`] force take.

use std::{cell::RefCell, collections::BTreeSet};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, subsequence},
    test_runner::{Config, RngSeed, TestRunner},
};

use super::brute::{self, Letter, Results, Way};
use crate::{BranchId, Call, Contract, Malformed, Orders, Required, Run};

pub const NAMES: [&str; 4] = ["a", "b", "c", "d"];

type Pairs = Vec<(Index, Index)>;

/// A contract that may be malformed.
#[derive(Clone, Debug)]
pub struct Draft {
    calls: Vec<Call>,
    results: Vec<Required>,
}

impl Draft {
    pub fn contract(&self) -> Result<Contract, Malformed> {
        Contract::new(self.calls.clone(), &self.results)
    }

    pub fn results(&self, branch: BranchId) -> Results {
        let letter = |name: &str| {
            let Call { name, action } =
                self.calls.iter().find(|it| it.name == name).unwrap().clone();
            Letter { branch, origin: branch.0, name, action }
        };
        self.results.iter().map(|result| brute::sequences(result, letter)).collect()
    }
}

pub fn drafts(most_calls: usize, most_results: usize) -> impl Strategy<Value = Draft> {
    let pairs = vec(any::<(Index, Index)>(), 0..=most_calls / 2);
    let results = vec((subsequence(&NAMES[..], 0..=most_calls), pairs), 1..=most_results);
    (results, vec(0..NAMES.len(), NAMES.len())).prop_map(|(results, actions)| {
        let required = |(number, (names, pairs)): (usize, (Vec<&str>, Pairs))| {
            let calls: Vec<String> = names.into_iter().map(Into::into).collect();
            let pairs = pairs.iter().filter(|_| calls.len() > 1);
            let pairs = pairs.map(|(a, b)| (a.get(&calls).clone(), b.get(&calls).clone()));
            let before = pairs.filter(|(a, b)| a != b).collect();
            Required { name: format!("r{number}"), calls, before }
        };
        let results: Vec<_> = results.into_iter().enumerate().map(required).collect();
        let call = |(name, action): (&str, usize)| Call {
            name: name.into(),
            action: NAMES[action].into(),
        };
        let mut calls: Vec<_> = NAMES.into_iter().zip(actions).map(call).collect();
        calls.retain(|call| results.iter().any(|result| result.calls.contains(&call.name)));
        Draft { calls, results }
    })
}

pub fn sound_drafts(most_calls: usize, most_results: usize) -> impl Strategy<Value = Draft> {
    drafts(most_calls, most_results).prop_filter("malformed", |draft| draft.contract().is_ok())
}

#[derive(Clone, Debug)]
pub struct Listed(Vec<Vec<&'static str>>);

impl Listed {
    pub fn orders(&self) -> Orders {
        Orders::listed(self.0.clone()).unwrap()
    }

    pub fn allows(&self, sent: &[String]) -> bool {
        self.0.iter().any(|order| order.iter().take(sent.len()).eq(sent))
    }
}

pub fn listed() -> impl Strategy<Value = Listed> {
    vec(Just(NAMES.to_vec()).prop_shuffle(), 1..16).prop_map(Listed)
}

pub fn ways_of(run: &Run) -> BTreeSet<Way> {
    let owned = |step: crate::Step| (step.branch, step.call.to_owned(), step.answer);
    run.ways().iter().map(|way| way.into_iter().map(owned).collect()).collect()
}

/// Runs `test` on seeded cases, and fails unless they met each of `expected` between them.
pub fn check<S: Strategy>(
    cases: u32,
    strategy: S,
    expected: &[&str],
    test: impl Fn(S::Value) -> Vec<String>,
) {
    let rng_seed = RngSeed::Fixed(7);
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let met = RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        let found = test(value);
        met.borrow_mut().extend(found);
        Ok(())
    });
    outcome.unwrap();
    let missing: Vec<_> = expected.iter().filter(|&&it| !met.borrow().contains(it)).collect();
    assert!(missing.is_empty(), "no case met {missing:?}");
}
