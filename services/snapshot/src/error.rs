use berth_api::Reason;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the snapshot or image was deleted before it could be used")]
    Collected,
    #[error("a tenant may import {0} images at once; wait for one to finish")]
    TooManyImports(usize),
    #[error("the snapshot service is busy with other imports")]
    Busy,
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        let reason = match refusal {
            Refusal::Collected => Reason::NotFound,
            Refusal::TooManyImports(_) => Reason::LimitExceeded,
            Refusal::Busy => Reason::Unavailable,
        };
        reason.because(refusal).into()
    }
}
