use berth_api::{Fault, Reason};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the snapshot or image was deleted before it could be used")]
    Collected,
    #[error("a tenant may import {0} images at once; wait for one to finish")]
    TooManyImports(usize),
    #[error(
        "a tenant may have {0} diffs, lints, merges and briefings open at once; read or close one"
    )]
    TooManySurveys(usize),
    #[error(
        "a workspace was deleted or changed while it was read, and its old files were collected"
    )]
    SurveyOvertaken,
    #[error("the snapshot service is busy with other imports")]
    Busy,
    #[error("the mesh has no object store: set BERTH_OBJECT_STORE")]
    NoStore,
    #[error("the upload lost its lease, or its files were deleted")]
    UploadStopped,
    #[error("the volume has been deleted, or has moved to another host")]
    VolumeGone,
    #[error("the volume or its sandbox changed while a durable point was taken")]
    Changing,
    #[error("another change to the snapshot overtook this one")]
    Overtaken,
    #[error("the source moved to another host before it was captured")]
    SourceMoved,
    #[error("the tenant has been deleted")]
    TenantDestroyed,
    #[error("the tenant's data is still being deleted")]
    Destroying,
    #[error("the database does not know this tenant, so nothing of its is freed")]
    UnknownTenant,
    #[error("this region's bucket has another key for the tenant")]
    OtherKey,
    #[error("the collection lost its lease")]
    CollectionStopped,
    #[error("they have no common ancestor; name a snapshot to use as one (--base)")]
    NoAncestor,
    #[error(
        "their common ancestor, {0}, can no longer be read; name a snapshot to use in its place (--base)"
    )]
    AncestorGone(String),
    #[error("a merge may {0}; leave some paths out for good (--keep), and copy those")]
    MergeTooLarge(String),
    #[error("the call was cut off, and has been undone")]
    Undone,
    #[error("it is not reproducible: {}", .0.join("; "))]
    NotReproducible(Vec<String>),
    #[error("its files are gone: the manifest and snapshot {0} have both been deleted")]
    FilesGone(String),
    #[error("{0} is still running")]
    Occupied(&'static str),
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        let reason = match refusal {
            Refusal::Collected
            | Refusal::FilesGone(_)
            | Refusal::VolumeGone
            | Refusal::TenantDestroyed
            | Refusal::UnknownTenant => Reason::NotFound,
            Refusal::TooManyImports(_) | Refusal::TooManySurveys(_) => Reason::LimitExceeded,
            Refusal::SurveyOvertaken | Refusal::OtherKey | Refusal::SourceMoved => Reason::Conflict,
            Refusal::Busy | Refusal::UploadStopped | Refusal::Changing | Refusal::Destroying => {
                Reason::Unavailable
            }
            Refusal::NoAncestor | Refusal::AncestorGone(_) => Reason::NoAncestor,
            Refusal::MergeTooLarge(_) => Reason::LimitExceeded,
            Refusal::Undone | Refusal::Overtaken => Reason::Unavailable,
            Refusal::NotReproducible(_) => Reason::NotReproducible,
            Refusal::NoStore => Reason::NotDurable,
            Refusal::CollectionStopped | Refusal::Occupied(_) => Reason::NotReady,
        };
        reason.because(refusal).into()
    }
}

/// What a failure in the bucket means to a caller. A host has a mapping of its own, since it is
/// handed its keys, writes to a disk and has its transfers cancelled.
pub fn fault(error: berth_tree::Error) -> Fault {
    use berth_tree::Error::*;
    let reason = match error {
        Store(_) => Reason::StoreFailed,
        Damaged(_) | Key(_) => Reason::DataDamaged,
        Limit(_) => Reason::LimitExceeded,
        // Whoever looks up a tenant's path or can be cancelled has answered for that already.
        NotFound(_) | NotADirectory(_) | Cancelled | Io(_) => Reason::Internal,
    };
    reason.because(error)
}
