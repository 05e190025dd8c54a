use berth_api::{Fault, Reason, name::Kind};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "volume \"{volume}\" is in use by sandbox \"{writer}\"; delete that, or fork the volume"
    )]
    InUse { volume: String, writer: String },
    #[error("a size can only be raised, and this volume's is {0} bytes")]
    Shrinking(u64),
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Fault(match &refusal {
            Refusal::InUse { volume, writer } => Reason::VolumeInUse
                .because(&refusal)
                .about(Kind::Volume, volume)
                .with("writer", writer),
            Refusal::Shrinking(_) => Fault::invalid("size_bytes", refusal),
        })
    }
}
