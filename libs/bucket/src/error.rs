use berth_api::{Fault, Reason};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// No message has a credential in it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{field}: {problem}")]
    Invalid { field: &'static str, problem: String },
    #[error("the store has no bucket \"{0}\"")]
    NoBucket(String),
    #[error("the store denied access ({0}): check the mount's secret, and what its key may do")]
    Denied(String),
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the store cannot be used this way: {0}")]
    Unsupported(String),
    #[error("the endpoint's address {0}; an operator can allow private ones")]
    Refused(&'static str),
    #[error("the bucket is in the region \"{0}\"")]
    Elsewhere(String),
    /// The version that was asked for cannot be had.
    #[error("{0}")]
    Gone(String),
}

impl Error {
    pub(crate) fn invalid(field: &'static str, problem: impl Into<String>) -> Self {
        Self::Invalid { field, problem: problem.into() }
    }

    pub(crate) fn changed() -> Self {
        Self::Gone("it has been overwritten".into())
    }

    /// What a status means, when the store has said nothing more exact than `detail`.
    pub fn of_status(status: u16, detail: &str) -> Self {
        let detail = detail.chars().filter(|c| !c.is_control()).take(200);
        let said = format!("HTTP {status} {}", String::from_iter(detail)).trim_end().to_owned();
        match status {
            401 | 403 => Self::Denied(said),
            408 | 429 => Self::Unavailable(said),
            300..=499 | 501 => Self::Unsupported(said),
            _ => Self::Unavailable(said),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let reason = match &error {
            Error::Invalid { field, problem } => return Fault::invalid(field, problem),
            Error::Elsewhere(_) => return Fault::invalid("region", error),
            Error::NoBucket(_) => Reason::BucketNotFound,
            Error::Denied(_) => Reason::BucketDenied,
            Error::Unavailable(_) | Error::Unsupported(_) => Reason::BucketUnavailable,
            Error::Refused(_) => Reason::EndpointRefused,
            Error::Gone(_) => Reason::Conflict,
        };
        reason.because(error)
    }
}
