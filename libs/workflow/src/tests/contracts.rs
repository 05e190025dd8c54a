//! The checker against brute force, on one contract.

use std::collections::BTreeSet;

use super::{
    brute::{self, Results},
    random::{check, drafts, listed, sound_drafts, ways_of},
};
use crate::{BranchId, Malformed, Run};

#[test]
fn a_contract_is_refused_exactly_if_it_is_undefined() {
    check(1000, drafts(4, 3), &["cycle", "ambiguous", "sound"], |draft| {
        let results = draft.results(BranchId::FIRST);
        let expected = match results.iter().any(BTreeSet::is_empty) {
            true => "cycle",
            false if brute::is_ambiguous(&results) => "ambiguous",
            false => "sound",
        };
        let found = match draft.contract() {
            Ok(_) => "sound",
            Err(Malformed::Cycle(_)) => "cycle",
            Err(Malformed::Ambiguous { .. }) => "ambiguous",
            Err(other) => panic!("{other}"),
        };
        assert_eq!(found, expected);
        vec![found.into()]
    });
}

#[test]
fn the_ways_are_the_largest_safe_set() {
    let expected = ["all allowed ways", "fewer ways", "unsafe alone", "unsafe together"];
    check(2000, (sound_drafts(4, 3), listed()), &expected, |(draft, listed)| {
        let results = draft.results(BranchId::FIRST);
        let safe = |results: &Results| brute::safe_ways(results, &[], |sent| listed.allows(sent));
        let run = Run::begin(draft.contract().unwrap(), listed.orders());
        let ways = run.as_ref().map(ways_of).unwrap_or_default();
        assert_eq!(ways, safe(&results));

        let alone: Vec<_> = results.iter().map(|result| safe(&vec![result.clone()])).collect();
        let kind = match run {
            Ok(_) if alone.iter().all(|alone| alone.is_subset(&ways)) => expected[0],
            Ok(_) => expected[1],
            Err(_) if alone.iter().any(BTreeSet::is_empty) => expected[2],
            Err(_) => expected[3],
        };
        vec![kind.into()]
    });
}
