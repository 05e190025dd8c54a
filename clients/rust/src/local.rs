//! Failures on the caller's own machine, as faults.

use std::{
    fmt::Display,
    io::{self, ErrorKind},
    path::Path,
};

use crate::{Fault, Reason};

/// The metadata's `local` tells such a fault from one in a sandbox.
pub(crate) fn fault(what: impl Display, error: &io::Error) -> Fault {
    let reason = match error.kind() {
        ErrorKind::NotFound => Reason::FileNotFound,
        ErrorKind::AlreadyExists => Reason::FileExists,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Reason::NoSpace,
        _ => Reason::FileError,
    };
    reason.because(format!("{what}: {error}")).with("local", what)
}

/// For `map_err`.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Fault {
    move |error| fault(path.display(), &error)
}
