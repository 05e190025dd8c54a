//! Whether a fork, a restore or a merge leaves a workflow a safe way to finish, by the definitions of
//! arXiv 2608.22928. Nothing in this crate does any input or output.
//!
//! A [`Contract`] lists *calls*, and the *results* that they can add up to. Each call performs an
//! *action*. Only an action's first call is sent: later ones, such as the copies that a fork or a
//! restore makes, get the recorded answer. [`Orders`] says in which orders actions may be sent.
//!
//! A [`Run`] is always *safe*: whatever calls it lets through, each result that those calls still fit
//! can be finished in an allowed order. It refuses a call or an edit that would end this, and no other.
//!
//! The caller supplies what the paper's trusted runtime does. It takes contracts from the registered
//! workflow and [`Consent`] from a person, never from a sandbox, and it makes the calls and edits of
//! one run one at a time.

mod contract;
mod edit;
mod error;
mod orders;
mod register;
mod run;
mod safety;
mod set;
#[cfg(test)]
mod tests;
mod tree;
mod ways;

pub use self::{
    contract::{Call, Contract},
    edit::{Checkpoint, Consent, Fork, Pair},
    error::{Malformed, Refusal, Stuck, TooLarge},
    orders::Orders,
    register::Required,
    run::{Record, Run},
    tree::{BranchId, GroupId, Side},
    ways::{Answer, Step, Ways},
};

/// Of a contract, and of what remains on all of a run's branches together.
pub const CALLS: usize = set::Set::CAPACITY;
/// Likewise. The results of branches that must all finish multiply.
pub const RESULTS: usize = set::Set::CAPACITY;
/// Of a run at one time.
pub const BRANCHES: usize = 64;
/// Of the automaton behind [`Orders`].
pub const TRANSITIONS: usize = 10_000;
/// Of the name of a call, a result, an action or a label.
pub const NAME_BYTES: usize = 128;
/// Of one check, in which a unit is one remaining call of one result at one point of the search. Sixteen
/// calls that may come in any order take half of this, and each further one doubles that.
pub const WORK: usize = 1 << 20;
