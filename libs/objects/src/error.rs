pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the store, the key and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The store is there and the object is not. A missing bucket is never this.
    #[error("no such object: {0}")]
    NotFound(String),
    #[error("the object store is unavailable: {0}")]
    Unavailable(String),
    #[error("the object store denied access: {0}")]
    Denied(String),
    #[error("the object store is full: {0}")]
    Full(String),
    /// A bad key, size or setting, such as a bucket that does not exist.
    #[error("the object store cannot be used this way: {0}")]
    Invalid(String),
}

impl Error {
    /// Puts `place` before the cause.
    pub(crate) fn at(mut self, place: impl std::fmt::Display) -> Self {
        let (Self::NotFound(cause)
        | Self::Unavailable(cause)
        | Self::Denied(cause)
        | Self::Full(cause)
        | Self::Invalid(cause)) = &mut self;
        *cause = format!("{place}: {cause}");
        self
    }
}

/// The kind of error that an HTTP status means, when the service has said nothing more exact.
pub(crate) fn of_status(status: u16) -> fn(String) -> Error {
    match status {
        401 | 403 => Error::Denied,
        507 => Error::Full,
        // 409 is a conditional write that met another operation.
        408 | 409 | 429 | 499 => Error::Unavailable,
        300..=499 | 501 => Error::Invalid,
        _ => Error::Unavailable,
    }
}

/// An error with its causes, cut short since a server chooses part of it.
pub(crate) fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    shorten(&text)
}

pub(crate) fn shorten(text: &str) -> String {
    text.chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
