//! All the SQL.

pub mod bindings;
pub mod discards;
pub mod events;
pub mod fleet;
pub mod holders;
pub mod hosts;
pub mod leases;
pub mod moves;
pub mod quotas;
pub mod sandboxes;
pub mod schedules;
mod state;
pub mod tenants;
pub mod usage;
pub mod work;
