pub mod audit;
pub mod keys;
pub mod policies;
pub mod previews;
pub mod runners;
pub mod secrets;
pub mod tenants;
pub mod vaults;
