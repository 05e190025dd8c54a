//! Makes a [`Contract`] from what its author wrote, and establishes its invariants.

use std::collections::BTreeSet;

use crate::{
    CALLS, Call, Contract, Malformed, NAME_BYTES, RESULTS, TooLarge, contract::Goal, set::Set,
};

/// A result that must stay reachable until a call rules it out.
#[derive(Clone, Debug, Default)]
pub struct Required {
    pub name: String,
    /// The names of the calls that make it up.
    pub calls: Vec<String>,
    /// Pairs of those, of which the first comes earlier.
    pub before: Vec<(String, String)>,
}

impl Contract {
    pub fn new(calls: Vec<Call>, results: &[Required]) -> Result<Self, Malformed> {
        TooLarge::check(calls.len(), CALLS, "calls")?;
        TooLarge::check(results.len(), RESULTS, "results")?;
        check_unique("call", calls.iter().map(|call| &call.name))?;
        check_unique("result", results.iter().map(|result| &result.name))?;
        calls.iter().try_for_each(|call| check_name("action", &call.action))?;
        if results.is_empty() {
            return Err(Malformed::NoResult);
        }

        let results: Vec<Goal> =
            results.iter().map(|result| result.among(&calls)).collect::<Result<_, _>>()?;
        let used = results.iter().fold(Set::EMPTY, |all, result| all | result.calls);
        if let Some(call) = (0..calls.len()).find(|&call| !used.has(call)) {
            return Err(Malformed::Unused(calls[call].name.clone()));
        }
        for (shorter, longer) in results.iter().flat_map(|a| results.iter().map(move |b| (a, b))) {
            if shorter.calls != longer.calls && finishes_first(shorter, longer) {
                let (shorter, longer) = (shorter.name.clone(), longer.name.clone());
                return Err(Malformed::Ambiguous { shorter, longer });
            }
        }
        Ok(if calls.is_empty() { Self::finished() } else { Self { calls, results } })
    }
}

impl Required {
    fn among(&self, all: &[Call]) -> Result<Goal, Malformed> {
        TooLarge::check(self.before.len(), CALLS * CALLS, "pairs of calls in one result")?;
        check_unique("call", &self.calls)?;
        let position = |name: &String| all.iter().position(|call| call.name == *name);
        let known = |name: &String| {
            position(name).ok_or_else(|| Malformed::UnknownCall {
                result: self.name.clone(),
                call: name.clone(),
            })
        };
        let calls: Set = self.calls.iter().map(known).collect::<Result<_, _>>()?;
        let own = |name: &String| {
            position(name).filter(|&call| calls.has(call)).ok_or_else(|| Malformed::ForeignCall {
                result: self.name.clone(),
                call: name.clone(),
            })
        };
        let mut waits = vec![Set::EMPTY; all.len()];
        for (earlier, later) in &self.before {
            let (earlier, later) = (own(earlier)?, own(later)?);
            waits[later] = waits[later].with(earlier);
        }
        let goal = Goal { name: self.name.clone(), calls, waits };
        if finishes_first(&goal, &goal) { Ok(goal) } else { Err(Malformed::Cycle(goal.name)) }
    }
}

/// Whether some sequence finishes `first` and is also a way to begin `other`.
fn finishes_first(first: &Goal, other: &Goal) -> bool {
    if !first.calls.is_within(other.calls) {
        return false;
    }
    let mut done = Set::EMPTY;
    while let next = first.next(done) & other.next(done)
        && !next.is_empty()
    {
        done = done | next;
    }
    done == first.calls
}

pub(crate) fn check_name(kind: &'static str, name: &str) -> Result<(), Malformed> {
    if (1..=NAME_BYTES).contains(&name.len()) { Ok(()) } else { Err(Malformed::Name(kind)) }
}

fn check_unique<'a>(
    kind: &'static str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<(), Malformed> {
    let mut seen = BTreeSet::new();
    names.into_iter().try_for_each(|name| {
        check_name(kind, name)?;
        if seen.insert(name) { Ok(()) } else { Err(Malformed::Twice(kind, name.clone())) }
    })
}
