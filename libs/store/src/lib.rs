//! Postgres and Redis for the control services.
//!
//! Every change follows one pattern. The call commits its intent, a row in a transitional state,
//! together with its [`Request`]. It then takes the row's [`Lock`] and *settles* it, by steps that
//! are safe to repeat. If the process dies, a retry or the service's reconciler settles it instead.

mod column;
mod database;
mod error;
mod notice;
mod page;
mod redis;
mod request;
mod schema;
mod stale;
mod update;

pub use self::{
    column::{Proto, time_in, timestamp},
    database::{Database, Lock, Transaction},
    error::{Error, Result, hold_failed, unique},
    notice::{Deadline, LONGEST_WAIT, Notices, Subscription, timed_out},
    page::Page,
    redis::Redis,
    request::{Attempt, Request},
    schema::Schema,
    update::{Update, etag},
};

/// Labels as a column.
pub type Labels = sqlx::types::Json<berth_api::limits::Labels>;
