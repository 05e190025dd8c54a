use berth_api::{Reason, name::Kind};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the token is unknown or revoked")]
    UnknownToken,
    #[error("tenant \"{tenant}\" still has {}; delete them, or use force", kind.collection())]
    NotEmpty { tenant: String, kind: Kind },
    #[error("a tenant may have {0} keys; revoke one first")]
    TooManyKeys(i64),
    #[error("this request has already given {0} tokens; make a new key")]
    TooManyRepeats(i64),
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        let reason = match refusal {
            Refusal::UnknownToken => Reason::BadToken,
            Refusal::NotEmpty { .. } => Reason::TenantNotEmpty,
            Refusal::TooManyKeys(_) | Refusal::TooManyRepeats(_) => Reason::LimitExceeded,
        };
        reason.because(refusal).into()
    }
}
