use berth_api::Reason;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the snapshot or image was deleted before it could be used")]
    Collected,
    #[error("a tenant may import {0} images at once; wait for one to finish")]
    TooManyImports(usize),
    #[error("a tenant may have {0} diffs and lints open at once; read or close one")]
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
    #[error("the tenant has been deleted")]
    TenantDestroyed,
    #[error("the tenant's data is still being deleted")]
    Destroying,
    #[error("the database does not know this tenant, so nothing of its is freed")]
    UnknownTenant,
    #[error("the collection lost its lease")]
    CollectionStopped,
    #[error("{0} is still running")]
    Occupied(&'static str),
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        let reason = match refusal {
            Refusal::Collected
            | Refusal::VolumeGone
            | Refusal::TenantDestroyed
            | Refusal::UnknownTenant => Reason::NotFound,
            Refusal::TooManyImports(_) | Refusal::TooManySurveys(_) => Reason::LimitExceeded,
            Refusal::SurveyOvertaken => Reason::Conflict,
            Refusal::Busy | Refusal::UploadStopped | Refusal::Changing | Refusal::Destroying => {
                Reason::Unavailable
            }
            Refusal::NoStore => Reason::NotDurable,
            Refusal::CollectionStopped | Refusal::Occupied(_) => Reason::NotReady,
        };
        reason.because(refusal).into()
    }
}
