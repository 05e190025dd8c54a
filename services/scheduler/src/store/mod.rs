//! All the SQL.

pub mod holders;
pub mod hosts;
pub mod sandboxes;
pub mod tenants;
