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
        !self.reason().is_transient()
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
            Error::Database(_) => error.reason().because(error),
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
