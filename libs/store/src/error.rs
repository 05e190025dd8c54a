//! What a control service's operation can fail with, and the one mapping to a gRPC status.

use berth_api::{Fault, Reason, name::Kind};
use tonic::Status;

use crate::stale;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A refusal of this service's own, or another's passed on.
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("the database failed: {0}")]
    Database(#[source] sqlx::Error),
    /// Only whoever undid it knows why. So the operation is undone too, and its caller is told to
    /// retry, which starts afresh and finds out.
    #[error("the automatic snapshot that this call needs has been undone")]
    CaptureUndone,
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        stale::note(&error);
        Self::Database(error)
    }
}

impl Error {
    pub fn reason(&self) -> Reason {
        use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Tls};
        match self {
            Self::Fault(fault) => fault.reason,
            Self::CaptureUndone => Reason::Unavailable,
            Self::Database(Io(_) | Tls(_) | PoolTimedOut | PoolClosed) => Reason::Unavailable,
            Self::Database(error) if stale::is_refusal(error) => Reason::Unavailable,
            // The SQLSTATE classes for connections, rollbacks, resources, locks and shutdowns.
            Self::Database(Database(error)) => match error.code().as_deref().map(|c| c.get(..2)) {
                Some(Some("08" | "25" | "40" | "53" | "55" | "57")) => Reason::Unavailable,
                _ => Reason::Internal,
            },
            Self::Database(_) => Reason::Internal,
        }
    }

    /// Whether an operation that met this should be undone. After any other error its intent
    /// stays, to be tried again.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::CaptureUndone) || !self.reason().is_transient()
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Fault(status.into())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Fault(fault) => fault,
            Error::Database(_) | Error::CaptureUndone => error.reason().because(error),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Fault::from(error).into()
    }
}

/// For `map_err` on an insert: reports a unique violation as the name being taken.
pub fn unique(kind: Kind, id: &str) -> impl FnOnce(sqlx::Error) -> Error {
    move |error| match error.as_database_error() {
        Some(cause) if cause.is_unique_violation() => Fault::already_exists(kind, id).into(),
        _ => error.into(),
    }
}

/// For `map_err` on taking a hold. One that `captures` makes its own snapshot, so it finds none
/// only if another has undone that.
pub fn hold_failed<E: Into<Error>>(captures: bool) -> impl FnOnce(E) -> Error {
    move |error| {
        let error: Error = error.into();
        if captures && error.reason() == Reason::NotFound { Error::CaptureUndone } else { error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_whose_capture_is_gone_is_undone_and_retried() {
        let outcome = |captures: bool, reason: Reason| {
            let error = hold_failed::<Fault>(captures)(reason.because("it failed"));
            (error.is_final(), Fault::from(error).reason)
        };
        assert_eq!(outcome(true, Reason::NotFound), (true, Reason::Unavailable));
        assert_eq!(outcome(false, Reason::NotFound), (true, Reason::NotFound));
        assert_eq!(outcome(true, Reason::NoSpace), (true, Reason::NoSpace));
        assert_eq!(outcome(true, Reason::Unavailable), (false, Reason::Unavailable));
    }
}
