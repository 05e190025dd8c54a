//! Three-way merges. *Ours* is the target, *theirs* the source and the *base* their common ancestor.
//!
//! Nothing here does any input or output. Paths are relative to /workspace.

pub mod git;
mod paths;
#[cfg(test)]
mod tests;
mod text;

pub use self::{
    paths::{Decision, Paths},
    text::merge_text,
};

/// Whichever side has changed it, unless both have in different ways.
pub fn merge_value<T: PartialEq>(base: Option<T>, ours: T, theirs: T) -> Option<T> {
    match base {
        _ if ours == theirs => Some(ours),
        Some(base) if base == ours => Some(theirs),
        Some(base) if base == theirs => Some(ours),
        _ => None,
    }
}
