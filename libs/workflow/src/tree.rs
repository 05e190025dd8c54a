//! A run's branches, as its edits have arranged them.
//!
//! Once settled, the first half of a [`Tree::Then`] is never finished. So the *current* part of a tree,
//! which calls and edits may name, is all but second halves and the arms that a choice has passed over.

use std::{iter, mem, slice};

use crate::{Contract, Refusal};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct BranchId(pub(crate) u64);

/// Two arms that a merge may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct GroupId(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Side {
    Left = 0,
    Right = 1,
}

impl BranchId {
    /// The branch that a run begins with.
    pub const FIRST: Self = Self(0);
}

type Arms = Box<[Tree; 2]>;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Tree {
    Branch(BranchId, Contract),
    /// The first call chooses its side.
    Choice(GroupId, Option<Side>, Arms),
    /// A merge takes the id away.
    Parallel(Option<GroupId>, Arms),
    Then(Arms),
}

impl Tree {
    /// All that remains. Its calls are in the order of [`Self::owners`].
    pub fn contract(&self) -> Result<Contract, Refusal> {
        match self {
            Self::Branch(_, contract) => Ok(contract.clone()),
            Self::Choice(_, Some(side), arms) => arms[*side as usize].contract(),
            Self::Choice(_, None, arms) => arms[0].contract()?.or(&arms[1].contract()?),
            Self::Parallel(_, arms) => Ok(arms[0].contract()?.beside(&arms[1].contract()?)?),
            Self::Then(arms) => Ok(arms[0].contract()?.then(&arms[1].contract()?)?),
        }
    }

    /// The branch of each call that remains.
    pub fn owners(&self) -> Vec<BranchId> {
        match self {
            Self::Branch(id, contract) => iter::repeat_n(*id, contract.calls.len()).collect(),
            Self::Choice(_, Some(side), arms) => arms[*side as usize].owners(),
            Self::Choice(_, None, arms) | Self::Parallel(_, arms) | Self::Then(arms) => {
                arms.iter().flat_map(Self::owners).collect()
            }
        }
    }

    pub fn branches(&self) -> usize {
        match self {
            Self::Branch(..) => 1,
            Self::Choice(_, _, arms) | Self::Parallel(_, arms) | Self::Then(arms) => {
                arms.iter().map(Self::branches).sum()
            }
        }
    }

    /// A current branch, and its contract.
    pub fn branch(&mut self, id: BranchId) -> Result<(&mut Self, Contract), Refusal> {
        let found = self.find(&|node| matches!(node, Self::Branch(it, _) if *it == id));
        let node = found.ok_or(Refusal::NoBranch)?;
        let contract = node.contract()?;
        Ok((node, contract))
    }

    /// A current group.
    pub fn group(&mut self, id: GroupId) -> Result<&mut Self, Refusal> {
        let is_it = |node: &Self| match node {
            Self::Choice(it, ..) | Self::Parallel(Some(it), _) => *it == id,
            _ => false,
        };
        self.find(&is_it).ok_or(Refusal::NoGroup)
    }

    /// Decides each choice above a current branch in its favour, and says whether it is there.
    pub fn choose(&mut self, id: BranchId) -> bool {
        match self {
            Self::Branch(it, _) => *it == id,
            Self::Choice(_, chosen @ None, arms) => {
                let mut sides = [Side::Left, Side::Right].into_iter();
                *chosen = sides.find(|&side| arms[side as usize].choose(id));
                chosen.is_some()
            }
            _ => self.current_arms().iter_mut().any(|arm| arm.choose(id)),
        }
    }

    /// Forgets each finished first half, which nothing can name any more.
    pub fn settle(&mut self) {
        self.current_arms().iter_mut().for_each(Self::settle);
        if let Self::Then(arms) = self
            && arms[0].owners().is_empty()
        {
            *self = arms[1].take();
        }
    }

    /// Leaves a stand-in, which the caller overwrites.
    pub fn take(&mut self) -> Self {
        mem::replace(self, Self::Branch(BranchId::FIRST, Contract::finished()))
    }

    fn find(&mut self, wanted: &impl Fn(&Self) -> bool) -> Option<&mut Self> {
        if wanted(self) {
            return Some(self);
        }
        self.current_arms().iter_mut().find_map(|arm| arm.find(wanted))
    }

    fn current_arms(&mut self) -> &mut [Self] {
        match self {
            Self::Branch(..) => &mut [],
            Self::Choice(_, Some(side), arms) => slice::from_mut(&mut arms[*side as usize]),
            Self::Choice(_, None, arms) | Self::Parallel(_, arms) => &mut **arms,
            Self::Then(arms) => &mut arms[..1],
        }
    }
}
