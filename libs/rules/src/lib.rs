//! What a policy means. The policy service, the egress proxy and the scope filter all decide here, so
//! what `policy check` explains is what a host does. Nothing in this crate does any input or output.

mod document;
mod egress;
mod gate;
mod guard;
mod host;
mod inject;
mod path;
mod preset;
mod rule;
mod scope;
#[cfg(test)]
mod tests;

pub use self::{
    document::Document,
    egress::{Allowed, Denial, Egress, Route},
    gate::scope_behind,
    guard::{Effect, Guards},
    host::Host,
    inject::{Credential, Unusable},
    preset::presets,
    rule::Rule,
    scope::{Access, Scope},
};

pub const DOCUMENT_BYTES: usize = 256 << 10;
/// Of egress rules, and also of the paths in a scope.
pub const RULES: usize = 1000;
/// Of the ports, the methods and the paths in one rule.
pub const ITEMS: usize = 100;
/// Of all of a policy's credentials together, with their secrets in them.
pub const CREDENTIAL_BYTES: usize = 128 << 10;

/// Why a policy is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Problem {
    /// Such as `egress[2].host`.
    pub field: String,
    pub cause: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, cause: impl ToString) -> Self {
        Self { field: field.into(), cause: cause.to_string() }
    }
}

impl From<Problem> for berth_api::Fault {
    fn from(problem: Problem) -> Self {
        Self::invalid(&problem.field, problem.cause)
    }
}
