//! Connections that a later release's migration has outdated.
//!
//! Postgres refuses a prepared `SELECT *` once its table has gained a column, and a connection would
//! keep that statement for good. So the first such refusal retires every connection that is open.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::PgDatabaseError;

/// The function in Postgres that refuses. Its SQLSTATE has other causes, and its message is translated.
const ROUTINE: &str = "RevalidateCachedQuery";

static REFUSED: Mutex<Option<Instant>> = Mutex::new(None);

pub(crate) fn is_refusal(error: &sqlx::Error) -> bool {
    let cause = error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>());
    cause.is_some_and(|cause| cause.routine() == Some(ROUTINE))
}

pub(crate) fn retire_all() {
    *REFUSED.lock() = Some(Instant::now());
}

pub(crate) fn is_retired(age: Duration) -> bool {
    REFUSED.lock().is_some_and(|time| time.elapsed() < age)
}
