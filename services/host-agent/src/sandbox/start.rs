//! Starting a sandbox. A crash leaves an instance with no record, which the next agent destroys.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use berth_api::{
    Fault,
    common::v1::{Machine, Resources},
    guest::v1::{BootRequest, guest_service_client::GuestServiceClient},
    name::Kind,
};
use berth_gvisor::{Instance, Limits, Process, Sources};
use berth_pool::{Area, Tree};
use tonic::transport::Channel;

use super::{Identity, contract, guest};
use crate::{
    error::{Error, Result},
    host::Host,
};

const BOOT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Launch {
    pub identity: Identity,
    pub tenant_id: String,
    pub volume_id: String,
    pub machine: Machine,
    /// What to make the root from, for a new sandbox.
    pub root_source: Option<Tree>,
}

impl Launch {
    pub(super) fn resources(&self) -> Resources {
        self.machine.resources.unwrap_or_default()
    }
}

impl Host {
    pub async fn ensure_running(&self, launch: Launch) -> Result<()> {
        let identity = launch.identity.clone();
        let _lock = self.fences.lock(identity.volume).await;
        self.fences.pass(identity.sandbox, identity.revision)?;
        self.fences.pass(identity.volume, identity.generation)?;
        match self.runs.on_volume(identity.volume) {
            Some(run) if run.identity.sandbox != identity.sandbox => return Err(Error::VolumeBusy),
            Some(run) => {
                // Stored first: a run that ends from now on is reported under the new revision.
                run.revision.store(identity.revision, SeqCst);
                if !run.has_ended() {
                    return Ok(identity.save(&run.instance)?);
                }
                run.revision.store(run.identity.revision, SeqCst);
                run.gone().await;
            }
            None => {}
        }

        let room = self.runs.reserve()?;
        let instance = self.gvisor.instance();
        match self.boot(launch, &instance).await {
            Ok((process, guest)) => {
                self.watch(identity, instance, process, guest, Some(room));
                Ok(())
            }
            Err(error) => {
                self.clean_up(&identity, &instance).await;
                Err(error)
            }
        }
    }

    async fn boot(&self, launch: Launch, instance: &Instance) -> Result<(Process, Channel)> {
        let (identity, machine) = (launch.identity.clone(), Some(launch.machine.clone()));
        let started = instance.clone();
        let (process, guest) = self.blocking(move |host| host.launch(&launch, &started)).await?;

        let mut agent = GuestServiceClient::new(guest.clone());
        let request = BootRequest { hostname: identity.sandbox_id.clone(), machine };
        let problem = tokio::select! {
            biased;
            booted = tokio::time::timeout(BOOT_TIMEOUT, agent.boot(request)) => match booted {
                Ok(Ok(_)) => {
                    identity.save(instance)?;
                    return Ok((process, guest));
                }
                Ok(Err(status)) => berth_api::limits::quote(&Fault::from(status).message),
                Err(_) => format!("its guest agent did not answer in {BOOT_TIMEOUT:?}"),
            },
            _ = process.ended() => instance.panic_message().unwrap_or("its runtime ended".into()),
        };
        Err(Error::Start(if instance.ran_out_of_memory() {
            "it needs more memory".into()
        } else {
            problem
        }))
    }

    fn launch(&self, launch: &Launch, instance: &Instance) -> Result<(Process, Channel)> {
        let (who, resources) = (&launch.identity, launch.resources());
        let (root, volume) =
            (Area::Roots.tree(who.tenant, who.sandbox), Area::Volumes.tree(who.tenant, who.volume));
        if !self.pool.exists(volume)? {
            return Err(Error::Missing(Kind::Volume, launch.volume_id.clone()));
        }
        match launch.root_source {
            Some(source) => self.create(root, Some(source), Some(resources.disk_bytes))?,
            None if self.pool.exists(root)? => {}
            None => return Err(Error::Missing(Kind::Sandbox, who.sandbox_id.clone())),
        }
        self.pool.create(who.scratch(instance), None, None)?;

        let sources = Sources {
            root: self.pool.path(root),
            workspace: self.pool.path(volume),
            contract: contract::directory(instance),
            scratch: self.pool.path(who.scratch(instance)),
        };
        contract::write(&sources.contract, launch)?;
        let guest = guest::listen(&sources.contract)?;
        let Resources { cpus, memory_bytes, max_processes, scratch_bytes, .. } = resources;
        let limits = Limits { cpus, memory_bytes, max_processes, scratch_bytes };
        Ok((instance.start(&self.gvisor, &sources, limits)?, guest))
    }
}
