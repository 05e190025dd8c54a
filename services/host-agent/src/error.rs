//! What an operation on a host can fail with, and the one mapping to a gRPC status.

use std::io::{self, ErrorKind};

use berth_api::{Fault, Reason, common::v1::Runtime, name::Kind};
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
    #[error("the work is not finished: {0}")]
    Unfinished(io::Error),
    #[error("a sandbox still runs on this volume")]
    VolumeBusy,
    #[error("its host already runs as many sandboxes as it may; stop one, or try later")]
    Full,
    #[error("its host does not have the runtime {0}")]
    NoRuntime(Runtime),
    #[error("what the sandbox has written could not all be captured, and it runs on: {0}")]
    WriteOut(String),
    #[error("the sandbox could not start: {0}")]
    Start(String),
    #[error("the sandbox is not running, and has no saved memory")]
    NotRunning,
    #[error("the sandbox's memory could not be saved, and it runs on: {0}")]
    Save(String),
    #[error(
        "the saved memory cannot be brought back: {0}. Its files are whole: to start afresh on \
         them, ask for files only (--files-only)"
    )]
    Unusable(String),
    #[error(transparent)]
    Image(#[from] berth_image::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Error {
    pub fn is(&self, reason: Reason) -> bool {
        matches!(self, Self::Fault(fault) if fault.reason == reason)
    }

    /// For a failure after which the old state is no longer there to go back to.
    pub fn unfinished(self) -> Self {
        match self {
            Self::Unfinished(_) => self,
            _ => Self::Unfinished(io::Error::other(self)),
        }
    }
}

impl From<berth_runtime::Error> for Error {
    fn from(error: berth_runtime::Error) -> Self {
        match error {
            berth_runtime::Error::Io(error) => Self::Io(error),
            error => Self::Start(error.to_string()),
        }
    }
}

impl From<berth_tree::Error> for Error {
    fn from(error: berth_tree::Error) -> Self {
        use berth_tree::Error as Tree;
        let reason = match error {
            Tree::Io(error) => return Self::Io(error),
            Tree::Store(_) => Reason::StoreFailed,
            Tree::Limit(_) => Reason::LimitExceeded,
            Tree::Cancelled => Reason::Unavailable,
            Tree::Key(_) => Reason::Internal,
            _ => Reason::DataDamaged,
        };
        reason.because(error).into()
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Fault::from(error).into()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        use berth_image::Error as Image;
        let reason = match &error {
            Error::Fault(fault) => return fault.clone(),
            Error::Missing(kind, id) => {
                return Reason::FilesMissing.because(&error).about(*kind, id);
            }
            Error::Io(cause) | Error::Image(Image::Io(cause)) => return from_io(cause),
            Error::Removed(_) | Error::Image(Image::NotFound(_)) => Reason::NotFound,
            Error::Overtaken | Error::Unfinished(_) => Reason::Unavailable,
            Error::VolumeBusy => Reason::VolumeInUse,
            Error::Full | Error::NoRuntime(_) => Reason::NoCapacity,
            Error::Start(_) => Reason::StartFailed,
            Error::NotRunning => Reason::SandboxNotRunning,
            Error::Save(_) | Error::WriteOut(_) => Reason::SaveFailed,
            Error::Unusable(_) => Reason::MemoryUnusable,
            Error::Image(Image::Corrupt(_)) => Reason::BadArchive,
            Error::Image(Image::Unsafe(_)) => Reason::UnsafeArchive,
            Error::Image(Image::Limit(_)) => Reason::LimitExceeded,
            Error::Image(Image::BadReference(_)) => Reason::InvalidArgument,
            Error::Image(Image::Denied(_)) => Reason::RegistryDenied,
            Error::Image(Image::Registry(_)) => Reason::RegistryFailed,
        };
        reason.because(error)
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
