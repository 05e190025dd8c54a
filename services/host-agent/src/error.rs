//! What an operation on a host can fail with, and the one mapping to a gRPC status.

use std::io::{self, ErrorKind};

use berth_api::{Fault, Reason, name::Kind};
use tonic::Status;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the files of {0} \"{1}\" are missing from its host")]
    Missing(Kind, String),
    #[error("the {0} was deleted while this call ran")]
    Removed(Kind),
    #[error("a later change to this sandbox or its volume has overtaken this one")]
    Overtaken,
    /// Some of the work is done, so it must be tried again and not undone.
    #[error("the restore is not finished: {0}")]
    Unfinished(io::Error),
    #[error("a sandbox still runs on this volume")]
    VolumeBusy,
    #[error("its host already runs as many sandboxes as it may; stop one, or try later")]
    Full,
    #[error("the sandbox could not start: {0}")]
    Start(String),
    #[error(transparent)]
    Image(#[from] berth_image::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl From<berth_gvisor::Error> for Error {
    fn from(error: berth_gvisor::Error) -> Self {
        match error {
            berth_gvisor::Error::Io(error) => Self::Io(error),
            error => Self::Start(error.to_string()),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        use berth_image::Error as Image;
        let reason = match &error {
            Error::Fault(fault) => return fault.clone().into(),
            Error::Missing(kind, id) => {
                return Reason::FilesMissing.because(&error).about(*kind, id).into();
            }
            Error::Io(cause) | Error::Image(Image::Io(cause)) => return from_io(cause).into(),
            Error::Removed(_) | Error::Image(Image::NotFound(_)) => Reason::NotFound,
            Error::Overtaken | Error::Unfinished(_) => Reason::Unavailable,
            Error::VolumeBusy => Reason::VolumeInUse,
            Error::Full => Reason::NoCapacity,
            Error::Start(_) => Reason::StartFailed,
            Error::Image(Image::Corrupt(_)) => Reason::BadArchive,
            Error::Image(Image::Unsafe(_)) => Reason::UnsafeArchive,
            Error::Image(Image::Limit(_)) => Reason::LimitExceeded,
            Error::Image(Image::BadReference(_)) => Reason::InvalidArgument,
            Error::Image(Image::Denied(_)) => Reason::RegistryDenied,
            Error::Image(Image::Registry(_)) => Reason::RegistryFailed,
        };
        reason.because(error).into()
    }
}

fn from_io(error: &io::Error) -> Fault {
    match error.kind() {
        ErrorKind::QuotaExceeded => Reason::NoSpace
            .because("the tenant's storage is full: delete something, or have its limit raised"),
        ErrorKind::StorageFull => Reason::NoSpace.because("the host's pool is full"),
        _ => Reason::Internal.because(format!("the host failed: {error}")),
    }
}
