use berth_api::{Fault, Reason, name::Kind};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("mount \"{mount}\" is in use; delete these sandboxes first: {}", sandboxes.join(", "))]
    InUse { mount: String, sandboxes: Vec<String> },
    #[error("mount \"{0}\" is live, and has no pins; make one with --pin")]
    NotPinned(String),
    #[error("mount \"{mount}\" has no pin {pin}")]
    NoPin { mount: String, pin: String },
    #[error("{0} begins more than one pin; give more of the digest")]
    Ambiguous(String),
    #[error(
        "mount \"{0}\" has been deleted (one made since under that name is another); a fork can do \
         without (--without-mounts)"
    )]
    Deleted(String),
    #[error("{what} at most {most}")]
    TooMany { what: &'static str, most: u64 },
    #[error("copies need the mesh to have an object store (BERTH_OBJECT_STORE)")]
    NoStore,
    #[error(
        "S3 Files mounts as the host, and no operator has let this tenant mount this address so"
    )]
    NoIdentity,
    #[error("its host has no driver for it; it needs {0}")]
    NoDriver(String),
    #[error("host \"{0}\" runs no sandbox that has this mount")]
    FalseClaim(String),
    #[error("this request has been made before")]
    Repeated,
    #[error(transparent)]
    Bucket(#[from] berth_bucket::Error),
    #[error(transparent)]
    Store(#[from] berth_objects::Error),
    #[error("a pin's manifest cannot be handled: {0}")]
    Manifest(#[from] std::io::Error),
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        match &refusal {
            Refusal::InUse { mount, .. } => {
                Reason::MountInUse.because(&refusal).about(Kind::Mount, mount)
            }
            Refusal::NoPin { mount, .. } | Refusal::Deleted(mount) => {
                Reason::NotFound.because(&refusal).about(Kind::Mount, mount)
            }
            Refusal::NotPinned(_) | Refusal::Ambiguous(_) => Fault::invalid("pin", refusal),
            Refusal::TooMany { .. } => Reason::LimitExceeded.because(refusal),
            Refusal::NoStore | Refusal::NoIdentity => Reason::NotConfigured.because(refusal),
            Refusal::NoDriver(_) => Reason::MountFailed.because(refusal),
            Refusal::FalseClaim(_) => Reason::NotAllowed.because(refusal),
            Refusal::Repeated => Reason::Unavailable.because(refusal),
            Refusal::Bucket(error) => error.clone().into(),
            Refusal::Store(_) => Reason::StoreFailed.because(refusal),
            Refusal::Manifest(_) => Reason::Internal.because(refusal),
        }
    }
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Fault(refusal.into())
    }
}

/// For `map_err`, where the error is one that a [`Refusal`] wraps.
pub fn refuse(error: impl Into<Refusal>) -> berth_store::Error {
    error.into().into()
}
