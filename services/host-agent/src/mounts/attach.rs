//! Giving an instance its mounts, and giving them again when a station has been restarted. A file in
//! the instance's directory names the station and the epoch that it has, and is written last.

use std::{fs, io, os::fd::OwnedFd, path::PathBuf, time::Duration};

use berth_api::{
    Fault, Reason, common::v1::Attachment, guest::v1::RemountRequest, limits::quote,
    mesh::v1::MountClaim, name::Kind,
};
use berth_mounts::Station;
use berth_runtime::Instance;
use futures::future::join_all;
use tokio::time::Instant;
use uuid::Uuid;

use super::served::{Served, State};
use crate::{
    error::{Error, Result},
    host::Host,
    sandbox::{Identity, Launch, Run},
};

/// A grant that is no older than this is not asked for again.
const FRESH: Duration = Duration::from_secs(5);

const MARK: &str = "mount-";

fn mark_file(instance: &Instance, mount: &Attachment) -> PathBuf {
    instance.directory.join(format!("{MARK}{}", mount.mount_id))
}

fn mark(served: &Served, epoch: Uuid) -> String {
    format!("{} {epoch}", served.station.uid)
}

pub(super) fn has_epoch(
    instance: &Instance,
    mount: &Attachment,
    served: &Served,
    epoch: Uuid,
) -> bool {
    fs::read_to_string(mark_file(instance, mount)).is_ok_and(|found| found == mark(served, epoch))
}

fn driver_died() -> Fault {
    Reason::Unavailable.because("its driver ended while the sandbox started")
}

/// Says which mount an error is about.
pub(super) fn about(mount: &Attachment, error: impl Into<Fault>) -> Fault {
    let fault = error.into();
    let message = format!("mount \"{}\": {}", mount.mount_id, fault.message);
    Fault { message, ..fault }.about(Kind::Mount, &mount.mount_id)
}

impl Host {
    /// Starts the stations that a launch needs, and shows them in an instance.
    pub async fn attach_mounts(&self, instance: &Instance, launch: &Launch) -> Result<()> {
        let attach = async |mount: &Attachment| {
            let attached = self.attach(instance, &launch.identity, mount).await;
            attached.map_err(|error| Error::Fault(about(mount, error)))
        };
        // None is cancelled, or a station could be left half started.
        join_all(launch.machine.mounts.iter().map(attach)).await.into_iter().collect()
    }

    /// For an instance that has failed to start. A driver that died under it is the cause, and neither its
    /// memory nor its image: a retry starts that driver again.
    pub async fn check_mounts_lasted(&self, instance: &Instance, launch: &Launch) -> Result<()> {
        for mount in &launch.machine.mounts {
            let served = self.served(launch.identity.tenant, mount);
            let epoch = self.serving_epoch(&served).await?;
            if !epoch.is_some_and(|epoch| has_epoch(instance, mount, &served, epoch)) {
                return Err(Error::Fault(about(mount, driver_died())));
            }
        }
        Ok(())
    }

    async fn serving_epoch(&self, served: &Served) -> Result<Option<Uuid>> {
        let mut state = served.state.lock().await;
        let serves = self.examine(served, &mut state).await?;
        Ok(state.record.epoch.filter(|_| serves))
    }

    async fn attach(&self, instance: &Instance, who: &Identity, mount: &Attachment) -> Result<()> {
        loop {
            let served = self.served(who.tenant, mount);
            let mut state = served.state.lock().await;
            if state.retired {
                continue;
            }
            state.used = Instant::now();
            state.holders.push(instance.directory.clone());
            let fresh = state.grant.as_ref().is_some_and(|(_, came)| came.elapsed() < FRESH);
            if !(self.examine(&served, &mut state).await? && fresh) {
                let claim = self.claim(who, mount);
                self.renew(&mut state, &claim).await?;
                self.serve(&served, &mut state, Some(&claim)).await?;
            }
            state.grant.iter().try_for_each(|(grant, _)| grant.check())?;
            let (began, copied) = (state.record.epoch, self.copy_of(&served, &state).await);
            drop(state);
            let shown = match copied {
                Ok((copy, epoch)) => self.show(instance, mount, copy).await.map(|()| epoch),
                Err(error) => Err(error),
            };
            if shown.is_err() && self.serving_epoch(&served).await? != began {
                return Err(driver_died().into());
            }
            return Ok(fs::write(mark_file(instance, mount), mark(&served, shown?))?);
        }
    }

    /// Replaces a run's dead mount. It may be cancelled, and is then done again.
    pub(super) async fn reattach(
        &self,
        served: &Served,
        run: &Run,
        mount: &Attachment,
    ) -> Result<()> {
        let _lock = self.fences.lock(run.identity.volume).await;
        if run.has_ended() {
            return Ok(());
        }
        let (copy, epoch) = self.copy_of(served, &*served.state.lock().await).await?;
        self.show(&run.instance, mount, copy).await?;
        let request = RemountRequest { mount: Some(mount.clone()) };
        run.guest
            .agent()
            .remount(request)
            .await
            .map_err(|status| io::Error::other(quote(&Fault::from(status).message)))?;
        Ok(fs::write(mark_file(&run.instance, mount), mark(served, epoch))?)
    }

    /// Blocks. A process cannot die while it waits for a driver's answer, so if an instance does not
    /// end, its stations are stopped. They are then started again, as after any death.
    pub fn kill_instance(&self, instance: &Instance) -> io::Result<()> {
        let Err(error) = instance.kill() else { return Ok(()) };
        let entries = fs::read_dir(&instance.directory)?.flatten();
        let marks = entries
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(MARK.as_bytes()));
        let uid = |mark: fs::DirEntry| {
            fs::read_to_string(mark.path()).ok()?.split(' ').next()?.parse().ok()
        };
        let stations = Vec::from_iter(
            marks.filter_map(uid).map(|uid| Station::new(&self.mounts.directory, uid)),
        );
        if stations.is_empty() {
            return Err(error);
        }
        stations.iter().try_for_each(Station::stop)?;
        instance.kill()
    }

    pub(super) fn claim(&self, who: &Identity, mount: &Attachment) -> MountClaim {
        MountClaim {
            host: self.name.clone(),
            tenant_uid: who.tenant.into(),
            sandbox_uid: who.sandbox.into(),
            mount: Some(mount.clone()),
        }
    }

    async fn copy_of(&self, served: &Served, state: &State) -> Result<(OwnedFd, Uuid)> {
        let station = served.station.clone();
        Ok((
            self.blocking(move |_| Ok(station.mount()?)).await?,
            state.record.epoch.unwrap_or_default(),
        ))
    }

    async fn show(&self, instance: &Instance, mount: &Attachment, copy: OwnedFd) -> Result<()> {
        let (instance, name) = (instance.clone(), mount.mount_id.clone());
        self.blocking(move |host| {
            Ok(host.runtime_of(&instance).attach_data(&instance, &name, copy)?)
        })
        .await
    }
}
