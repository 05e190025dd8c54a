use berth_api::{Fault, Reason, name::Kind};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "volume \"{volume}\" is in use by sandbox \"{writer}\"; delete that, or fork the volume"
    )]
    InUse { volume: String, writer: String },
    #[error("a size can only be raised, and this volume's is {0} bytes")]
    Shrinking(u64),
    #[error(
        "host \"{host}\" is lost, and volume \"{volume}\" never became durable; wait for the host, \
         or delete the volume"
    )]
    NoPoint { host: String, volume: String },
    #[error(
        "host \"{host}\" is lost, and sandbox \"{sandbox}\" never became durable; wait for the host, \
         or delete the sandbox to get volume \"{volume}\" as it was before"
    )]
    NoRoot { host: String, volume: String, sandbox: String },
    #[error("the point that the volume was to move by is no longer its last")]
    Superseded,
    #[error("another change to the volume overtook this one")]
    Overtaken,
    #[error("session {0} is still open; end it, or take it over (--take-over)")]
    SessionOpen(uuid::Uuid),
    #[error("{0}")]
    NoSession(&'static str),
    #[error("that is not the digest of {0} as it is now; begin again to read it")]
    HandoffChanged(String),
    #[error("`git {0}` failed: {1}")]
    Git(&'static str, String),
    #[error("a volume may have {0} {1}")]
    TooMany(u64, &'static str),
    #[error("the log is damaged at event {0}: {1}")]
    Damaged(u64, &'static str),
    #[error("host \"{0}\" does not hold that volume")]
    OtherHost(String),
    #[error("region \"{0}\" did not hand it over: {1}; if that region is gone, use force")]
    HomeSilent(String, Fault),
    #[error("no durable point of volume \"{0}\" has been replicated to this region")]
    NoCopy(String),
    #[error("a volume that was promoted is not durable here yet")]
    NotDurableYet,
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Fault(match &refusal {
            Refusal::InUse { volume, writer } => Reason::VolumeInUse
                .because(&refusal)
                .about(Kind::Volume, volume)
                .with("writer", writer),
            Refusal::NoPoint { host, volume } | Refusal::NoRoot { host, volume, .. } => {
                Reason::HostLost.because(&refusal).about(Kind::Volume, volume).with("host", host)
            }
            Refusal::Superseded => Reason::Conflict.because(refusal),
            Refusal::HomeSilent(region, _) => {
                Reason::RegionUnreachable.because(&refusal).with("region", region)
            }
            Refusal::NoCopy(_) | Refusal::NotDurableYet => Reason::NotDurable.because(refusal),
            Refusal::Overtaken => Reason::Unavailable.because(refusal),
            Refusal::SessionOpen(_) => Reason::SessionOpen.because(refusal),
            Refusal::NoSession(_) => Reason::NoSession.because(refusal),
            Refusal::HandoffChanged(_) => Reason::HandoffChanged.because(refusal),
            Refusal::Git(..) => Reason::GitFailed.because(refusal),
            Refusal::TooMany(..) => Reason::LimitExceeded.because(refusal),
            Refusal::Damaged(at, _) => Reason::DataDamaged.because(&refusal).with("sequence", at),
            Refusal::OtherHost(_) => Reason::NotAllowed.because(refusal),
            Refusal::Shrinking(_) => Fault::invalid("size_bytes", refusal),
        })
    }
}
