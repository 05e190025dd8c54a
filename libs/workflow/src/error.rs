//! Why a contract, a call or an edit is refused.

use std::fmt;

use crate::NAME_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the workflow has more than {limit} {what}")]
pub struct TooLarge {
    pub what: &'static str,
    pub limit: usize,
}

impl TooLarge {
    pub(crate) fn check(count: usize, limit: usize, what: &'static str) -> Result<(), Self> {
        if count > limit { Err(Self { what, limit }) } else { Ok(()) }
    }
}

/// Why a [`Contract`](crate::Contract) or [`Orders`](crate::Orders) cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the name of each {0} must have 1 to {NAME_BYTES} bytes")]
    Name(&'static str),
    #[error("{0} {1:?} is listed twice")]
    Twice(&'static str, String),
    #[error("there must be at least one result")]
    NoResult,
    #[error("result {result:?} needs {call:?}, which is not a call")]
    UnknownCall { result: String, call: String },
    #[error("result {result:?} orders {call:?}, which is not one of its calls")]
    ForeignCall { result: String, call: String },
    #[error("call {0:?} is in no result")]
    Unused(String),
    #[error("the calls of result {0:?} wait for each other")]
    Cycle(String),
    #[error(
        "once result {shorter:?} is finished, the same calls could go on to result {longer:?}: \
         end {shorter:?} with a call of its own"
    )]
    Ambiguous { shorter: String, longer: String },
    #[error("state {state} has two transitions for {label:?}")]
    Nondeterministic { state: usize, label: String },
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

/// Why a [`Run`](crate::Run) stays as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the branch has been replaced or passed over, or waits for a merge's branches to finish"
    )]
    NoBranch,
    #[error("the branches have been merged or passed over")]
    NoGroup,
    #[error("the branches are alternatives, so a merge must select one")]
    NotParallel,
    #[error("both branches must finish, so a merge cannot select one")]
    NotAChoice,
    #[error("the other branch has already made a call")]
    OtherChosen,
    #[error("one alternative would be finished before any call has chosen it")]
    Ambiguous,
    #[error("it takes consent to give up {}", quoted(.0))]
    WouldDrop(Vec<String>),
    #[error("{0:?} is not among the branch's next calls")]
    NotNext(String),
    #[error("no allowed order has {0:?} next")]
    Forbidden(String),
    #[error(transparent)]
    Unsafe(#[from] Stuck),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

/// Every way to `result` leads to a dead end, such as this one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stuck {
    pub result: String,
    /// The calls that lead there.
    pub after: Vec<String>,
    /// A result that those calls still fit. It may be `result` itself.
    pub stranded: String,
    /// All the calls that `stranded` could go on with.
    pub forbidden: Vec<String>,
}

impl std::error::Error for Stuck {}

impl fmt::Display for Stuck {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "there is no safe way to result {:?}: ", self.result)?;
        if !self.after.is_empty() {
            write!(out, "for example, after {}, ", quoted(&self.after))?;
        }
        let (stranded, forbidden) = (&self.stranded, quoted(&self.forbidden));
        write!(out, "result {stranded:?} can only go on with {forbidden}, which no order allows")
    }
}

fn quoted(names: &[String]) -> String {
    names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
}
