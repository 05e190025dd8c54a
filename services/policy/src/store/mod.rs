pub mod keys;
pub mod tenants;
