//! What is left to do, and the three ways to combine two such things.
//!
//! A contract has at least one result, each call is in some result, and no result's calls wait for each
//! other. No sequence that finishes one result goes on to another, so either all results are finished
//! or none is. A call is known by its position, so a clone is the paper's copy: new calls of the same
//! actions.

use crate::{CALLS, RESULTS, Refusal, TooLarge, set::Set};

/// One place where a workflow performs an action.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Call {
    pub name: String,
    pub action: String,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Contract {
    pub(crate) calls: Vec<Call>,
    pub(crate) results: Vec<Goal>,
}

/// One result.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Goal {
    pub name: String,
    pub calls: Set,
    /// For each call of the contract, those that it waits for on the way to this result.
    pub waits: Vec<Set>,
}

impl Goal {
    /// The calls that may follow `done`.
    pub fn next(&self, done: Set) -> Set {
        (self.calls - done).iter().filter(|&call| self.waits[call].is_within(done)).collect()
    }

    /// The same among `count` calls, each where `position` puts it. The rest count as done.
    fn renumbered(&self, count: usize, position: impl Fn(usize) -> Option<usize>) -> Self {
        let moved = |calls: Set| calls.iter().filter_map(&position).collect();
        let mut waits = vec![Set::EMPTY; count];
        for (old, new) in self.calls.iter().filter_map(|old| Some((old, position(old)?))) {
            waits[new] = moved(self.waits[old]);
        }
        Self { name: self.name.clone(), calls: moved(self.calls), waits }
    }

    /// Both results, in which each call of `other` also waits for `barrier`.
    fn and(&self, other: &Self, barrier: Set) -> Self {
        let mut waits = self.waits.clone();
        for call in other.calls.iter() {
            waits[call] = other.waits[call] | barrier;
        }
        let names: Vec<&str> =
            [&*self.name, &other.name].into_iter().filter(|name| !name.is_empty()).collect();
        Self { name: names.join(" + "), calls: self.calls | other.calls, waits }
    }
}

impl Contract {
    /// Nothing to do.
    pub fn finished() -> Self {
        Self { calls: Vec::new(), results: vec![Goal::default()] }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.calls.is_empty()
    }

    /// The call of this name that may come first. A name repeats only behind [`Self::then`].
    pub(crate) fn next_named(&self, name: &str) -> Option<usize> {
        let mut next = self.results.iter().flat_map(|result| result.next(Set::EMPTY).iter());
        next.find(|&call| self.calls[call].name == name)
    }

    /// What is left after a call that may come first.
    pub(crate) fn after(&self, call: usize) -> Self {
        let open = || self.results.iter().filter(|result| result.next(Set::EMPTY).has(call));
        let left =
            open().fold(Set::EMPTY, |all, result| all | result.calls) - Set::EMPTY.with(call);
        if left.is_empty() {
            return Self::finished();
        }
        let kept: Vec<usize> = left.iter().collect();
        let position = |old| kept.binary_search(&old).ok();
        Self {
            calls: kept.iter().map(|&call| self.calls[call].clone()).collect(),
            results: open().map(|result| result.renumbered(kept.len(), position)).collect(),
        }
    }

    /// Either one.
    pub(crate) fn or(&self, other: &Self) -> Result<Self, Refusal> {
        match (self.is_finished(), other.is_finished()) {
            (true, true) => return Ok(Self::finished()),
            (false, false) => {}
            _ => return Err(Refusal::Ambiguous),
        }
        TooLarge::check(self.results.len() + other.results.len(), RESULTS, "results")?;
        let (calls, results) = self.side_by_side(other)?;
        Ok(Self { calls, results: results.concat() })
    }

    /// Both, interleaved in any way.
    pub(crate) fn beside(&self, other: &Self) -> Result<Self, TooLarge> {
        self.product(other, |_| Set::EMPTY)
    }

    /// All of this, and then `other`.
    pub(crate) fn then(&self, other: &Self) -> Result<Self, TooLarge> {
        self.product(other, |first| first.calls)
    }

    fn product(&self, other: &Self, barrier: fn(&Goal) -> Set) -> Result<Self, TooLarge> {
        TooLarge::check(self.results.len() * other.results.len(), RESULTS, "results")?;
        let (calls, [ours, theirs]) = self.side_by_side(other)?;
        let pairs = ours.iter().flat_map(|our| theirs.iter().map(|it| our.and(it, barrier(our))));
        Ok(Self { calls, results: pairs.collect() })
    }

    /// Our calls followed by those of `other`, and the results of each in terms of that list.
    fn side_by_side(&self, other: &Self) -> Result<(Vec<Call>, [Vec<Goal>; 2]), TooLarge> {
        let count = self.calls.len() + other.calls.len();
        TooLarge::check(count, CALLS, "calls")?;
        let results = [(self, 0), (other, self.calls.len())].map(|(side, offset)| {
            let shifted = |result: &Goal| result.renumbered(count, |call| Some(call + offset));
            side.results.iter().map(shifted).collect()
        });
        Ok(([&*self.calls, &other.calls].concat(), results))
    }
}
