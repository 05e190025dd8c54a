//! One workflow under way. Each change is made to a draft, which replaces the run only if it is safe.
//!
//! A call is checked as an edit is. By the paper's lemma on rechecking, that lets through exactly the
//! first steps of the ways that the last check found.

use crate::{
    Answer, BRANCHES, BranchId, Contract, Orders, Refusal, TooLarge, Ways,
    safety::{self, Sent},
    tree::Tree,
};

#[derive(Clone, Debug)]
pub struct Run {
    pub(crate) record: Record,
    orders: Orders,
    ways: Ways,
}

/// All of a run but its orders. It is stored, so its form and those of its parts do not change.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Record {
    pub(crate) tree: Tree,
    pub(crate) sent: Sent,
    /// No id of a branch or a group is given out twice.
    pub(crate) last_id: u64,
}

impl Run {
    /// Its one branch is [`BranchId::FIRST`].
    pub fn begin(contract: Contract, orders: Orders) -> Result<Self, Refusal> {
        let tree = Tree::Branch(BranchId::FIRST, contract);
        Self::resume(Record { tree, sent: Sent::default(), last_id: BranchId::FIRST.0 }, orders)
    }

    /// Goes on from [`Self::record`].
    pub fn resume(record: Record, orders: Orders) -> Result<Self, Refusal> {
        Ok(Self { ways: record.check(&orders)?, record, orders })
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn has_sent(&self, action: &str) -> bool {
        self.record.sent.actions.contains(action)
    }

    pub fn ways(&self) -> &Ways {
        &self.ways
    }

    /// Records a branch's call. A retry of a call that was let through does not come here again.
    pub fn call(&mut self, branch: BranchId, name: &str) -> Result<Answer, Refusal> {
        self.amend(|Record { tree, sent, .. }, orders| {
            let (node, contract) = tree.branch(branch)?;
            let call = contract.next_named(name).ok_or_else(|| Refusal::NotNext(name.into()))?;
            *node = Tree::Branch(branch, contract.after(call));
            tree.choose(branch);

            let action = &contract.calls[call].action;
            if !sent.actions.insert(action.clone()) {
                return Ok(Answer::Recorded);
            }
            let place = orders.after(sent.place, action);
            sent.place = place.ok_or_else(|| Refusal::Forbidden(name.into()))?;
            Ok(Answer::Fresh)
        })
    }

    pub(crate) fn amend<T>(
        &mut self,
        change: impl FnOnce(&mut Record, &Orders) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut draft = self.record.clone();
        let made = change(&mut draft, &self.orders)?;
        draft.tree.settle();
        self.ways = draft.check(&self.orders)?;
        self.record = draft;
        Ok(made)
    }
}

impl Record {
    pub(crate) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn check(&self, orders: &Orders) -> Result<Ways, Refusal> {
        TooLarge::check(self.tree.branches(), BRANCHES, "branches")?;
        let contract = self.tree.contract()?;
        let nodes = safety::search(&contract, orders, &self.sent)?;
        let names = contract.calls.into_iter().map(|call| call.name);
        Ok(Ways { calls: self.tree.owners().into_iter().zip(names).collect(), nodes })
    }
}
