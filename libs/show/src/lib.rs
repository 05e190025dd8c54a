//! What the `berth` command says, both outside a sandbox and inside one.

pub mod json;
pub mod manifest;
pub mod session;
pub mod text;
