use berth_api::{Fault, Reason, name::Kind};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the token is unknown, expired or revoked")]
    UnknownToken,
    #[error("the token has expired, or another machine has used it")]
    SpentToken,
    #[error("the policy service has no BERTH_HOST_AUTHORITY, which hosts need in order to join")]
    NoHostAuthority,
    #[error("tenant \"{tenant}\" still has {}; delete them, or use force", kind.collection())]
    NotEmpty { tenant: String, kind: Kind },
    #[error("tenant \"{0}\" has several regions, and would be deleted in each; use force")]
    SeveralRegions(String),
    #[error("the tenant has been deleted in this region, and can never come back to it")]
    DeletedHere,
    #[error("this region is \"{0}\", and not \"{1}\"; mend BERTH_PEERS")]
    OtherRegion(String, String),
    #[error("a tenant may have {1} {kinds}; delete one first", kinds = .0.collection())]
    TooMany(Kind, i64),
    #[error("this request has already given {1} tokens; make a new {0}")]
    TooManyRepeats(Kind, i64),
    #[error("this key can make no {0} that allows more or lasts longer than itself")]
    Stronger(Kind),
    #[error("this key reaches only sandbox \"{0}\"")]
    OtherSandbox(String),
    #[error("policy \"{policy}\" is in use by sandboxes such as {}", sandboxes.join(", "))]
    InUse { policy: String, sandboxes: Vec<String> },
    #[error("host \"{0}\" does not run that sandbox")]
    OtherHost(String),
    #[error("that sandbox has another policy, or none")]
    OtherPolicy,
    #[error("this cursor is from another log, or one that is gone; begin again with none")]
    CursorExpired,
    #[error("the policy service has no BERTH_MASTER_KEY, which secrets and rules for HTTP need")]
    NoMasterKey,
    #[error("the policy service has no BERTH_PREVIEW_URL, which previews need")]
    NoPreviewUrl,
    #[error("{0} is {1}")]
    EffectState(String, &'static str),
    #[error("its host is of an earlier release, and cannot enforce this policy")]
    OldHost,
    #[error("a workflow may have {0} forks, restores and merges")]
    TooManyEdits(i64),
    #[error("sandbox \"{0}\" has no workflow")]
    NoWorkflow(String),
    #[error("it already shares the workflow of sandbox \"{0}\"; delete that first")]
    HasWorkflow(String),
    #[error("the workflow refuses: {0}")]
    Unsafe(String),
    #[error("the workflow waits for {0}")]
    Waiting(String),
    #[error(transparent)]
    Sealed(#[from] berth_keys::Error),
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let reason = match &refusal {
            UnknownToken | SpentToken => Reason::BadToken,
            NotEmpty { .. } | SeveralRegions(_) => Reason::TenantNotEmpty,
            DeletedHere => Reason::Conflict,
            TooMany(..) | TooManyRepeats(..) | TooManyEdits(_) => Reason::LimitExceeded,
            Stronger(_) | OtherSandbox(_) | OtherHost(_) | OtherPolicy | OldHost => {
                Reason::NotAllowed
            }
            EffectState(..) => Reason::WrongEffectState,
            NoWorkflow(_) => Reason::NotFound,
            HasWorkflow(_) => Reason::AlreadyExists,
            Unsafe(_) => Reason::UnsafeEdit,
            Waiting(_) => Reason::Unavailable,
            InUse { policy, .. } => {
                return Reason::PolicyInUse.because(&refusal).about(Kind::Policy, policy);
            }
            CursorExpired => Reason::CursorExpired,
            NoMasterKey | NoHostAuthority | NoPreviewUrl | OtherRegion(..) => Reason::NotConfigured,
            Sealed(_) => Reason::DataDamaged,
            Certificate(_) => Reason::Internal,
        };
        reason.because(refusal)
    }
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Fault(refusal.into())
    }
}
