//! The checkpoint, and the six forms of fork, restore and merge. Each derives the new tree from the
//! old one, so an edit cannot leave a result out by omitting it.

use crate::{BranchId, Call, Contract, GroupId, Refusal, Run, Side, run::Record, tree::Tree};

/// What a branch had left to do when it was snapshotted.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Checkpoint(Contract);

impl Checkpoint {
    /// The calls that may come first, whether or not that is safe.
    pub fn next_calls(&self) -> impl Iterator<Item = &Call> {
        let calls = self.0.calls.iter().enumerate();
        calls.filter(|(at, call)| self.0.next_named(&call.name) == Some(*at)).map(|(_, call)| call)
    }
}

impl From<Contract> for Checkpoint {
    fn from(whole: Contract) -> Self {
        Self(whole)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Fork {
    /// One arm finishes: that which makes the first call.
    Choice,
    /// Both arms finish.
    Parallel,
}

/// Whether whoever required a branch's unfinished results has agreed to give them up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    Given,
    Withheld,
}

/// Two branches, and the group by which a merge names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub group: GroupId,
    pub left: BranchId,
    pub right: BranchId,
}

impl Run {
    pub fn checkpoint(&self, branch: BranchId) -> Result<Checkpoint, Refusal> {
        Ok(Checkpoint(self.record.tree.clone().branch(branch)?.1))
    }

    /// Replaces a branch with two copies, each followed by its own part of `added`.
    pub fn fork(
        &mut self,
        branch: BranchId,
        form: Fork,
        added: [&Contract; 2],
    ) -> Result<Pair, Refusal> {
        self.amend(|record, _| {
            let (group, left, right) =
                (GroupId(record.new_id()), record.new_branch(), record.new_branch());
            let (node, contract) = record.tree.branch(branch)?;
            let arms = Box::new([
                Tree::Branch(left, contract.then(added[0])?),
                Tree::Branch(right, contract.then(added[1])?),
            ]);
            *node = match form {
                Fork::Choice => Tree::Choice(group, None, arms),
                Fork::Parallel => Tree::Parallel(Some(group), arms),
            };
            Ok(Pair { group, left, right })
        })
    }

    /// Replaces a branch with a copy of a checkpoint, and returns that copy.
    pub fn restore_replace(
        &mut self,
        branch: BranchId,
        checkpoint: &Checkpoint,
        consent: Consent,
    ) -> Result<BranchId, Refusal> {
        self.amend(|record, _| {
            let restored = record.new_branch();
            let (node, contract) = record.tree.branch(branch)?;
            consent.covers(contract)?;
            *node = Tree::Branch(restored, checkpoint.0.clone());
            Ok(restored)
        })
    }

    /// Keeps a branch, on the left, and starts a copy of a checkpoint beside it. Both must finish.
    pub fn restore_live(
        &mut self,
        branch: BranchId,
        checkpoint: &Checkpoint,
    ) -> Result<Pair, Refusal> {
        self.amend(|record, _| {
            let (group, right) = (GroupId(record.new_id()), record.new_branch());
            let (node, _) = record.tree.branch(branch)?;
            let arms = Box::new([node.take(), Tree::Branch(right, checkpoint.0.clone())]);
            *node = Tree::Parallel(Some(group), arms);
            Ok(Pair { group, left: branch, right })
        })
    }

    /// Keeps one arm of a choice. Returns the branch that does `added` once that arm has finished.
    pub fn merge_select(
        &mut self,
        group: GroupId,
        winner: Side,
        added: &Contract,
        consent: Consent,
    ) -> Result<BranchId, Refusal> {
        self.merge(group, added, |node| match node {
            Tree::Choice(_, Some(chosen), _) if chosen != winner => Err(Refusal::OtherChosen),
            Tree::Choice(_, _, mut arms) => {
                arms.swap(0, winner as usize);
                let [kept, dropped] = *arms;
                consent.covers(dropped.contract()?).map(|()| kept)
            }
            _ => Err(Refusal::NotAChoice),
        })
    }

    /// Returns the branch that does `added` once both arms have finished.
    pub fn merge_join(&mut self, group: GroupId, added: &Contract) -> Result<BranchId, Refusal> {
        self.merge(group, added, |node| match node {
            Tree::Parallel(_, arms) => Ok(Tree::Parallel(None, arms)),
            _ => Err(Refusal::NotParallel),
        })
    }

    fn merge(
        &mut self,
        group: GroupId,
        added: &Contract,
        keep: impl FnOnce(Tree) -> Result<Tree, Refusal>,
    ) -> Result<BranchId, Refusal> {
        self.amend(|record, _| {
            let merged = record.new_branch();
            let node = record.tree.group(group)?;
            *node = Tree::Then(Box::new([keep(node.take())?, Tree::Branch(merged, added.clone())]));
            Ok(merged)
        })
    }
}

impl Record {
    fn new_branch(&mut self) -> BranchId {
        BranchId(self.new_id())
    }
}

impl Consent {
    fn covers(self, dropped: Contract) -> Result<(), Refusal> {
        if self == Self::Given || dropped.is_finished() {
            return Ok(());
        }
        Err(Refusal::WouldDrop(dropped.results.into_iter().map(|result| result.name).collect()))
    }
}
