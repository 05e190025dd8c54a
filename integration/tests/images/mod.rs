//! Images from archives and registries.

mod archives;
pub mod fixture;
mod refusals;
mod registry;
