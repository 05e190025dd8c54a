use berth_api::{Fault, Reason, name::Kind};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no host has joined the mesh")]
    NoHosts,
    #[error("host \"{host}\" has {has}, and the sandbox asks for more")]
    HostTooSmall { host: String, has: String },
    #[error("sandbox \"{sandbox}\" is stopped ({why}); start it first")]
    Stopped { sandbox: String, why: String },
    #[error(
        "snapshot \"{0}\" has a volume and no root; fork it as a volume, and create a sandbox on that"
    )]
    NoRoot(String),
    #[error("a volume named \"{0}\" already exists; give it as the sandbox's volume, or delete it")]
    VolumeExists(String),
    #[error("sandbox \"{0}\" was deleted, or could not be made, while this call ran")]
    Vanished(String),
    #[error("another change to the sandbox overtook this one")]
    Overtaken,
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Fault(match &refusal {
            Refusal::NoHosts | Refusal::HostTooSmall { .. } => Reason::NoCapacity.because(refusal),
            Refusal::Stopped { sandbox, .. } => {
                Reason::SandboxNotRunning.because(&refusal).about(Kind::Sandbox, sandbox)
            }
            Refusal::Overtaken => Reason::Unavailable.because(refusal),
            Refusal::NoRoot(_) => Fault::invalid("source", refusal),
            Refusal::VolumeExists(id) => {
                Reason::AlreadyExists.because(&refusal).about(Kind::Volume, id)
            }
            Refusal::Vanished(id) => Reason::NotFound.because(&refusal).about(Kind::Sandbox, id),
        })
    }
}
