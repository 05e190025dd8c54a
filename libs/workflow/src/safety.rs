//! Finds the largest safe set of ways to finish a contract.
//!
//! The paper lists every complete sequence and prunes the list to a fixed point. This gets the same set
//! without the list. A beginning is safe if each result that it fits is finished, or also fits a safe
//! beginning that is one allowed call longer. That depends only on the [`Point`] that it reaches, so one
//! depth-first search over points decides it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    Answer, Contract, Orders, Refusal, Stuck, TooLarge, WORK, orders::Place, set::Set, ways::Edge,
};

/// What has been sent. No edit takes any of it back.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Sent {
    pub actions: BTreeSet<String>,
    pub place: Place,
}

/// The nodes of [`Ways`](crate::Ways).
pub(crate) fn search(
    contract: &Contract,
    orders: &Orders,
    sent: &Sent,
) -> Result<Vec<Vec<Edge>>, Refusal> {
    let calls_of = |wanted: &dyn Fn(&String) -> bool| -> Set {
        (0..contract.calls.len()).filter(|&call| wanted(&contract.calls[call].action)).collect()
    };
    let mut search = Search {
        contract,
        orders,
        recorded: calls_of(&|action| sent.actions.contains(action)),
        twins: contract.calls.iter().map(|call| calls_of(&|it| *it == call.action)).collect(),
        seen: HashMap::new(),
        nodes: Vec::new(),
        work: 0,
    };
    let open = (0..contract.results.len()).collect();
    let start = Point { done: Set::EMPTY, open, place: sent.place };
    match search.visit(start)? {
        Ok(_) => Ok(search.nodes),
        Err(lost) => Err(search.explain(start, lost).into()),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Point {
    done: Set,
    /// The results that `done` fits, in the order in which it was done.
    open: Set,
    place: Place,
}

/// A call that some open result can go on with.
struct Move {
    call: usize,
    answer: Answer,
    open: Set,
    /// `None` if the orders forbid it.
    to: Option<Point>,
}

/// A safe point's node, or else a result to which it has no safe way.
type Verdict = Result<usize, usize>;

struct Search<'a> {
    contract: &'a Contract,
    orders: &'a Orders,
    /// The calls whose action had been sent at the start.
    recorded: Set,
    /// For each call, all calls of its action.
    twins: Vec<Set>,
    seen: HashMap<Point, Verdict>,
    nodes: Vec<Vec<Edge>>,
    work: usize,
}

impl Search<'_> {
    /// Recurses once for each call.
    fn visit(&mut self, point: Point) -> Result<Verdict, TooLarge> {
        if let Some(&verdict) = self.seen.get(&point) {
            return Ok(verdict);
        }
        let remaining = |result: usize| (self.contract.results[result].calls - point.done).len();
        let remaining: usize = point.open.iter().map(remaining).sum();
        self.work += remaining;
        TooLarge::check(self.work, WORK, "units of work to check")?;

        let (mut edges, mut lost) = (Vec::new(), point.open);
        for Move { call, answer, open, to } in self.moves(point) {
            if let Some(next) = to
                && let Ok(to) = self.visit(next)?
            {
                edges.push(Edge { call, answer, to });
                lost = lost - open;
            }
        }
        let verdict = match lost.iter().next() {
            Some(result) if remaining > 0 => Err(result),
            _ => {
                self.nodes.push(edges);
                Ok(self.nodes.len() - 1)
            }
        };
        self.seen.insert(point, verdict);
        Ok(verdict)
    }

    fn moves(&self, point: Point) -> Vec<Move> {
        let mut open_after = BTreeMap::<usize, Set>::new();
        for result in point.open.iter() {
            for call in self.contract.results[result].next(point.done).iter() {
                let open = open_after.entry(call).or_default();
                *open = open.with(result);
            }
        }
        let make = |(call, open): (usize, Set)| {
            let action = &self.contract.calls[call].action;
            let (answer, place) = if (self.twins[call] & (self.recorded | point.done)).is_empty() {
                (Answer::Fresh, self.orders.after(point.place, action))
            } else {
                (Answer::Recorded, Some(point.place))
            };
            let to = place.map(|place| Point { done: point.done.with(call), open, place });
            Move { call, answer, open, to }
        };
        open_after.into_iter().map(make).collect()
    }

    /// Each allowed move towards a lost result reaches a point that has lost one too. Following them
    /// ends at a result with no allowed move.
    fn explain(&self, mut point: Point, result: usize) -> Stuck {
        let call_name = |step: &Move| self.contract.calls[step.call].name.clone();
        let result_name = |result: usize| self.contract.results[result].name.clone();
        let (mut after, mut stranded) = (Vec::new(), result);
        loop {
            let mut towards = self.moves(point);
            towards.retain(|step| step.open.has(stranded));
            let allowed = towards.iter().find_map(|step| {
                step.to.and_then(|next| Some((step, next, self.seen[&next].err()?)))
            });
            let Some((step, next, lost)) = allowed else {
                return Stuck {
                    result: result_name(result),
                    after,
                    stranded: result_name(stranded),
                    forbidden: towards.iter().map(call_name).collect(),
                };
            };
            after.push(call_name(step));
            (point, stranded) = (next, lost);
        }
    }
}
