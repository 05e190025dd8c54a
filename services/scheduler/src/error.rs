use berth_api::{Fault, Reason, common::v1::Runtime, name::Kind};

use crate::store::sandboxes::Sandbox;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("host \"{0}\" is lost")]
    HostLost(String),
    #[error("host \"{0}\" cannot be reached for now")]
    HostAway(String),
    #[error("host \"{0}\" stopped taking work just as it was chosen")]
    HostClosed(String),
    #[error("host \"{0}\" has no object store, so nothing can leave it")]
    NoStore(String),
    #[error("sandbox \"{sandbox}\" is on host \"{host}\", which {what}, and cannot move: {why}")]
    CutOff { sandbox: String, host: String, what: &'static str, why: String },
    #[error("sandbox \"{sandbox}\" is stopped ({why}); start it first")]
    Stopped { sandbox: String, why: String },
    #[error(
        "sandbox \"{0}\" is paused, and asking after its processes does not wake it; resume it"
    )]
    Paused(String),
    #[error(
        "snapshot \"{0}\" has a volume and no root; fork it as a volume, and create a sandbox on that"
    )]
    NoRoot(String),
    #[error("the {0} would be {1:?}, which is not that of the manifest")]
    Differs(&'static str, String),
    #[error("a volume named \"{0}\" already exists; give it as the sandbox's volume, or delete it")]
    VolumeExists(String),
    #[error("sandbox \"{0}\" was deleted, or could not be made, while this call ran")]
    Vanished(String),
    #[error("nothing of this tenant's was sent to host \"{0}\"")]
    Stranger(String),
    #[error("host \"{0}\" does not enforce policies")]
    NoPolicies(String),
    #[error("host \"{0}\" has no driver for data mounts")]
    NoDrivers(String),
    #[error(
        "sandbox \"{sandbox}\" runs on host \"{host}\", which does not enforce policies; stop it \
         and set the policy, and it will start on a host that does"
    )]
    CannotBind { sandbox: String, host: String },
    #[error(
        "the snapshot's sandbox is gone, and so is its policy \"{0}\" (one made since under that \
         name is another); name a policy for the fork (--policy)"
    )]
    PolicyGone(String),
    #[error("host \"{0}\" does not have the runtime {1}")]
    NoRuntime(String, Runtime),
    #[error(
        "this tenant may use only {only}, and not {asked}; a volume can be given to a new sandbox under {only}"
    )]
    RuntimeBarred { asked: Runtime, only: Runtime },
    #[error(
        "the snapshot's root was written under {saved}, and this sandbox runs under {own}; only a workspace \
     crosses runtimes: make a volume from the snapshot, and create a sandbox on that"
    )]
    OtherRuntime { saved: Runtime, own: Runtime },
    #[error("another change to the sandbox overtook this one")]
    Overtaken,
}

impl Refusal {
    pub fn stopped(sandbox: &Sandbox) -> Self {
        let why = sandbox.last_ending.as_ref().map(|ending| ending.0.message.clone());
        Self::Stopped { sandbox: sandbox.id.clone(), why: why.unwrap_or_default() }
    }
}

impl From<Refusal> for berth_store::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Fault(match &refusal {
            Refusal::HostLost(host) => Reason::HostLost.because(&refusal).with("host", host),
            Refusal::CutOff { sandbox, host, .. } => {
                Reason::HostLost.because(&refusal).with("host", host).about(Kind::Sandbox, sandbox)
            }
            Refusal::NoStore(_) => Reason::NotDurable.because(refusal),
            Refusal::Stopped { sandbox, .. } => {
                Reason::SandboxNotRunning.because(&refusal).about(Kind::Sandbox, sandbox)
            }
            Refusal::Paused(id) => Reason::SandboxPaused.because(&refusal).about(Kind::Sandbox, id),
            Refusal::Overtaken | Refusal::HostAway(_) | Refusal::HostClosed(_) => {
                Reason::Unavailable.because(refusal)
            }
            Refusal::Stranger(_) | Refusal::RuntimeBarred { .. } => {
                Reason::NotAllowed.because(refusal)
            }
            Refusal::NoPolicies(host)
            | Refusal::NoDrivers(host)
            | Refusal::NoRuntime(host, _)
            | Refusal::CannotBind { host, .. } => {
                Reason::NoCapacity.because(&refusal).with("host", host)
            }
            Refusal::PolicyGone(id) => Reason::NotFound.because(&refusal).about(Kind::Policy, id),
            Refusal::NoRoot(_) => Fault::invalid("source", refusal),
            Refusal::OtherRuntime { .. } => Fault::invalid("snapshot", refusal),
            Refusal::Differs(..) => Reason::NotReproducible.because(refusal),
            Refusal::VolumeExists(id) => {
                Reason::AlreadyExists.because(&refusal).about(Kind::Volume, id)
            }
            Refusal::Vanished(id) => Reason::NotFound.because(&refusal).about(Kind::Sandbox, id),
        })
    }
}
