//! All the SQL.

pub mod audit;
pub mod effects;
pub mod joins;
pub mod keys;
pub mod policies;
pub mod previews;
pub mod regions;
pub mod runners;
pub mod secrets;
pub mod stamps;
pub mod tenants;
pub mod vaults;
pub mod workflows;
