//! The audit log: one for each sandbox, and one for each tenant's changes.

mod read;
pub mod record;

pub use self::read::{Cursor, Reading};
