//! The safe ways for a run to go on.

use std::iter;

use crate::BranchId;

/// Where a call's answer comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    /// It is its action's first call, and is sent.
    Fresh,
    /// It must not be sent again.
    Recorded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step<'a> {
    pub branch: BranchId,
    pub call: &'a str,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub call: usize,
    pub answer: Answer,
    pub to: usize,
}

/// A graph with no cycle, whose paths from the last node to one with no edge are the ways.
#[derive(Clone, Debug)]
pub struct Ways {
    pub(crate) calls: Vec<(BranchId, String)>,
    pub(crate) nodes: Vec<Vec<Edge>>,
}

impl Ways {
    /// The calls that may be made now. There are none once the run is finished.
    pub fn first_steps(&self) -> impl Iterator<Item = Step<'_>> {
        self.nodes.last().into_iter().flatten().map(|edge| self.step(edge))
    }

    /// Each sequence of calls that finishes the run. They can be far too many to collect.
    pub fn iter(&self) -> impl Iterator<Item = Vec<Step<'_>>> {
        let mut pending = vec![(self.nodes.len() - 1, Vec::new())];
        iter::from_fn(move || {
            loop {
                let (node, steps) = pending.pop()?;
                if self.nodes[node].is_empty() {
                    return Some(steps);
                }
                let follow = |edge: &Edge| (edge.to, [&*steps, &[self.step(edge)]].concat());
                pending.extend(self.nodes[node].iter().rev().map(follow));
            }
        })
    }

    fn step(&self, edge: &Edge) -> Step<'_> {
        let (branch, call) = &self.calls[edge.call];
        Step { branch: *branch, call, answer: edge.answer }
    }
}
