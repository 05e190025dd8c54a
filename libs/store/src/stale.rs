//! Idle connections that would each fail a call. None is tested before use, which would cost every
//! statement a round trip, so the first such failure retires every connection that is open.
//!
//! A restart of Postgres is one cause. A later release's migration is the other: Postgres refuses a prepared
//! `SELECT *` once its table has gained a column, and a connection would keep that statement for good.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::PgDatabaseError;

/// The function in Postgres that refuses. Its SQLSTATE has other causes, and its message is translated.
const ROUTINE: &str = "RevalidateCachedQuery";

static FAILED: Mutex<Option<Instant>> = Mutex::new(None);

pub(crate) fn is_refusal(error: &sqlx::Error) -> bool {
    let cause = error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    cause.is_some_and(|cause| cause.routine() == Some(ROUTINE))
}

/// The connection broke, or Postgres said that it is going down.
fn is_hang_up(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|cause| cause.code());
    matches!(error, sqlx::Error::Io(_)) || matches!(code.as_deref(), Some("57P01" | "57P02"))
}

pub(crate) fn note(error: &sqlx::Error) {
    if is_refusal(error) || is_hang_up(error) {
        *FAILED.lock() = Some(Instant::now());
    }
}

pub(crate) fn is_retired(age: Duration) -> bool {
    FAILED.lock().is_some_and(|time| time.elapsed() < age)
}
