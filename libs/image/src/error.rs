use std::{io, path::Path};

use berth_tarball::quote;
use rustix::io::Errno;

/// Why an image could not be made. Each message is fit to show to the tenant.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The data is damaged, cut short, or not exactly one image.
    #[error("{0}")]
    Corrupt(String),
    /// An entry leads out of the root.
    #[error("{0}")]
    Unsafe(String),
    /// The image is past one of the [`Limits`](crate::Limits).
    #[error("{0}")]
    Limit(String),
    /// The reference cannot be parsed.
    #[error("{0}")]
    BadReference(String),
    /// There is no such image, or none for this platform.
    #[error("{0}")]
    NotFound(String),
    /// The registry refused the credentials, or we refused an address.
    #[error("{0}")]
    Denied(String),
    /// The registry could not be reached, or misbehaved.
    #[error("{0}")]
    Registry(String),
    /// The host failed, and the error has its errno.
    #[error("the host could not store the image: {0}")]
    Io(#[from] io::Error),
}

impl Error {
    /// Tells the failures that an entry brings on itself from those of the host.
    pub(crate) fn at(path: &Path, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let message = || format!("{} cannot be unpacked: {error}", quote(path));
        match Errno::from_io_error(&error) {
            Some(Errno::NAMETOOLONG | Errno::MLINK | Errno::FBIG | Errno::TOOBIG) => {
                Self::Limit(message())
            }
            Some(Errno::NOENT | Errno::NOTDIR | Errno::INVAL | Errno::RANGE) => {
                Self::Corrupt(message())
            }
            _ => Self::from_stream(error),
        }
    }

    /// Recovers an error of ours that had to pass through [`io::Read`].
    pub(crate) fn from_stream(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

impl From<berth_tarball::Error> for Error {
    fn from(error: berth_tarball::Error) -> Self {
        match error {
            berth_tarball::Error::Corrupt(message) => Self::Corrupt(message),
            berth_tarball::Error::Unsafe(message) => Self::Unsafe(message),
            berth_tarball::Error::Limit(message) => Self::Limit(message),
            berth_tarball::Error::Io { path, source } => Self::at(&path, source),
        }
    }
}
